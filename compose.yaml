# `docker compose up` starts the API and PostgreSQL. docs/deployment.md describes the profiles.
# Settings go in a file `.env` beside this one.
name: facesearch

x-facesearch: &facesearch
  build:
    context: .
    dockerfile: docker/Dockerfile
  env_file:
    - { path: .env, required: false }
  # One value for all of them, since they must share both stores.
  environment:
    FACESEARCH_DATABASE_URL: ${FACESEARCH_DATABASE_URL:-postgresql://facesearch@db/facesearch}
    FACESEARCH_STORAGE_URL: ${FACESEARCH_STORAGE_URL:-file:///blobs}
    FACESEARCH_JOURNAL_DIR: /journal
    AWS_ENDPOINT_URL: ${S3_ENDPOINT:-http://s3:8333}
    AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY_ID:-facesearch}
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET_ACCESS_KEY:-}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 90s
  logging: &rotated
    driver: local

services:
  secrets:
    image: &postgres postgres:17.6-bookworm
    entrypoint: [sh, /make-secrets.sh]
    network_mode: none
    volumes:
      - ./docker/make-secrets.sh:/make-secrets.sh:ro
      - secrets:/secrets

  db:
    image: *postgres
    environment:
      POSTGRES_USER: facesearch
      POSTGRES_DB: facesearch
      POSTGRES_PASSWORD_FILE: /secrets/postgres
    # A statement that fails would otherwise be logged with the values in it.
    command: [postgres, -c, log_error_verbosity=terse, -c, shared_buffers=512MB, -c, max_connections=200]
    shm_size: 256mb
    volumes:
      - db:/var/lib/postgresql/data
      - secrets:/secrets:ro
    depends_on: &after-secrets
      secrets: { condition: service_completed_successfully }
    healthcheck:
      # Over TCP, since the server that sets the database up listens on a socket alone.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, facesearch]
      interval: 5s
      start_period: 2m
    restart: unless-stopped
    logging: *rotated

  api:
    <<: *facesearch
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    volumes: [api:/data, blobs:/blobs, journal:/journal, models:/models, secrets:/secrets:ro]
    depends_on:
      db: { condition: service_healthy }
      s3: { condition: service_healthy, required: false }
      milvus: { condition: service_healthy, required: false }

  replica:
    <<: *facesearch
    profiles: [scale]
    volumes: [replica:/data, blobs:/blobs, journal:/journal, models:/models, secrets:/secrets:ro]
    # So that the first key is always in the volume of `api`, and the models are fetched once.
    depends_on: &after-api
      api: { condition: service_healthy }

  worker:
    <<: *facesearch
    profiles: [scale]
    command: [facesearch, worker]
    volumes: [worker:/data, blobs:/blobs, journal:/journal, models:/models, secrets:/secrets:ro]
    depends_on: *after-api
    healthcheck: { disable: true }

  proxy:
    image: nginx:1.28.0-alpine
    profiles: [scale]
    ports: ["${PROXY_ADDRESS:-127.0.0.1:8080}:8080"]
    volumes: [./docker/nginx.conf:/etc/nginx/nginx.conf:ro]
    # nginx looks the names up only as it starts.
    depends_on:
      api: { condition: service_healthy, restart: true }
      replica: { condition: service_healthy, restart: true }
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/readyz"]
      interval: 10s
    restart: unless-stopped
    logging: *rotated

  s3:
    image: chrislusf/seaweedfs:4.49
    profiles: [scale]
    entrypoint: [sh, /start-s3.sh]
    init: true
    volumes:
      - ./docker/start-s3.sh:/start-s3.sh:ro
      - s3:/data
      - secrets:/secrets:ro
    depends_on: *after-secrets
    healthcheck:
      test: [CMD-SHELL, "test -e /run/s3-is-ready && wget -q -O /dev/null http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 2m
    restart: unless-stopped
    logging: *rotated

  milvus:
    image: milvusdb/milvus:v2.6.23
    profiles: [milvus]
    command:
      - sh
      - -c
      - COMMON_SECURITY_DEFAULTROOTPASSWORD=$$(cat /secrets/milvus) exec milvus run standalone
    environment:
      DEPLOY_MODE: STANDALONE
      ETCD_USE_EMBED: "true"
      ETCD_DATA_DIR: /var/lib/milvus/etcd
      ETCD_CONFIG_PATH: /milvus/configs/embedEtcd.yaml
      # Until a segment is indexed, Milvus would read only an eighth of it, and miss faces.
      QUERYNODE_SEGCORE_INTERIMINDEX_ENABLEINDEX: "false"
      COMMON_STORAGETYPE: local
      COMMON_SECURITY_AUTHORIZATIONENABLED: "true"
    security_opt: ["seccomp:unconfined"]
    volumes:
      - ./docker/milvus-etcd.yaml:/milvus/configs/embedEtcd.yaml:ro
      - milvus:/var/lib/milvus
      - secrets:/secrets:ro
    depends_on: *after-secrets
    healthcheck:
      test: [CMD, curl, -f, "http://127.0.0.1:9091/healthz"]
      interval: 10s
      start_period: 3m
    restart: unless-stopped
    logging: *rotated

volumes:
  api:
  blobs:
  db:
  journal:
  milvus:
  models:
  replica:
  s3:
  secrets:
  worker:
