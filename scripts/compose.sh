# Shared by scripts/kafka, scripts/postgres and scripts/s3.
compose() {
  if docker compose version >/dev/null 2>&1; then docker compose "$@"; else docker-compose "$@"; fi
}
has_docker() { docker info >/dev/null 2>&1 && compose version >/dev/null 2>&1; }
answers() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
require_free() { # require_free VARIABLE
  if answers "${!1}"; then
    echo "Something else listens on port ${!1}; choose another with $1" >&2
    exit 1
  fi
}
