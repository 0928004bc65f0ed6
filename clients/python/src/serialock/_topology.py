"""Locates primaries and creates connections, with the settings of the application's client."""

from typing import Any

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.exceptions import AskError

from ._protocol import encode_argument
from ._runtime import resolve

type Address = tuple[str, int] | None
"""A Cluster node, or None for the only primary."""


class Topology:
    """One server, or the primary that Sentinel names when a connection opens."""

    def __init__(self, client: Any, socket_timeout: float | None) -> None:
        self._client = client
        self._socket_timeout = socket_timeout

    async def locate_key(self, key: str) -> Address:
        return None

    def locate_redirect(self, redirect: AskError, source: Address) -> Address:
        raise TypeError("the server is a Cluster node: pass a RedisCluster client")

    def invalidate(self) -> None:
        """Records that the primary of a key may have changed."""

    def create_connection(self, address: Address) -> Any:
        return self._copy_connection(self._client.connection_pool)

    def _copy_connection(self, pool: Any, **overrides: object) -> Any:
        """A connection outside `pool`. It never retries, because the transport does."""
        is_async = issubclass(pool.connection_class, redis.asyncio.connection.AbstractConnection)
        retry_type = redis.asyncio.retry.Retry if is_async else redis.retry.Retry
        overrides |= {
            "retry": retry_type(NoBackoff(), 0),
            "socket_timeout": self._socket_timeout,
        }
        return pool.connection_class(**(pool.connection_kwargs | overrides))


class ClusterTopology(Topology):
    def __init__(self, client: Any, socket_timeout: float | None) -> None:
        super().__init__(client, socket_timeout)
        self._is_async = isinstance(client, redis.asyncio.RedisCluster)
        self._is_stale = False

    async def locate_key(self, key: str) -> Address:
        if self._is_async:
            await self._client.initialize()
        if self._is_stale:
            self._is_stale = False
            options = {} if self._is_async else {"disconnect_startup_nodes_pools": False}
            await resolve(self._client.nodes_manager.initialize(**options))
        node = self._client.get_node_from_key(encode_argument(key))
        return node.host, int(node.port)

    def locate_redirect(self, redirect: AskError, source: Address) -> Address:
        # An empty host means the host of the node that replied.
        host = redirect.host or (source and source[0])
        host, port = self._client.nodes_manager.remap_host_port(host, redirect.port)
        return host, int(port)

    def invalidate(self) -> None:
        self._is_stale = True

    def create_connection(self, address: Address) -> Any:
        assert address is not None
        node = self._client.get_default_node()
        pool = node if self._is_async else self._client.get_redis_connection(node).connection_pool
        return self._copy_connection(pool, host=address[0], port=address[1])


def create_topology(client: object, socket_timeout: float | None) -> Topology:
    is_cluster = isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster)
    return (ClusterTopology if is_cluster else Topology)(client, socket_timeout)
