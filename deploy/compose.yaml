# One server for development, with no password, on this machine's loopback address:
#
#   docker compose --file deploy/compose.yaml up --detach
name: serialock

services:
  redis:
    build: ..
    command: [redis-server, /etc/serialock/redis.conf, --protected-mode, "no"]
    environment:
      # The zone in which the date of a serial changes.
      TZ: ${TZ:-UTC}
    healthcheck:
      test: [CMD, redis-cli, -e, PING]
      interval: 2s
    labels:
      # Spring Boot recognizes a service by its image's name, or else by this label.
      org.springframework.boot.service-connection: redis
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    restart: unless-stopped
    volumes:
      - ./redis.conf:/etc/serialock/redis.conf:ro
      - data:/data

volumes:
  data:
