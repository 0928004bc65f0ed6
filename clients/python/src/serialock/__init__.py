"""The blocking client of the serialock Redis module. `serialock.asyncio` has the other."""

from ._blocking import Cache, Cart, HeldLock, Ids, Sale, Serialock, Series
from ._cache import CacheOptions
from ._job import JobOptions, JobRun, get_current_run
from ._lock import LockOptions, get_current_lock
from ._recovery import StoredOrder, StoredSale
from ._serial import SeriesOptions
from ._stock import CartOutcome, OrderStatus, Outcome, SaleCounts, SaleOptions
from .errors import (
    FullError,
    LockLostError,
    LockTimeoutError,
    ModuleMissingError,
    NoSeedError,
    PendingError,
    RefusedError,
    SerialockError,
    UnavailableError,
    UnsureError,
)

__all__ = [
    "Cache",
    "CacheOptions",
    "Cart",
    "CartOutcome",
    "FullError",
    "HeldLock",
    "Ids",
    "JobOptions",
    "JobRun",
    "LockLostError",
    "LockOptions",
    "LockTimeoutError",
    "ModuleMissingError",
    "NoSeedError",
    "OrderStatus",
    "Outcome",
    "PendingError",
    "RefusedError",
    "Sale",
    "SaleCounts",
    "SaleOptions",
    "Serialock",
    "SerialockError",
    "Series",
    "SeriesOptions",
    "StoredOrder",
    "StoredSale",
    "UnavailableError",
    "UnsureError",
    "get_current_lock",
    "get_current_run",
]
