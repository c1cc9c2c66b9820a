#!/bin/sh
# Makes a PostgreSQL cluster for trying and testing, in Docker or outside: init.sh FOLDER BIND_ADDRESS PORT
# Its superuser is `kollector`, with the password `kollector-secret`. TLS is offered, with
# FOLDER/server.crt for the name `localhost`.
set -eu
[ ! -f "$1/PG_VERSION" ] || exit 0
password=$(mktemp)
echo kollector-secret >"$password"
initdb --pgdata "$1" --username kollector --pwfile "$password" --auth scram-sha-256 \
  --encoding UTF8 --no-locale --no-sync >/dev/null
rm "$password"
cd "$1"
openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=localhost \
  -addext subjectAltName=DNS:localhost -keyout server.key -out server.crt 2>/dev/null
chmod 600 server.key
echo "host all all all scram-sha-256" >>pg_hba.conf
cat >>postgresql.conf <<END
listen_addresses = '$2'
port = $3
unix_socket_directories = ''
ssl = on
max_wal_size = 4GB
track_commit_timestamp = on
END
