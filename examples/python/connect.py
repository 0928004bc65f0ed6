"""Connects the examples through redis-py.

REDIS_MODE      plain (default), sentinel or cluster
REDIS_HOST      the server, a Sentinel or any Cluster node; default 127.0.0.1
REDIS_PORT      default 6379
REDIS_PRIMARY   Sentinel's name for the primary; default mymaster
REDIS_PASSWORD  default none
REDIS_PROTOCOL  2 or 3 (default)
"""

import os
from types import ModuleType
from typing import Any

import redis


def connect(library: ModuleType = redis) -> Any:  # noqa: ANN401 (`library` decides the type)
    """`library` is `redis` or `redis.asyncio`."""
    host = os.getenv("REDIS_HOST", "127.0.0.1")
    port = int(os.getenv("REDIS_PORT", "6379"))
    options = {
        "password": os.getenv("REDIS_PASSWORD"),
        "protocol": int(os.getenv("REDIS_PROTOCOL", "3")),
    }
    match os.getenv("REDIS_MODE"):
        case "cluster":
            return library.RedisCluster(host=host, port=port, **options)
        case "sentinel":
            sentinel = library.Sentinel([(host, port)], **options)
            return sentinel.master_for(os.getenv("REDIS_PRIMARY", "mymaster"))
        case _:
            return library.Redis(host=host, port=port, **options)
