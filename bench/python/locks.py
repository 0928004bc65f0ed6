"""Times the Python package's lock and redis-py's `Lock`, each at its defaults.

Usage: locks.py "Python threads"|asyncio PORT SECONDS ROUNDS
Prints `result|library|workload|cycles a second|longest wait in ms` for each round.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis.asyncio
import serialock.asyncio

CALLER_COUNT = 64
HOLD_SECONDS = {"contended": 0.001, "uncontended": 0}
port, run_seconds, round_count = int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])

type LockFactory = Callable[[str], Any]


def get_key(workload: str, caller: int) -> str:
    return "shared" if workload == "contended" else f"own:{caller}"


def measure_threads(create_lock: LockFactory, workload: str, seconds: float) -> list[float]:
    """Returns the wait of each cycle."""
    waits, hold, deadline = [], HOLD_SECONDS[workload], time.perf_counter() + seconds

    def run_caller(caller: int) -> None:
        key = get_key(workload, caller)
        while (start := time.perf_counter()) < deadline:
            with create_lock(key):
                waits.append(time.perf_counter() - start)
                if hold:
                    time.sleep(hold)

    with ThreadPoolExecutor(CALLER_COUNT) as pool:
        list(pool.map(run_caller, range(CALLER_COUNT)))
    return waits


async def measure_tasks(create_lock: LockFactory, workload: str, seconds: float) -> list[float]:
    """Returns the wait of each cycle."""
    waits, hold, deadline = [], HOLD_SECONDS[workload], time.perf_counter() + seconds

    async def run_caller(caller: int) -> None:
        key = get_key(workload, caller)
        while (start := time.perf_counter()) < deadline:
            async with create_lock(key):
                waits.append(time.perf_counter() - start)
                if hold:
                    await asyncio.sleep(hold)

    await asyncio.gather(*map(run_caller, range(CALLER_COUNT)))
    return waits


def compare_libraries(
    factories: dict[str, LockFactory],
    measure: Callable[[LockFactory, str, float], list[float]],
) -> None:
    for workload in HOLD_SECONDS:
        # Round 0 opens the connections.
        for round_index in range(round_count + 1):
            for library, create_lock in factories.items():
                start = time.perf_counter()
                waits = measure(create_lock, workload, run_seconds if round_index else 0.3)
                rate = len(waits) / (time.perf_counter() - start)
                if round_index:
                    print("result", library, workload, rate, max(waits) * 1000, sep="|")


def compare_on_threads() -> None:
    client = redis.Redis("127.0.0.1", port)
    with serialock.Serialock(client) as ours:
        compare_libraries({"serialock": ours.lock, "redis-py": client.lock}, measure_threads)


def compare_on_asyncio() -> None:
    with asyncio.Runner() as runner:
        client = redis.asyncio.Redis(host="127.0.0.1", port=port)
        ours = serialock.asyncio.Serialock(client)
        compare_libraries(
            {"serialock": ours.lock, "redis-py": client.lock},
            lambda *args: runner.run(measure_tasks(*args)),
        )
        runner.run(ours.aclose())
        runner.run(client.aclose())


{"Python threads": compare_on_threads, "asyncio": compare_on_asyncio}[sys.argv[1]]()
