#!/bin/sh
# Runs SeaweedFS as an S3 server with the bucket `kollector`: start.sh FOLDER ADDRESS PORT
# Its inner servers stay on loopback, on the seven ports after that one.
set -eu
folder=$1 address=$2 port=$3
mkdir -p "$folder"
cd "$folder"
echo '{"identities": [{"name": "kollector", "actions": ["Admin", "Read", "List", "Write"],
  "credentials": [{"accessKey": "kollector", "secretKey": "kollector-secret"}]}]}' >keys.json
master=127.0.0.1:$((port + 1)).$((port + 2))
(
  until echo 's3.bucket.create -name kollector' | weed shell -master "$master" 2>&1 | grep -q created; do
    kill -0 $$ || exit
    sleep 0.5
  done
  touch ready
) &
exec weed server -dir . -ip 127.0.0.1 -ip.bind 127.0.0.1 \
  -master.port $((port + 1)) -master.port.grpc $((port + 2)) -master.telemetry=false \
  -master.electionTimeout 1s -master.volumeSizeLimitMB 1000 \
  -volume.port $((port + 3)) -volume.port.grpc $((port + 4)) -volume.max 100 -volume.preStopSeconds 0 \
  -filer.port $((port + 5)) -filer.port.grpc $((port + 6)) \
  -s3 -s3.ip.bind "$address" -s3.port "$port" -s3.port.grpc $((port + 7)) -s3.port.iceberg 0 -s3.config keys.json
