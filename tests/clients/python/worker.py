"""The Python process of polyglot.rs, which describes the log. Its argument is the directory."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import redis.asyncio
from serialock import LockLostError
from serialock.asyncio import Serialock

from connect import connect

directory = Path(sys.argv[1])
log_file = (directory / "log").open("ab", buffering=0)
serialock = Serialock(connect(redis.asyncio), timeout=120)


def log_event(event, value):
    log_file.write(f"python {event} {value}\n".encode())


async def take_locks():
    while True:
        with suppress(LockLostError):
            async with serialock.lock("door", ttl=4, wait=600) as lock:
                log_event("enter", lock.fence)
                await asyncio.sleep(0.01)
                if (directory / "pause-python").exists():
                    log_event("pause", lock.fence)
                while (directory / "pause-python").exists():
                    await asyncio.sleep(0.01)
                log_event("exit", lock.fence)
                if lock.is_held:
                    log_event("held", lock.fence)


async def place_orders():
    series, sale = serialock.series("WT", 7), serialock.sale("sale")
    while True:
        log_event("serial", await series.next())
        order = str(uuid4())
        if await sale.reserve(order, order):
            log_event("bought", order)
        await asyncio.sleep(0.02)


async def main():
    await asyncio.gather(take_locks(), place_orders())


asyncio.run(main())
