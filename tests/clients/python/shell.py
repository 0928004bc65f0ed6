"""Runs each line of standard input as a call, and prints its result or the name of its error."""

import asyncio
import inspect
import math
import os
import sys
from functools import partial

import redis.asyncio
import serialock.asyncio

from connect import connect


def read_stored_sale():
    """An order of two units with the name of each state, and 40 more cancelled ones."""
    states = ["sold", "held", "cancelled", "refunded"]
    orders = [serialock.StoredOrder(f"buyer:{state}", state, 2, state) for state in states]
    # More orders than the recovery has connections.
    orders += [serialock.StoredOrder("ann", f"late:{index}", 1, "cancelled") for index in range(40)]
    return serialock.StoredSale(total=20, orders=orders, margin=3)


def get_current_tick():
    return round(serialock.get_current_run().tick.timestamp())


async def main():
    if os.environ["REDIS_CLIENT"] == "redis-py-asyncio":
        client = serialock.asyncio.Serialock(connect(redis.asyncio), timeout=60)
        get_tick = partial(asyncio.to_thread, get_current_tick)
    else:
        client = serialock.Serialock(connect(), timeout=60)
        get_tick = get_current_tick
    locks = {}
    get_sale = partial(client.sale, limit=2, hold=600, seeded_by=read_stored_sale)
    calls = {
        "acquire": lambda key, ttl: client.acquire(key, ttl=float(ttl), wait=math.inf),
        "is-held": lambda key: str(locks[key].is_held).lower(),
        "release": lambda key: locks[key].release(),
        "run": lambda key, lease: client.run_once(key, cron="@yearly", lease=float(lease))(
            get_tick
        )(),
        "peek": lambda key: client.cache().peek(key),
        "set-total": lambda key, total: get_sale(key).set_total(int(total)),
        "reserve": lambda key, order: get_sale(key).reserve(f"buyer:{order}", order, 2),
        "next": lambda key: client.series(key, 0, format="{n}").next(),
    }
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, key, *arguments = line.split()
        try:
            result = calls[name](key, *arguments)
            result = await result if inspect.isawaitable(result) else result
            if name == "acquire":
                locks[key], result = result, result.fence
        except serialock.SerialockError as error:
            result = f"{type(error).__name__} {error}"
        print("OK" if result is None else result, flush=True)


asyncio.run(main())
