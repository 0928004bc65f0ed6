"""Sends commands, and resends them until the server replies or their timeout expires."""

import logging
import os
from asyncio import CancelledError
from time import monotonic
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import redis.exceptions
from redis.exceptions import AskError, MovedError, RedisClusterException, RedisError

from ._lease import LeaseRenewer
from ._pool import Checkpoints, ConnectionPool
from ._protocol import Argument, Command, Duration, Reply, convert_error, to_seconds
from ._runtime import REPLY_TIMEOUT, Runtime, Semaphore
from ._topology import Address, create_topology
from .errors import SerialockError, UnavailableError

DEFAULT_TIMEOUT = 10.0
DEFAULT_MAX_WAITERS = 128
POLL_INTERVAL = 0.05
"""Seconds between the attempts of a waiter whose `WAIT` was omitted."""

_MAX_CONCURRENT_CALLS = 64
_CLEANUP_TIMEOUT = 2.0
_MAX_WITHDRAWAL_WAIT = 0.1
_MAX_BACKOFF = 0.2
# Below the limits of the server's WAIT and of a socket's timeout.
_MAX_WAIT = 86_400.0
_TRANSIENT_CODES = {"BUSY", "TRYAGAIN", "CLUSTERDOWN"}
_FAILOVER_CODES = {"READONLY", "UNBLOCKED", "MASTERDOWN", "NOREPLICAS"}
_CONNECTION_ERRORS = (redis.ConnectionError, redis.TimeoutError, RedisClusterException)
_LOGIN_ERRORS = (redis.AuthenticationError, redis.exceptions.AuthorizationError)

logger = logging.getLogger("serialock")


class Transport:
    def __init__(
        self, client: object, runtime: Runtime, timeout: Duration, max_waiters: int
    ) -> None:
        self.runtime = runtime
        self._topology = create_topology(client, runtime.socket_timeout)
        self._timeout = to_seconds(timeout)
        if not self._timeout > 0:
            raise ValueError(f"timeout must be positive, got {timeout}")
        self._max_waiters = max_waiters
        self._checkpoints: Checkpoints = {}
        self._create_process_state()
        _transports.add(self)

    def _create_process_state(self) -> None:
        self.renewer = LeaseRenewer(self.runtime)
        self._pool = ConnectionPool(self._topology, self.runtime, self._checkpoints)
        self._call_limit = self.runtime.create_semaphore(_MAX_CONCURRENT_CALLS)
        self._waiter_ids: set[int] = set()
        self._mutexes = WeakValueDictionary[str, Semaphore]()

    def reset_after_fork(self) -> None:
        # Finalizing an asyncio connection would remove it from the parent's epoll instance.
        _inherited_pools.append(self._pool)
        self._create_process_state()

    def get_mutex(self, key: str) -> Semaphore:
        """Serializes the recoveries of `key` in this process."""
        return self._mutexes.setdefault(key, self.runtime.create_semaphore(1))

    async def close(self) -> None:
        self.renewer.abandon_leases()
        await self._pool.close()
        await self.runtime.cancel_daemons()

    async def call(self, name: str, key: str, *arguments: Argument) -> Any:
        return (await self.execute(Command(name, key, arguments))).value

    async def clean_up(self, command: Command, expires_at: float = 0) -> Reply | None:
        """Ends a grant that would otherwise expire, even if the caller is cancelled.

        It logs a failure, and returns None. After an outage, it resends `command` in the
        background until the monotonic time `expires_at`.
        """
        command.timeout = command.timeout or _CLEANUP_TIMEOUT
        try:
            return await self._execute_or_log(command, expires_at)
        except CancelledError:
            self.runtime.spawn(self._execute_or_log(command, expires_at))
            raise

    async def withdraw(self, command: Command) -> None:
        """Like `clean_up`, after a failed request. It barely delays the caller's cancellation."""
        command.timeout = _CLEANUP_TIMEOUT
        await self.runtime.run_shielded(self._execute_or_log(command), _MAX_WITHDRAWAL_WAIT)

    async def _execute_or_log(self, command: Command, expires_at: float = 0) -> Reply | None:
        try:
            return await self.execute(command)
        except SerialockError as error:
            if not self._pool.is_closed:
                logger.warning("%s %r failed: %s", command.name, command.key, error)
                if isinstance(error, UnavailableError) and monotonic() < expires_at:
                    command.timeout = expires_at - monotonic()
                    self.runtime.spawn_daemon(self._execute_or_log(command))
            return None

    async def execute(self, command: Command) -> Reply:
        wait_deadline = monotonic() + command.wait
        deadline = wait_deadline + (self._timeout if command.timeout is None else command.timeout)
        redirect: Address = None
        is_asking = False
        attempt_count = 0
        while not self._pool.is_closed:
            address = redirect
            try:
                address = address or await self._topology.locate_key(command.key)
                sent_at = monotonic()
                value = await self._send(command, address, is_asking, wait_deadline, deadline)
                self._pool.schedule_checkpoint_refresh(address)
                return Reply(value, sent_at, attempt_count > 0)
            except (RedisError, RedisClusterException) as error:
                redirect = await self._prepare_resend(error, address)
                is_asking = redirect is not None and not isinstance(error, MovedError)
                if not redirect or attempt_count > 1:
                    backoff = min(0.005 * 2 ** min(attempt_count, 8), _MAX_BACKOFF)
                    await self.runtime.sleep(backoff)
                if monotonic() >= deadline or (command.may_resend and not command.may_resend()):
                    message = f"{command.name} {command.key!r} failed: {error}"
                    raise UnavailableError(message) from error
            attempt_count += 1
        raise UnavailableError("the Serialock client is closed")

    async def _send(
        self,
        command: Command,
        address: Address,
        is_asking: bool,
        wait_deadline: float,
        deadline: float,
    ) -> Any:
        async def exchange(wait: float) -> Any:
            timeout = min(wait + REPLY_TIMEOUT, deadline - monotonic())
            if timeout <= 0:
                raise redis.TimeoutError("the timeout expired before the command was sent")
            commands = [("ASKING",), command.encode(wait)] if is_asking else [command.encode(wait)]
            reply = (await self._pool.send_commands(address, commands, timeout, wait > 0))[-1]
            if isinstance(reply, RedisError):
                raise reply
            return reply

        wait = min(wait_deadline - monotonic(), _MAX_WAIT)
        if wait <= 0 or len(self._waiter_ids) >= self._max_waiters:
            async with self._call_limit:
                return await exchange(0)
        self._waiter_ids.add(id(command))
        try:
            return await exchange(wait)
        finally:
            self._waiter_ids.discard(id(command))

    async def _prepare_resend(
        self, error: RedisError | RedisClusterException, address: Address
    ) -> Address:
        """Returns the target of a redirection. Raises if `error` is permanent."""
        if isinstance(error, AskError):
            if isinstance(error, MovedError):
                self._topology.invalidate()
            return self._topology.locate_redirect(error, address)
        if isinstance(error, _LOGIN_ERRORS):
            raise convert_error(error) from error
        if isinstance(error, _CONNECTION_ERRORS) or error.status_code in _FAILOVER_CODES:
            await self._pool.discard_connections(address)
        elif error.status_code not in _TRANSIENT_CODES:
            raise convert_error(error) from None
        self._topology.invalidate()
        return None


_transports = WeakSet[Transport]()
_inherited_pools: list[ConnectionPool] = []


def _reset_transports() -> None:
    for transport in _transports:
        transport.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_transports)
