"""Serial numbers and IDs."""

import datetime
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypedDict
from zoneinfo import ZoneInfo

from ._protocol import (
    Argument,
    Duration,
    OptionTable,
    encode_duration,
    encode_instant,
    encode_options,
)
from ._runtime import resolve
from ._transport import Transport
from .errors import NoSeedError

type SerialSource = Callable[[], str | int | None | Awaitable[str | int | None]]

_DEFAULT_MARGIN = 100
_SEED_OPTIONS = {"format", "tz", "year_start", "start"}
_OPTIONS: OptionTable = {
    "format": ("FORMAT", str),
    "reset": ("RESET", str),
    "tz": ("TZ", str),
    "day_start": ("DAYSTART", str),
    "year_start": ("YEARSTART", str),
    "start": ("START", str),
    "overflow": ("OVERFLOW", str),
    **dict.fromkeys(["keep", "seeded_by", "margin"]),
}


class SeriesOptions(TypedDict, total=False):
    """The options of `SERIAL.NEXT`, and those of the recovery."""

    format: str
    reset: Literal["never", "year", "quarter", "month", "week", "day"]
    tz: str | ZoneInfo
    day_start: str
    """`HH:mm`."""
    year_start: str
    """`MM-dd`."""
    start: int
    overflow: Literal["error", "grow", "wrap"]
    keep: Duration
    """How long `next_for` remembers a document: 7 days by default."""
    seeded_by: SerialSource
    """Returns the latest stored serial, or None. It runs when the server has no sure record."""
    margin: int
    """How many numbers `seeded_by` skips, for those that are not stored yet: 100 by default."""


class Series:
    """A series of serial numbers. `date` backdates a call."""

    def __init__(
        self, transport: Transport, key: str, width: int | None, options: SeriesOptions
    ) -> None:
        self._transport = transport
        self._key = key
        self._options = options
        self._next_arguments = encode_options(options, _OPTIONS)
        if width is not None:
            self._next_arguments.insert(0, width)
        if options.get("seeded_by"):
            self._next_arguments.append("SEEDED")
        seed_options = {name: value for name, value in options.items() if name in _SEED_OPTIONS}
        self._seed_arguments = encode_options(seed_options, _OPTIONS)

    async def next(self, *, date: datetime.date | None = None) -> str:
        """The next serial. A resend can skip a number, but never repeats one."""
        serial: bytes = await self._issue(date)
        return serial.decode()

    async def next_batch(self, count: int, *, date: datetime.date | None = None) -> list[str]:
        """`count` consecutive serials."""
        return [serial.decode() for serial in await self._issue(date, "COUNT", count)]

    async def next_for(self, document: str, *, date: datetime.date | None = None) -> str:
        """The serial of `document`, which is the same on every call within `keep`."""
        keep = self._options.get("keep")
        keep_option = () if keep is None else ("KEEP", encode_duration(keep))
        serial: bytes = await self._issue(date, "FOR", document, *keep_option)
        return serial.decode()

    async def seed(
        self, used: str | int, *, margin: int = 0, date: datetime.date | None = None
    ) -> None:
        """States that a serial or a plain number is used, and skips `margin` more."""
        arguments = (used, "MARGIN", margin, *self._seed_arguments, *_encode_date(date))
        await self._transport.call("SERIAL.SEED", self._key, *arguments)

    async def _issue(self, date: datetime.date | None, *options: Argument) -> Any:
        def call_next() -> Awaitable[Any]:
            arguments = (*self._next_arguments, *options, *_encode_date(date))
            return self._transport.call("SERIAL.NEXT", self._key, *arguments)

        try:
            return await call_next()
        except NoSeedError as error:
            # The latest serial says nothing about another period, and its margin would be a gap.
            is_other_period = date is not None and str(error).startswith("NOSEED period ")
            if is_other_period or not (source := self._options.get("seeded_by")):
                raise
        # One caller seeds: a second seed, read after new serials were stored, would skip again.
        async with self._transport.get_mutex(self._key):
            try:
                return await call_next()
            except NoSeedError:
                pass
            latest = await resolve(source())
            margin = self._options.get("margin", _DEFAULT_MARGIN)
            await self.seed(0 if latest is None else latest, margin=margin)
            return await call_next()


def _encode_date(date: datetime.date | None) -> tuple[str, ...]:
    return () if date is None else ("DATE", f"{date:%Y-%m-%d}")


class Ids:
    """A source of time-ordered 64-bit IDs."""

    def __init__(self, transport: Transport, key: str, epoch: datetime.datetime | None) -> None:
        self._transport = transport
        self._key = key
        self._epoch_option = () if epoch is None else ("EPOCH", encode_instant(epoch))

    async def next(self) -> int:
        """The next ID."""
        return int(await self._call("ID.NEXT"))

    async def next_batch(self, count: int) -> list[int]:
        """`count` consecutive IDs."""
        return [int(value) for value in await self._call("ID.NEXT", "COUNT", count)]

    async def seed(self, used: int) -> None:
        """Makes every later ID larger than `used`."""
        await self._call("ID.SEED", used)

    async def _call(self, name: str, *arguments: Argument) -> Any:
        return await self._transport.call(name, self._key, *arguments, *self._epoch_option)
