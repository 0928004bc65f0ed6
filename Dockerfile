# Give both images the same Debian release, so that the module finds the glibc it was built against.
ARG RUST_IMAGE=rust:1.100-trixie
ARG REDIS_IMAGE=redis:8.12-trixie

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN make

FROM ${REDIS_IMAGE}
# Zone rules come from the system, so take the latest. Since Debian 13, names such as US/Eastern
# are in tzdata-legacy, which the pattern skips on an older release.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tzdata '?exact-name(tzdata-legacy)' \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/libserialock.so /usr/lib/redis/modules/
# The ledger is stored here, beside the snapshots and the append-only file.
VOLUME /data
CMD ["redis-server", "--loadmodule", "/usr/lib/redis/modules/libserialock.so", "--appendonly", "yes"]
