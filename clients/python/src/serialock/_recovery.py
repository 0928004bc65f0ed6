"""Recovers a sale in doubt from the application's database."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ._protocol import Argument, decode_map
from ._runtime import resolve
from ._transport import Transport
from .errors import UnsureError

type _Calls = list[Sequence[Argument]]

_MAX_ATTEMPTS = 3
_CONNECTION_COUNT = 16


@dataclass(frozen=True, slots=True)
class StoredOrder:
    """An order in the application's database. `quantity` is the one that was reserved."""

    buyer: str
    order: str
    quantity: int
    state: Literal["held", "sold", "cancelled", "refunded"]


@dataclass(frozen=True, slots=True)
class StoredSale:
    """A sale in the application's database."""

    total: int
    """The whole stock."""
    orders: Iterable[StoredOrder]
    margin: int
    """The most units that buyers may have got, and that the database has not received."""


type SaleSource = Callable[[], StoredSale | Awaitable[StoredSale]]


async def recover_sale(
    transport: Transport,
    key: str,
    source: SaleSource,
    rules: Sequence[Argument],
    total: int | None,
) -> bool:
    """Returns False if the sale is not in doubt. `total` replaces that of `source`."""
    async with transport.get_mutex(key):
        attempt_count = 0
        # The doubt is read first: a newer one may hide orders that `source` has not seen.
        while (doubt := await _get_doubt(transport, key)) is not None:
            stored = await resolve(source())
            seeds, cancellations = _encode_orders(stored.orders)
            await _call_concurrently(transport, "STOCK.SEED", key, seeds)
            arguments = (doubt, stored.total if total is None else total, "MARGIN", stored.margin)
            try:
                await transport.call("STOCK.RESUME", key, *arguments, *rules)
            except UnsureError:
                if (attempt_count := attempt_count + 1) == _MAX_ATTEMPTS:
                    raise
                continue
            # The server refuses these while the sale is in doubt.
            await _call_concurrently(transport, "STOCK.CANCEL", key, cancellations)
            return True
        return False


async def _get_doubt(transport: Transport, key: str) -> int | None:
    return decode_map(await transport.call("STOCK.INFO", key) or {}).get("doubt")


def _encode_orders(orders: Iterable[StoredOrder]) -> tuple[_Calls, _Calls]:
    """The arguments of each `STOCK.SEED`, and of each `STOCK.CANCEL`."""
    seeds: _Calls = []
    cancellations: _Calls = []
    for order in orders:
        match order.state:
            case "sold":
                seeds.append((order.buyer, order.order, "QTY", order.quantity))
            case "held":
                seeds.append((order.buyer, order.order, "QTY", order.quantity, "HELD"))
            case "cancelled":
                cancellations.append((order.order,))
            case "refunded":
                cancellations.append((order.order, "REFUND"))
            case _:
                raise ValueError(f"order {order.order!r} has the unknown state {order.state!r}")
    return seeds, cancellations


async def _call_concurrently(transport: Transport, name: str, key: str, calls: _Calls) -> None:
    """Each call blocks its connection until the replicas confirm it, so a pipeline is no faster."""

    async def send_share(first_index: int) -> None:
        for arguments in calls[first_index::_CONNECTION_COUNT]:
            await transport.call(name, key, *arguments)

    shares = [send_share(index) for index in range(min(_CONNECTION_COUNT, len(calls)))]
    await transport.runtime.run_concurrently(shares)
