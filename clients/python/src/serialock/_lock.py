"""Exclusive locks, read locks and semaphores, on one key or several."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import TypedDict

from ._lease import Lease, LeaseHandle, require_renewable
from ._protocol import (
    Argument,
    Command,
    Duration,
    OptionTable,
    Reply,
    create_token,
    encode_duration,
    encode_options,
    to_seconds,
)
from ._transport import POLL_INTERVAL, Transport
from .errors import LockLostError, LockTimeoutError, RefusedError

type LockKeys = str | Sequence[str]

_DEFAULT_WAIT = 10.0
_DEFAULT_TTL = 30.0
_OPTIONS: OptionTable = {
    "permits": ("PERMITS", str),
    **dict.fromkeys(["wait", "ttl", "max_hold", "shared"]),
}


class LockOptions(TypedDict, total=False):
    wait: Duration
    """How long to wait in the queue: 10 s by default, 0 for `try_acquire`, or `math.inf`."""
    ttl: Duration
    """How long the lock outlives a holder that dies: 30 s by default."""
    max_hold: Duration
    """The lock is lost after this long, even if its holder lives. No limit by default."""
    shared: bool
    """A read lock: many hold it at once, but never with a holder of the exclusive lock."""
    permits: int
    """A semaphore: at most this many hold it at once."""


class LockGrant(LeaseHandle):
    """A lock that this process holds. It renews itself until it is released."""

    def __init__(self, request: LockRequest, fence: int, lease: Lease) -> None:
        super().__init__(lease)
        self.fence = fence
        """A number that rises with every grant. Store it with each write, and refuse lower ones."""
        self._request = request
        self._is_released = False

    async def _release(self) -> None:
        if self._is_released or self._lease.is_inherited():
            return
        self._is_released = True
        was_held = self._lease.end()
        reply = await self._request.release(self._lease.expires_at)
        # After a resend, nil may only mean that the first send released the lock.
        if not was_held or (reply and reply.value is None and not reply.was_resent):
            raise LockLostError(f"the lock {self._request.keys} was lost before it was released")


current_lock = ContextVar[LockGrant | None]("current_lock", default=None)


def get_current_lock() -> LockGrant:
    """The lock of the innermost `lock` block or `locked` function."""
    if lock := current_lock.get():
        return lock
    raise RuntimeError("get_current_lock() was called outside a lock block or locked function")


class LockRequest:
    """One attempt to take a lock, with its own token."""

    def __init__(self, transport: Transport, keys: LockKeys, options: LockOptions) -> None:
        self.keys = [keys] if isinstance(keys, str | bytes) else list(dict.fromkeys(keys))
        if not self.keys:
            raise ValueError("keys must not be empty")
        self._transport = transport
        self._options = options
        self._token = create_token()
        self._also = [word for key in self.keys[1:] for word in ("ALSO", key)]
        self._max_hold = require_renewable("max_hold", options.get("max_hold", math.inf))
        self._ttl = min(require_renewable("ttl", options.get("ttl", _DEFAULT_TTL)), self._max_hold)
        self._mode = encode_options(options, _OPTIONS)
        if options.get("shared"):
            self._mode.append("SHARED")

    async def acquire[L: LockGrant](self, grant_type: type[L]) -> L:
        if lock := await self.try_acquire(grant_type, _DEFAULT_WAIT):
            return lock
        wait = to_seconds(self._options.get("wait", _DEFAULT_WAIT))
        raise LockTimeoutError(f"the lock {self.keys} was not granted within {wait} s")

    async def try_acquire[L: LockGrant](
        self, grant_type: type[L], default_wait: float = 0
    ) -> L | None:
        deadline = monotonic() + to_seconds(self._options.get("wait", default_wait))
        command = self._build_command(
            "LOCK.ACQUIRE", encode_duration(self._ttl), "TOKEN", self._token, *self._mode
        )
        try:
            while True:
                command.wait = max(deadline - monotonic(), 0)
                reply = await self._transport.execute(command)
                if reply.value is not None:
                    renewer = self._transport.renewer
                    lease = await renewer.register(reply, self._ttl, self._extend, self._max_hold)
                    if lease:
                        return grant_type(self, int(reply.value), lease)
                elif reply.was_resent:
                    # The server may not have noticed that an earlier connection is closed.
                    await self.release()
                if (remaining := deadline - monotonic()) <= 0:
                    return None
                await self._transport.runtime.sleep(min(remaining, POLL_INTERVAL))
        except RefusedError:
            raise
        except BaseException:
            await self._transport.withdraw(self._build_command("LOCK.RELEASE", self._token))
            raise

    async def release(self, expires_at: float = 0) -> Reply | None:
        """Frees the token's lock or its queue position. See `Transport.clean_up`."""
        command = self._build_command("LOCK.RELEASE", self._token)
        return await self._transport.clean_up(command, expires_at)

    async def _extend(
        self, ttl: float, timeout: float | None, may_resend: Callable[[], bool]
    ) -> Reply:
        command = self._build_command("LOCK.EXTEND", self._token, encode_duration(ttl))
        command.timeout, command.may_resend = timeout, may_resend
        return await self._transport.execute(command)

    def _build_command(self, name: str, *arguments: Argument) -> Command:
        return Command(name, self.keys[0], arguments, self._also)
