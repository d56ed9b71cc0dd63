#!/bin/sh
# SeaweedFS with the bucket `facesearch`. Arguments go to `weed server`.
set -eu
AWS_SECRET_ACCESS_KEY=$(cat /secrets/s3)
export AWS_ACCESS_KEY_ID=facesearch AWS_SECRET_ACCESS_KEY
# One volume at a time, so that a small disk will do.
export WEED_MASTER_VOLUME_GROWTH_COPY_1=1

administer() {
    echo "$1" | weed shell -master="${MASTER_ADDRESS:-127.0.0.1:9333}" 2>&1
}

make_bucket() {
    until administer "s3.bucket.list" | grep -q "facesearch.*size"; do
        administer "s3.bucket.create -name facesearch" || sleep 1
    done
    # Without this, a write is acknowledged before it is on the disk.
    administer "fs.configure -locationPrefix=/buckets/facesearch/ -fsync -apply"
    # For its first three heartbeats, the master stalls writes or fails them.
    sleep 15
    touch /run/s3-is-ready
}

# The Lance server would listen on every interface. Older versions have no such server or flag.
if weed server -h 2>&1 | grep -q -e -s3.port.lance; then
    set -- -s3.port.lance=0 "$@"
fi

rm -f /run/s3-is-ready
make_bucket &
# Only S3 asks for a password, so the other parts listen on loopback alone.
exec weed server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.volumeSizeLimitMB=1024 \
    -volume.max=0 -volume.preStopSeconds=0 \
    -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -s3.iam=false "$@"
