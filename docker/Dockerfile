# For linux/amd64 and linux/arm64. Build from the top of the checkout:
#   docker build -f docker/Dockerfile -t facesearch .
FROM python:3.11.13-slim-bookworm AS base

FROM base AS build
ARG EXTRAS=postgres,s3,milvus
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY alembic alembic
COPY app app
RUN python -m venv /opt/facesearch
RUN /opt/facesearch/bin/pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"
# Remove what is never imported: test suites, the installer, and ONNX Runtime's C library, of which
# its Python module has a copy.
RUN cd /opt/facesearch/lib/python3*/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && rm -rf pip pip-* /opt/facesearch/bin/pip* onnxruntime/capi/libonnxruntime.so.*

FROM base
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data facesearch \
    && install -d -m 700 -o facesearch -g facesearch /data /blobs /journal /models
COPY --from=build /opt/facesearch /opt/facesearch
COPY --chmod=755 docker/facesearch /usr/local/bin/facesearch
# Uploads are spooled to TMPDIR, and an archive may be larger than memory.
ENV FACESEARCH_HOST=0.0.0.0 \
    FACESEARCH_PORT=8000 \
    FACESEARCH_DATA_DIR=/data \
    TMPDIR=/data/tmp \
    HF_HOME=/models/hub \
    XDG_CACHE_HOME=/models
USER 10001:10001
WORKDIR /data
VOLUME ["/data", "/models"]
EXPOSE 8000
# The port opens once the indexes are loaded, which without their snapshots takes minutes.
HEALTHCHECK --interval=10s --timeout=10s --start-period=30m \
    CMD python -c "import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['FACESEARCH_PORT'])); \
server.request('GET', '/readyz'); sys.exit(server.getresponse().status != 200)"
# The log is on standard error. Standard output would add the first key to it.
CMD ["sh", "-c", "exec facesearch serve >/dev/null"]
