#!/bin/sh
# Usage: start.sh server|sentinel
# Starts a node in the working directory. ADDRESS and PRIMARY are each "host port".
#
# Sentinel records every failover in the nodes' configuration files. So node.conf is generated at
# the first start only: later changes to the templates or the passwords do not reach it.
set -eu
umask 077
script_directory=$(dirname "$0")
host=${ADDRESS% *}
port=${ADDRESS#* }

print_server_config() {
    cat "$script_directory/../redis.conf"
    echo "replica-announce-ip $host"
    echo "requirepass $REDIS_PASSWORD"
    echo "masterauth $REDIS_PASSWORD"
    [ "$ADDRESS" = "$PRIMARY" ] || echo "replicaof $PRIMARY"
}

print_sentinel_config() {
    echo "sentinel monitor serialock $PRIMARY 2"
    cat "$script_directory/sentinel.conf"
    echo "sentinel announce-ip $host"
    echo "sentinel auth-pass serialock $REDIS_PASSWORD"
    echo "sentinel sentinel-pass $SENTINEL_PASSWORD"
    echo "user sentinel on >$SENTINEL_PASSWORD ~* &* +@all"
}

case $REDIS_PASSWORD$SENTINEL_PASSWORD in
*[[:space:]\"\'\\]*)
    echo "REDIS_PASSWORD and SENTINEL_PASSWORD must have no space, quote or backslash." >&2
    exit 1
    ;;
esac

if [ ! -e node.conf ]; then
    {
        echo "bind $host"
        echo "port $port"
        "print_$1_config"
    } >node.conf.tmp
    mv node.conf.tmp node.conf
fi

if [ "$1" = sentinel ]; then
    exec redis-server "$PWD/node.conf" --sentinel
fi
exec redis-server "$PWD/node.conf"
