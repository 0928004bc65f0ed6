"""Flash-sale stock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, TypedDict

from ._protocol import (
    Argument,
    Command,
    Duration,
    OptionTable,
    decode_instant,
    decode_map,
    encode_duration,
    encode_instant,
    encode_options,
)
from ._recovery import SaleSource, recover_sale
from ._transport import Transport
from .errors import UnsureError

_OPTIONS: OptionTable = {
    "limit": ("LIMIT", str),
    "hold": ("HOLD", encode_duration),
    "opens_at": ("FROM", encode_instant),
    "closes_at": ("UNTIL", encode_instant),
    **dict.fromkeys(["stream", "seeded_by"]),
}


class SaleOptions(TypedDict, total=False):
    """The options of `STOCK.SET`, the stream and the recovery."""

    limit: int
    hold: Duration
    opens_at: datetime
    closes_at: datetime
    stream: str
    """The key of a stream that gets an entry for each change."""
    seeded_by: SaleSource
    """Reads the sale from the database. It runs when the server may have lost orders."""


class Outcome(StrEnum):
    """`OK`, or the reason for a refusal. Only `OK` is true."""

    OK = "OK"
    EARLY = "EARLY"
    CLOSED = "CLOSED"
    SOLDOUT = "SOLDOUT"
    LIMIT = "LIMIT"
    EXPIRED = "EXPIRED"
    CANCELLED = "CANCELLED"
    UNKNOWN = "UNKNOWN"
    SOLD = "SOLD"

    def __bool__(self) -> bool:
        return self is Outcome.OK


@dataclass(frozen=True, slots=True)
class CartOutcome:
    """True if `outcome` is `OK`. Otherwise `key` is the first sale that refused."""

    outcome: Outcome
    key: str | None

    def __bool__(self) -> bool:
        return bool(self.outcome)


@dataclass(frozen=True, slots=True)
class SaleCounts:
    total: int
    available: int
    held: int
    sold: int


@dataclass(frozen=True, slots=True)
class OrderStatus:
    buyer: str
    quantity: int
    state: Literal["held", "sold", "lapsed", "expired", "cancelled", "refunded"]
    deadline: datetime | None
    refunded: int


class Sale:
    """The sale of one item. The order's name makes each call safe to repeat."""

    def __init__(self, transport: Transport, key: str, options: SaleOptions) -> None:
        self.key = key
        self._transport = transport
        self._source = options.get("seeded_by")
        self._rules = encode_options(options, _OPTIONS)
        self._stream_option = ("STREAM", stream) if (stream := options.get("stream")) else ()

    async def set_total(self, total: int) -> None:
        """Creates or changes the sale. `total` is the whole stock, not what is left."""
        command = Command("STOCK.SET", self.key, (total, *self._rules))
        try:
            await self._transport.execute(command)
        except UnsureError:
            # The recovery sets the total itself: STOCK.SET would release its margin.
            if not await self._recover(total):
                await self._transport.execute(command)

    async def reserve(self, buyer: str, order: str, quantity: int = 1) -> Outcome:
        """Holds `quantity` units, or sells them if the sale has no `hold`."""
        return (await Cart({self: quantity}).reserve(buyer, order)).outcome

    async def confirm(self, order: str) -> Outcome:
        """Marks the order sold. After any other outcome than `OK`, return the payment."""
        return (await Cart({self: 1}).confirm(order)).outcome

    async def extend(self, order: str, duration: Duration) -> Outcome:
        """Holds an unpaid order until at least `duration` from now."""
        return (await Cart({self: 1}).extend(order, duration)).outcome

    async def cancel(self, order: str) -> Outcome:
        """Returns the units of an unpaid order to stock."""
        return (await Cart({self: 1}).cancel(order)).outcome

    async def refund(self, order: str) -> Outcome:
        """Returns all remaining units of an order to stock, even if it is sold."""
        return (await Cart({self: 1}).refund(order)).outcome

    async def refund_part(self, order: str, quantity: int, reference: str) -> Outcome:
        """Returns `quantity` units of a sold order, once for each `reference`."""
        arguments = (order, "REFUND", "QTY", quantity, "REF", reference)
        return (await Cart({self: 1})._change_order("STOCK.CANCEL", arguments)).outcome

    async def reap(self, count: int = 100) -> list[str]:
        """Expires up to `count` lapsed orders, and returns their names.

        It is not resent, because the server returns no name twice. After `UnavailableError`,
        find the orders in the `expire` entries of the stream.
        """
        # Waits out an outage, and replaces a dead connection, before the single attempt.
        await self.get_counts()
        arguments: list[Argument] = ["COUNT", count, *self._stream_option]
        command = Command("STOCK.REAP", self.key, arguments, may_resend=lambda: False)
        return [order.decode() for order in await _execute_with_recovery([self], command)]

    async def get_counts(self) -> SaleCounts | None:
        """None if the sale does not exist."""
        if (reply := await self._transport.call("STOCK.INFO", self.key)) is None:
            return None
        fields = decode_map(reply)
        return SaleCounts(fields["total"], fields["available"], fields["held"], fields["sold"])

    async def get_order(self, order: str) -> OrderStatus | None:
        """None if the sale does not have `order`."""
        if (reply := await self._transport.call("STOCK.GET", self.key, order)) is None:
            return None
        fields = decode_map(reply)
        deadline = None if fields["deadline"] is None else decode_instant(fields["deadline"])
        return OrderStatus(
            fields["buyer"], fields["qty"], fields["state"], deadline, fields["refunded"]
        )

    async def _recover(self, total: int | None = None) -> bool:
        if self._source is None:
            return False
        return await recover_sale(self._transport, self.key, self._source, self._rules, total)


async def _execute_with_recovery(sales: Sequence[Sale], command: Command) -> Any:
    transport = sales[0]._transport
    try:
        return (await transport.execute(command)).value
    except UnsureError:
        pass
    for sale in sales:
        await sale._recover()
    return (await transport.execute(command)).value


class Cart:
    """One order in several sales. Each call changes all of them or none."""

    def __init__(self, quantities: Mapping[Sale, int]) -> None:
        if not quantities:
            raise ValueError("quantities must not be empty")
        self._quantities = dict(quantities)
        self._first, *self._others = quantities
        if any(sale._stream_option != self._first._stream_option for sale in self._others):
            raise ValueError("every sale of a cart must have the same stream")

    async def reserve(self, buyer: str, order: str) -> CartOutcome:
        """Holds the quantity of each sale."""
        arguments = (buyer, order, "QTY", self._quantities[self._first])
        also = [word for sale in self._others for word in self._encode_item(sale)]
        return await self._change_order("STOCK.RESERVE", arguments, also)

    async def confirm(self, order: str) -> CartOutcome:
        """Marks the order sold. After any other outcome than `OK`, return the payment."""
        return await self._change_order("STOCK.CONFIRM", [order])

    async def extend(self, order: str, duration: Duration) -> CartOutcome:
        """Holds an unpaid order until at least `duration` from now."""
        return await self._change_order("STOCK.EXTEND", [order, encode_duration(duration)])

    async def cancel(self, order: str) -> CartOutcome:
        """Returns the units of an unpaid order to stock."""
        return await self._change_order("STOCK.CANCEL", [order])

    async def refund(self, order: str) -> CartOutcome:
        """Returns all remaining units of an order to stock, even if it is sold."""
        return await self._change_order("STOCK.CANCEL", [order, "REFUND"])

    def _encode_item(self, sale: Sale) -> tuple[Argument, ...]:
        return "ALSO", sale.key, self._quantities[sale]

    async def _change_order(
        self, name: str, arguments: Sequence[Argument], also: Sequence[Argument] = ()
    ) -> CartOutcome:
        also = also or [word for sale in self._others for word in ("ALSO", sale.key)]
        first = self._first
        command = Command(name, first.key, (*arguments, *first._stream_option, "WHY"), also)
        reply = await _execute_with_recovery(list(self._quantities), command)
        word, _, key = reply.decode().partition(" ")
        outcome = Outcome(word)
        return CartOutcome(outcome, None if outcome else key or first.key)
