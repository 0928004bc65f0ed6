"""The blocking client: each method runs the shared coroutine of the same name."""

from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import wraps
from typing import Concatenate, Self, Unpack

import redis

from . import _cache, _serial, _stock
from ._cache import CacheOptions
from ._decorators import KeySource, bind_variable, compute_key, require_plain_function
from ._job import JobClaim, JobOptions, JobRun, current_run
from ._lock import LockGrant, LockKeys, LockOptions, LockRequest, current_lock
from ._protocol import Duration, to_seconds
from ._runtime import BlockingRuntime, Task, run_blocking
from ._serial import SeriesOptions
from ._stock import SaleOptions
from ._transport import DEFAULT_MAX_WAITERS, DEFAULT_TIMEOUT, Transport


class _Facade[C]:
    def __init__(self, core: C) -> None:
        self._core = core


def _make_blocking[C, **P, R](
    method: Callable[Concatenate[C, P], Task[R]],
) -> Callable[Concatenate[_Facade[C], P], R]:
    @wraps(method)
    def call_blocking(self: _Facade[C], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return run_blocking(method(self._core, *args, **kwargs))

    return call_blocking


class Series(_Facade[_serial.Series]):
    """A series of serial numbers. `date` backdates a call."""

    next = _make_blocking(_serial.Series.next)
    next_batch = _make_blocking(_serial.Series.next_batch)
    next_for = _make_blocking(_serial.Series.next_for)
    seed = _make_blocking(_serial.Series.seed)


class Ids(_Facade[_serial.Ids]):
    """A source of time-ordered 64-bit IDs."""

    next = _make_blocking(_serial.Ids.next)
    next_batch = _make_blocking(_serial.Ids.next_batch)
    seed = _make_blocking(_serial.Ids.seed)


class Sale(_Facade[_stock.Sale]):
    """The sale of one item. The order's name makes each call safe to repeat."""

    @property
    def key(self) -> str:
        return self._core.key

    set_total = _make_blocking(_stock.Sale.set_total)
    reserve = _make_blocking(_stock.Sale.reserve)
    confirm = _make_blocking(_stock.Sale.confirm)
    extend = _make_blocking(_stock.Sale.extend)
    cancel = _make_blocking(_stock.Sale.cancel)
    refund = _make_blocking(_stock.Sale.refund)
    refund_part = _make_blocking(_stock.Sale.refund_part)
    reap = _make_blocking(_stock.Sale.reap)
    get_counts = _make_blocking(_stock.Sale.get_counts)
    get_order = _make_blocking(_stock.Sale.get_order)


class Cart(_Facade[_stock.Cart]):
    """One order in several sales. Each call changes all of them or none."""

    reserve = _make_blocking(_stock.Cart.reserve)
    confirm = _make_blocking(_stock.Cart.confirm)
    extend = _make_blocking(_stock.Cart.extend)
    cancel = _make_blocking(_stock.Cart.cancel)
    refund = _make_blocking(_stock.Cart.refund)


class Cache(_Facade[_cache.Cache]):
    """A cache in which one caller of all processes loads a missing entry."""

    peek = _make_blocking(_cache.Cache.peek)
    set = _make_blocking(_cache.Cache.set)
    invalidate = _make_blocking(_cache.Cache.invalidate)

    def get[T](self, key: str, load: Callable[[], T]) -> T:
        """The cached value, or the result of `load`, which it stores."""
        return run_blocking(self._core.get(key, load))

    def cached[**P, R](self, key: KeySource[str]) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Caches the results of a function."""

        def decorate(function: Callable[P, R]) -> Callable[P, R]:
            require_plain_function(function)

            @wraps(function)
            def call_cached(*args: P.args, **kwargs: P.kwargs) -> R:
                return self.get(compute_key(key, args, kwargs), lambda: function(*args, **kwargs))

            return call_cached

        return decorate


class HeldLock(LockGrant):
    """A lock that this process holds. It renews itself until it is released."""

    def release(self) -> None:
        """Raises `LockLostError` if the lock was not held the whole time."""
        run_blocking(self._release())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Serialock:
    """The module's commands, on connections that have the settings of `client`.

    `timeout` is how long a call is resent while Redis is unavailable. Up to `max_waiters` callers
    wait in the server's queues, with a connection each; further callers poll.
    """

    def __init__(
        self,
        client: redis.Redis | redis.RedisCluster,
        *,
        timeout: Duration = DEFAULT_TIMEOUT,
        max_waiters: int = DEFAULT_MAX_WAITERS,
    ) -> None:
        if not isinstance(client, redis.Redis | redis.RedisCluster):
            raise TypeError(f"client must be a blocking client of redis-py, got {type(client)}")
        self._transport = Transport(
            client, BlockingRuntime(to_seconds(timeout)), timeout, max_waiters
        )

    def series(
        self, key: str, width: int | None = None, **options: Unpack[SeriesOptions]
    ) -> Series:
        """A series of serial numbers with `width` digits. Omit that after `SERIAL.DEFINE`."""
        return Series(_serial.Series(self._transport, key, width, options))

    def ids(self, key: str, *, epoch: datetime | None = None) -> Ids:
        """A source of IDs. Every user of `key` must give the same `epoch`."""
        return Ids(_serial.Ids(self._transport, key, epoch))

    def sale(self, key: str, **options: Unpack[SaleOptions]) -> Sale:
        """The sale of one item. `Sale.set_total` creates it on the server."""
        return Sale(_stock.Sale(self._transport, key, options))

    def cart(self, quantities: Mapping[Sale, int]) -> Cart:
        """One order in several sales."""
        return Cart(_stock.Cart({sale._core: count for sale, count in quantities.items()}))

    def cache(self, **options: Unpack[CacheOptions]) -> Cache:
        """A cache with these options."""
        return Cache(_cache.Cache(self._transport, options))

    def acquire(self, keys: LockKeys, **options: Unpack[LockOptions]) -> HeldLock:
        """Waits for the lock on all of `keys`. Raises `LockTimeoutError` after `wait`."""
        return run_blocking(LockRequest(self._transport, keys, options).acquire(HeldLock))

    def try_acquire(self, keys: LockKeys, **options: Unpack[LockOptions]) -> HeldLock | None:
        """Like `acquire`, but `wait` defaults to 0, and a timeout returns None."""
        return run_blocking(LockRequest(self._transport, keys, options).try_acquire(HeldLock))

    @contextmanager
    def lock(self, keys: LockKeys, **options: Unpack[LockOptions]) -> Generator[HeldLock]:
        """Holds the lock for a block. Raises `LockLostError` at its end if the lock was lost."""
        with self.acquire(keys, **options) as lock, bind_variable(current_lock, lock):
            yield lock

    def locked[**P, R](
        self, keys: KeySource[LockKeys], **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Holds the lock during each call of a function."""

        def decorate(function: Callable[P, R]) -> Callable[P, R]:
            require_plain_function(function)

            @wraps(function)
            def call_locked(*args: P.args, **kwargs: P.kwargs) -> R:
                with self.lock(compute_key(keys, args, kwargs), **options):
                    return function(*args, **kwargs)

            return call_locked

        return decorate

    @contextmanager
    def claim(self, key: str, **options: Unpack[JobOptions]) -> Generator[JobRun | None]:
        """Yields the run of the current tick, or None if it is not granted to this caller."""
        claim = JobClaim(self._transport, key, options)
        run, has_succeeded = run_blocking(claim.claim()), False
        try:
            with bind_variable(current_run, run):
                yield run
            has_succeeded = True
        finally:
            run_blocking(claim.finish(run, has_succeeded))

    def run_once[**P, R](
        self, key: str, **options: Unpack[JobOptions]
    ) -> Callable[[Callable[P, R]], Callable[P, R | None]]:
        """Runs a function if it is granted the current tick, and else returns None."""

        def decorate(function: Callable[P, R]) -> Callable[P, R | None]:
            require_plain_function(function)

            @wraps(function)
            def call_if_claimed(*args: P.args, **kwargs: P.kwargs) -> R | None:
                with self.claim(key, **options) as run:
                    return function(*args, **kwargs) if run else None

            return call_if_claimed

        return decorate

    def close(self) -> None:
        """Closes the package's connections, but not `client`. Locks still held are lost."""
        run_blocking(self._transport.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
