"""A cache in which one caller of all processes loads a missing entry."""

import json
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, Protocol, TypedDict

from ._protocol import (
    Argument,
    Command,
    Duration,
    OptionTable,
    create_token,
    encode_duration,
    encode_options,
    to_seconds,
)
from ._runtime import resolve
from ._transport import POLL_INTERVAL, Transport
from .errors import PendingError

_DEFAULT_TTL = 600.0
_DEFAULT_NONE_TTL = 30.0
_DEFAULT_LEASE = 10.0
_OPTIONS: OptionTable = {
    "stale": ("STALE", encode_duration),
    "jitter": ("JITTER", str),
    **dict.fromkeys(["ttl", "none_ttl", "lease", "wait", "codec"]),
}


class Codec(Protocol):
    """The interface of the modules `json` and `pickle`."""

    def dumps(self, value: Any, /) -> str | bytes: ...

    def loads(self, data: bytes, /) -> Any: ...


class CacheOptions(TypedDict, total=False):
    ttl: Duration
    """How long a value is fresh: 10 minutes by default."""
    none_ttl: Duration
    """The same for None: 30 s by default."""
    stale: Duration
    """How long an old value is served while one caller loads the new one."""
    jitter: int
    """Shortens each TTL by up to this percentage: 10 by default."""
    lease: Duration
    """Set it above the slowest load: 10 s by default."""
    wait: Duration
    """How long to wait for another caller's load: three times `lease` by default."""
    codec: Codec
    """`json` by default."""


class Cache:
    """A cache in which one caller of all processes loads a missing entry."""

    def __init__(self, transport: Transport, options: CacheOptions) -> None:
        self._transport = transport
        self._options = options
        self._codec: Codec = options.get("codec", json)
        self._lease = to_seconds(options.get("lease", _DEFAULT_LEASE))
        self._wait = to_seconds(options.get("wait", 3 * self._lease))
        self._store_options = encode_options(options, _OPTIONS)

    async def get[T](self, key: str, load: Callable[[], T | Awaitable[T]]) -> T:
        """The cached value, or the result of `load`, which it stores."""
        token = create_token()
        try:
            if (data := await self._get_or_lease(key, token)) is None:
                value = await resolve(load())
                fill = Command("CACHE.FILL", key, (token, *self._encode_entry(value)))
                await self._transport.clean_up(fill)
                return value
        except BaseException:
            await self._transport.withdraw(Command("CACHE.ABORT", key, [token]))
            raise
        cached: T = self._codec.loads(data)
        return cached

    async def peek(self, key: str, default: object = None) -> Any:
        """The cached value, or `default`. It never loads or waits."""
        [data] = await self._transport.call("CACHE.PEEK", key)
        return default if data is None else self._codec.loads(data)

    async def set(self, key: str, value: object) -> None:
        """Stores `value`. A load that is in progress is not stored."""
        await self._transport.call("CACHE.SET", key, *self._encode_entry(value))

    async def invalidate(self, key: str) -> None:
        """Deletes the entry. A load that is in progress is not stored."""
        await self._transport.call("UNLINK", key)

    async def _get_or_lease(self, key: str, token: str) -> bytes | None:
        deadline = monotonic() + self._wait
        command = Command("CACHE.GET", key, (token, "LEASE", encode_duration(self._lease)))
        while True:
            command.wait = max(deadline - monotonic(), 0)
            try:
                data: bytes | None = (await self._transport.execute(command)).value
                return data
            except PendingError:
                if monotonic() >= deadline:
                    raise
            await self._transport.runtime.sleep(POLL_INTERVAL)

    def _encode_entry(self, value: object) -> tuple[Argument, ...]:
        if value is None:
            ttl = self._options.get("none_ttl", _DEFAULT_NONE_TTL)
        else:
            ttl = self._options.get("ttl", _DEFAULT_TTL)
        return encode_duration(ttl), self._codec.dumps(value), *self._store_options
