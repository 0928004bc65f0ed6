"""The package's own connections, so that waiters cannot exhaust the application's pool."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import redis
from redis import RedisError, ResponseError

from ._protocol import Argument, format_error, pack_commands
from ._runtime import REPLY_TIMEOUT, Runtime, Task, resolve
from ._topology import Address, Topology

type Checkpoints = dict[Address, bytes]
"""The latest reply of `SERIALOCK.VERIFY` from each primary."""

type _Maintenance = Callable[[Address], Task[None]]

_MAINTENANCE_DELAY = 1.0
# After these errors the server has compared the checkpoint, or never will. After any other, such
# as MISCONF or that of min-replicas-to-write, it may later grant without the comparison.
_FINAL_VERIFY_ERRORS = re.compile(r"(ERR|NOPERM|IOERR|NOREPLICAS(?! Not enough good))\b")

logger = logging.getLogger("serialock")


class ConnectionPool:
    """Each new connection first presents the checkpoints, so that a rollback is detected."""

    def __init__(self, topology: Topology, runtime: Runtime, checkpoints: Checkpoints) -> None:
        self._topology = topology
        self._runtime = runtime
        self._checkpoints = checkpoints
        self._scheduled: set[tuple[_Maintenance, Address]] = set()
        self._idle_connections = defaultdict[Address, list[Any]](list)
        self._waiting_connections: dict[Any, Address] = {}
        self._has_warned = False
        self.is_closed = False

    async def send_commands(
        self,
        address: Address,
        commands: Sequence[Sequence[Argument]],
        timeout: float,
        has_wait: bool = False,
    ) -> list[Any]:
        """Sends `commands` on one connection. An error reply is a `ResponseError` in the list."""
        idle_connections = self._idle_connections[address]
        try:
            connection = idle_connections.pop()
        except IndexError:
            connection = self._topology.create_connection(address)
        try:
            if not connection.is_connected:
                await self._runtime.limit_time(self._connect(connection, address), REPLY_TIMEOUT)
            if has_wait:
                self._register_waiter(connection, address)
            exchange = self._exchange(connection, commands, timeout)
            replies = await self._runtime.limit_time(exchange, timeout)
        except BaseException as error:
            self._unregister_waiter(connection)
            if isinstance(error, redis.TimeoutError) and timeout >= REPLY_TIMEOUT:
                self._interrupt_waiters(lambda _, other_address: other_address == address)
            await _disconnect(connection)
            raise
        is_intact = not has_wait or self._unregister_waiter(connection)
        is_current = not self.is_closed and self._idle_connections.get(address) is idle_connections
        if is_intact and is_current:
            idle_connections.append(connection)
        else:
            await _disconnect(connection)
        return replies

    def schedule_checkpoint_refresh(self, address: Address) -> None:
        """Gets a checkpoint that covers the grants so far."""
        self._schedule(self._refresh_checkpoint, address)

    async def discard_connections(self, address: Address) -> None:
        """Closes the idle connections to `address`, and each busy one when its call ends."""
        connections = self._idle_connections.pop(address, [])
        with suppress(IndexError):
            while True:
                await _disconnect(connections.pop())

    async def close(self) -> None:
        self.is_closed = True
        self._interrupt_waiters(lambda *_: True)
        for address in list(self._idle_connections):
            await self.discard_connections(address)

    async def _connect(self, connection: Any, address: Address) -> None:
        await resolve(connection.connect())
        # Sentinel may have named another primary than the one on which calls are waiting.
        endpoint = _get_endpoint(connection)
        self._interrupt_waiters(
            lambda other, other_address: (
                other_address == address and _get_endpoint(other) != endpoint
            )
        )
        # After a failover, any node's checkpoint may be of this shard. The server ignores the rest.
        commands = list(map(_encode_verify, self._checkpoints.copy().values()))
        for reply in await self._exchange(
            connection, commands or [_encode_verify(None)], REPLY_TIMEOUT
        ):
            if isinstance(reply, bytes):
                self._checkpoints[address] = reply
            elif not _FINAL_VERIFY_ERRORS.match(format_error(reply)):
                raise reply
            elif reply.status_code == "NOPERM" and not self._has_warned:
                self._has_warned = True
                logger.warning("without SERIALOCK.VERIFY, no rollback is detected: %s", reply)

    async def _exchange(
        self, connection: Any, commands: Sequence[Sequence[Argument]], timeout: float
    ) -> list[Any]:
        await resolve(connection.send_packed_command([pack_commands(commands)], check_health=False))
        replies = []
        for _ in commands:
            try:
                replies.append(await self._runtime.read_reply(connection, timeout))
            except ResponseError as error:
                replies.append(error)
        return replies

    def _register_waiter(self, connection: Any, address: Address) -> None:
        self._waiting_connections[connection] = address
        if self.is_closed:
            raise redis.ConnectionError("the Serialock client is closed")
        self._schedule(self._probe_server, address)

    def _unregister_waiter(self, connection: Any) -> bool:
        """Returns True to only one thread: that of the call, or one that interrupts it."""
        return self._waiting_connections.pop(connection, False) is not False

    def _interrupt_waiters(self, matches: Callable[[Any, Address], bool]) -> None:
        """Fails each matching call with a connection error, so that it is resent."""
        for connection, address in self._waiting_connections.copy().items():
            if matches(connection, address) and self._unregister_waiter(connection):
                self._runtime.abort_connection(connection)

    def _schedule(self, maintenance: _Maintenance, address: Address) -> None:
        """Runs `maintenance` after `_MAINTENANCE_DELAY`, unless it is scheduled already."""
        if (maintenance, address) not in self._scheduled and not self.is_closed:
            self._scheduled.add((maintenance, address))
            self._runtime.spawn_daemon(self._run_after_delay(maintenance, address))

    async def _run_after_delay(self, maintenance: _Maintenance, address: Address) -> None:
        try:
            await self._runtime.sleep(_MAINTENANCE_DELAY)
        finally:
            self._scheduled.discard((maintenance, address))
        if not self.is_closed:
            await maintenance(address)

    async def _refresh_checkpoint(self, address: Address) -> None:
        command = _encode_verify(self._checkpoints.get(address))
        with suppress(RedisError):
            [reply] = await self.send_commands(address, [command], REPLY_TIMEOUT)
            if isinstance(reply, bytes):
                self._checkpoints[address] = reply

    async def _probe_server(self, address: Address) -> None:
        """On a waiter's own connection, a frozen server looks the same as a long wait."""
        if address in self._waiting_connections.copy().values():
            with suppress(RedisError):
                await self.send_commands(address, [("PING",)], REPLY_TIMEOUT)
            self._schedule(self._probe_server, address)


def _encode_verify(checkpoint: bytes | None) -> Sequence[Argument]:
    return ("SERIALOCK.VERIFY", checkpoint) if checkpoint else ("SERIALOCK.VERIFY",)


def _get_endpoint(connection: Any) -> object:
    """A connection to a Unix socket has no host or port."""
    return getattr(connection, "host", None), getattr(connection, "port", None)


async def _disconnect(connection: Any) -> None:
    with suppress(RedisError):
        await resolve(connection.disconnect(nowait=True))
