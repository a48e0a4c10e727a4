#!/bin/sh
# Runs its arguments, which start Grafana, so that the only admin login is with GRAFANA_ADMIN_PASSWORD.
set -eu

if [ -z "${GRAFANA_ADMIN_PASSWORD:-}" ]; then
    # An existing volume may hold any password, Grafana's default included, so accept none.
    export GF_AUTH_DISABLE_LOGIN_FORM=true GF_AUTH_BASIC_ENABLED=false
    # A new volume gets a password that nobody knows.
    GF_SECURITY_ADMIN_PASSWORD=$(head -c 24 /dev/urandom | base64)
else
    GF_SECURITY_ADMIN_PASSWORD=$GRAFANA_ADMIN_PASSWORD
    # Grafana reads that variable only when it creates its database.
    if [ -e "$GF_PATHS_DATA/grafana.db" ]; then
        printf '%s\n' "$GRAFANA_ADMIN_PASSWORD" | grafana cli --homepath "$GF_PATHS_HOME" \
            --config "$GF_PATHS_CONFIG" admin reset-admin-password --password-from-stdin
    fi
fi
export GF_SECURITY_ADMIN_PASSWORD
exec "$@"
