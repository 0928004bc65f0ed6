"""Conversion between Python values and the module's arguments and replies."""

import math
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import uuid4

from redis import RedisError

from . import errors

type Duration = float | timedelta
"""A number of seconds, or a `timedelta`."""

type Argument = str | bytes | int

_HOST = socket.gethostname()
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
_ERROR_TYPES = {
    "FULL": errors.FullError,
    "NOSEED": errors.NoSeedError,
    "UNSURE": errors.UnsureError,
    "PENDING": errors.PendingError,
    "IOERR": errors.UnavailableError,
    "MISCONF": errors.UnavailableError,
    "OOM": errors.UnavailableError,
}


@dataclass(slots=True)
class Command:
    name: str
    key: str
    arguments: Sequence[Argument] = ()
    also: Sequence[Argument] = ()
    """The `ALSO` clauses, which must follow every other option."""
    wait: float = 0
    """Seconds of `WAIT`. The transport may shorten it, so the caller repeats an early nil."""
    timeout: float | None = None
    """Replaces the transport's timeout."""
    may_resend: Callable[[], bool] | None = None

    def encode(self, wait: float) -> tuple[Argument, ...]:
        wait_option = ("WAIT", encode_duration(wait)) if wait > 0 else ()
        return (self.name, self.key, *self.arguments, *wait_option, *self.also)


@dataclass(slots=True)
class Reply:
    value: Any
    sent_at: float
    """The monotonic time at which the command that got this reply was sent."""
    was_resent: bool


def encode_argument(argument: Argument) -> bytes:
    """Unlike redis-py, it always uses UTF-8, and takes a database's `Decimal` or `UUID` as text."""
    return argument if isinstance(argument, bytes) else str(argument).encode()


def pack_commands(commands: Sequence[Sequence[Argument]]) -> bytes:
    parts = []
    for command in commands:
        parts.append(b"*%d\r\n" % len(command))
        for argument in command:
            if argument is None:
                raise TypeError(f"an argument of {command[0]!s} is None")
            data = encode_argument(argument)
            parts.append(b"$%d\r\n%b\r\n" % (len(data), data))
    return b"".join(parts)


def create_token() -> str:
    return f"{_HOST}:{os.getpid()}:{uuid4()}"


def to_seconds(duration: Duration) -> float:
    if isinstance(duration, int | float) and not math.isnan(duration):
        return duration
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    raise TypeError(f"expected a number of seconds or a timedelta, got {duration!r}")


def encode_duration(duration: Duration) -> str:
    return f"{math.ceil(round(to_seconds(duration) * 1000, 3))}ms"


def encode_instant(instant: datetime) -> int:
    if instant.utcoffset() is None:
        raise ValueError(f"expected a datetime with a time zone, got {instant}")
    return (instant - _EPOCH) // _MILLISECOND


def decode_instant(unix_ms: bytes | int) -> datetime:
    return _EPOCH + int(unix_ms) * _MILLISECOND


type OptionTable = Mapping[str, tuple[str, Callable[[Any], Argument]] | None]
"""The keyword and encoder of each option, or None for an option that the client applies."""


def encode_options(options: Mapping[str, object], table: OptionTable) -> list[Argument]:
    """Omits options whose value is None, and raises `TypeError` for one that `table` lacks."""
    arguments: list[Argument] = []
    for name, value in options.items():
        if name not in table:
            raise TypeError(f"unknown option {name!r}, expected one of: {', '.join(table)}")
        if (entry := table[name]) and value is not None:
            keyword, encode = entry
            arguments += (keyword, encode(value))
    return arguments


def decode_map(reply: dict[bytes, Any] | list[Any]) -> dict[str, Any]:
    """Accepts a RESP3 map, or the flat list of RESP2."""
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return {
        name.decode(): value.decode() if isinstance(value, bytes) else value
        for name, value in pairs
    }


def format_error(error: RedisError) -> str:
    """The server's text. redis-py removes the codes that it knows from it."""
    code = error.status_code or "ERR"
    return f"{code} {str(error).removeprefix(f'{code} ')}"


def convert_error(error: RedisError) -> errors.SerialockError:
    """The exception for an error reply that a resend would not resolve."""
    message = format_error(error)
    if message.startswith("ERR unknown command"):
        return errors.ModuleMissingError(
            "Redis does not have the serialock module, or has an older version than this package."
            " Add this line to redis.conf on every server, and restart it:"
            " loadmodule /usr/lib/redis/modules/libserialock.so"
        )
    return _ERROR_TYPES.get(error.status_code or "ERR", errors.RefusedError)(message)
