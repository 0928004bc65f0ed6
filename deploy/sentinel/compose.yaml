# A primary, two replicas and three Sentinels:
#
#   export REDIS_PASSWORD=$(openssl rand -hex 24) SENTINEL_PASSWORD=$(openssl rand -hex 24)
#   docker compose --file deploy/sentinel/compose.yaml up --detach
#
# The addresses are fixed, because the name of a stopped container does not resolve, and Sentinel
# stalls while it looks that name up. Clients join the network `serialock`.
name: serialock-sentinel

x-node: &node
  build: ../..
  entrypoint: [sh, /etc/serialock/sentinel/start.sh]
  restart: unless-stopped
  user: redis

x-environment: &environment
  # The primary at the first start. After that, each node remembers its role in its volume.
  PRIMARY: 172.30.0.11 6379
  REDIS_PASSWORD: ${REDIS_PASSWORD:?}
  SENTINEL_PASSWORD: ${SENTINEL_PASSWORD:?}
  TZ: ${TZ:-UTC}

services:
  redis-1:
    <<: *node
    command: [server]
    environment: { <<: *environment, ADDRESS: 172.30.0.11 6379 }
    networks: { default: { ipv4_address: 172.30.0.11 } }
    volumes: ["..:/etc/serialock:ro", "redis-1:/data"]

  redis-2:
    <<: *node
    command: [server]
    environment: { <<: *environment, ADDRESS: 172.30.0.12 6379 }
    networks: { default: { ipv4_address: 172.30.0.12 } }
    volumes: ["..:/etc/serialock:ro", "redis-2:/data"]

  redis-3:
    <<: *node
    command: [server]
    environment: { <<: *environment, ADDRESS: 172.30.0.13 6379 }
    networks: { default: { ipv4_address: 172.30.0.13 } }
    volumes: ["..:/etc/serialock:ro", "redis-3:/data"]

  sentinel-1:
    <<: *node
    command: [sentinel]
    environment: { <<: *environment, ADDRESS: 172.30.0.21 26379 }
    networks: { default: { ipv4_address: 172.30.0.21 } }
    volumes: ["..:/etc/serialock:ro", "sentinel-1:/data"]

  sentinel-2:
    <<: *node
    command: [sentinel]
    environment: { <<: *environment, ADDRESS: 172.30.0.22 26379 }
    networks: { default: { ipv4_address: 172.30.0.22 } }
    volumes: ["..:/etc/serialock:ro", "sentinel-2:/data"]

  sentinel-3:
    <<: *node
    command: [sentinel]
    environment: { <<: *environment, ADDRESS: 172.30.0.23 26379 }
    networks: { default: { ipv4_address: 172.30.0.23 } }
    volumes: ["..:/etc/serialock:ro", "sentinel-3:/data"]

networks:
  default:
    name: serialock
    ipam:
      config:
        # Other containers get their addresses from `ip_range`.
        - { subnet: 172.30.0.0/24, ip_range: 172.30.0.128/25 }

volumes:
  redis-1:
  redis-2:
  redis-3:
  sentinel-1:
  sentinel-2:
  sentinel-3:
