"""Takes a lock over TLS. The arguments are the files of the CA, the certificate and its key."""

import asyncio
import os
import ssl
import sys
from uuid import uuid4

import redis.asyncio
import serialock.asyncio

OPTIONS = {
    "ssl": True,
    **dict(zip(["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"], sys.argv[1:], strict=True)),
    # The test's CA has no key usage extension.
    "ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT],
}


def connect(library):
    host, port = "127.0.0.1", int(os.environ["REDIS_PORT"])
    match os.environ["REDIS_MODE"]:
        case "cluster":
            return library.RedisCluster(host=host, port=port, **OPTIONS)
        case "sentinel":
            return library.Sentinel([(host, port)], sentinel_kwargs=OPTIONS).master_for(
                "main", **OPTIONS
            )
        case _:
            return library.Redis(host=host, port=port, **OPTIONS)


async def main():
    key = str(uuid4())
    with serialock.Serialock(connect(redis)) as blocking, blocking.lock(key):
        async with serialock.asyncio.Serialock(connect(redis.asyncio)) as other:
            print("free" if await other.try_acquire(key) else "held")


asyncio.run(main())
