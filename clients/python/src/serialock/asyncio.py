"""The client for asyncio. It has the methods of the blocking client, as coroutines."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from functools import wraps
from typing import Self, Unpack

import redis.asyncio

from . import _cache
from ._cache import CacheOptions
from ._decorators import KeySource, bind_variable, compute_key
from ._job import JobClaim, JobOptions, JobRun, current_run
from ._lock import LockGrant, LockKeys, LockOptions, LockRequest, current_lock
from ._protocol import Duration
from ._runtime import AsyncioRuntime, Task
from ._serial import Ids, Series, SeriesOptions
from ._stock import Cart, Sale, SaleOptions
from ._transport import DEFAULT_MAX_WAITERS, DEFAULT_TIMEOUT, Transport
from .errors import LockLostError

__all__ = ["Cache", "Cart", "HeldLock", "Ids", "Sale", "Serialock", "Series"]


class HeldLock(LockGrant):
    """A lock that this process holds. In `async with`, its loss cancels the block."""

    async def release(self) -> None:
        """Raises `LockLostError` if the lock was not held the whole time."""
        await self._release()

    async def __aenter__(self) -> Self:
        self._holder = asyncio.current_task()
        self._has_cancelled_holder = False
        self.on_lost(self._cancel_holder)
        return self

    def _cancel_holder(self) -> None:
        if self._holder:
            self._has_cancelled_holder = self._holder.cancel()

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        holder, self._holder = self._holder, None
        is_cancelled_by_caller = isinstance(error, asyncio.CancelledError)
        if holder and self._has_cancelled_holder and holder.uncancel() == 0:
            is_cancelled_by_caller = False
        try:
            await self._release()
        except LockLostError:
            if not is_cancelled_by_caller:
                raise


class Cache(_cache.Cache):
    """A cache in which one caller of all processes loads a missing entry."""

    def cached[**P, R](
        self, key: KeySource[str]
    ) -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Task[R]]]:
        """Caches the results of a coroutine function."""

        def decorate(function: Callable[P, Awaitable[R]]) -> Callable[P, Task[R]]:
            @wraps(function)
            async def call_cached(*args: P.args, **kwargs: P.kwargs) -> R:
                entry_key = compute_key(key, args, kwargs)
                return await self.get(entry_key, lambda: function(*args, **kwargs))

            return call_cached

        return decorate


class Serialock:
    """The module's commands, on connections that have the settings of `client`.

    `timeout` is how long a call is resent while Redis is unavailable. Up to `max_waiters` callers
    wait in the server's queues, with a connection each; further callers poll.
    """

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        *,
        timeout: Duration = DEFAULT_TIMEOUT,
        max_waiters: int = DEFAULT_MAX_WAITERS,
    ) -> None:
        if not isinstance(client, redis.asyncio.Redis | redis.asyncio.RedisCluster):
            raise TypeError(f"client must be a client of redis.asyncio, got {type(client)}")
        self._transport = Transport(client, AsyncioRuntime(), timeout, max_waiters)

    def series(
        self, key: str, width: int | None = None, **options: Unpack[SeriesOptions]
    ) -> Series:
        """A series of serial numbers with `width` digits. Omit that after `SERIAL.DEFINE`."""
        return Series(self._transport, key, width, options)

    def ids(self, key: str, *, epoch: datetime | None = None) -> Ids:
        """A source of IDs. Every user of `key` must give the same `epoch`."""
        return Ids(self._transport, key, epoch)

    def sale(self, key: str, **options: Unpack[SaleOptions]) -> Sale:
        """The sale of one item. `Sale.set_total` creates it on the server."""
        return Sale(self._transport, key, options)

    def cart(self, quantities: Mapping[Sale, int]) -> Cart:
        """One order in several sales."""
        return Cart(quantities)

    def cache(self, **options: Unpack[CacheOptions]) -> Cache:
        """A cache with these options."""
        return Cache(self._transport, options)

    async def acquire(self, keys: LockKeys, **options: Unpack[LockOptions]) -> HeldLock:
        """Waits for the lock on all of `keys`. Raises `LockTimeoutError` after `wait`."""
        return await LockRequest(self._transport, keys, options).acquire(HeldLock)

    async def try_acquire(self, keys: LockKeys, **options: Unpack[LockOptions]) -> HeldLock | None:
        """Like `acquire`, but `wait` defaults to 0, and a timeout returns None."""
        return await LockRequest(self._transport, keys, options).try_acquire(HeldLock)

    @asynccontextmanager
    async def lock(
        self, keys: LockKeys, **options: Unpack[LockOptions]
    ) -> AsyncGenerator[HeldLock]:
        """Holds the lock for a block. Its loss cancels the block, and raises `LockLostError`."""
        async with await self.acquire(keys, **options) as lock:
            with bind_variable(current_lock, lock):
                yield lock

    def locked[**P, R](
        self, keys: KeySource[LockKeys], **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Task[R]]]:
        """Holds the lock during each call of a coroutine function."""

        def decorate(function: Callable[P, Awaitable[R]]) -> Callable[P, Task[R]]:
            @wraps(function)
            async def call_locked(*args: P.args, **kwargs: P.kwargs) -> R:
                async with self.lock(compute_key(keys, args, kwargs), **options):
                    return await function(*args, **kwargs)

            return call_locked

        return decorate

    @asynccontextmanager
    async def claim(self, key: str, **options: Unpack[JobOptions]) -> AsyncGenerator[JobRun | None]:
        """Yields the run of the current tick, or None if it is not granted to this caller."""
        claim = JobClaim(self._transport, key, options)
        run, has_succeeded = await claim.claim(), False
        try:
            with bind_variable(current_run, run):
                yield run
            has_succeeded = True
        finally:
            await claim.finish(run, has_succeeded)

    def run_once[**P, R](
        self, key: str, **options: Unpack[JobOptions]
    ) -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Task[R | None]]]:
        """Runs a coroutine function if it is granted the current tick, and else returns None."""

        def decorate(function: Callable[P, Awaitable[R]]) -> Callable[P, Task[R | None]]:
            @wraps(function)
            async def call_if_claimed(*args: P.args, **kwargs: P.kwargs) -> R | None:
                async with self.claim(key, **options) as run:
                    return await function(*args, **kwargs) if run else None

            return call_if_claimed

        return decorate

    async def aclose(self) -> None:
        """Closes the package's connections, but not `client`. Locks still held are lost."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
