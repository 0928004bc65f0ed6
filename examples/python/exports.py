"""Nine asyncio tasks export concurrently, and the database allows three at a time.

python exports.py
"""

import asyncio

import redis.asyncio
from serialock.asyncio import Serialock

from connect import connect

running: set[int] = set()
# Simulates the work: it lasts until three exports run together.
barrier = asyncio.Barrier(3)


async def export(serialock: Serialock, number: int) -> int:
    """Returns how many exports were running."""
    async with serialock.lock("exports", permits=3, wait=30):
        running.add(number)
        await barrier.wait()
        running_count = len(running)
        running.remove(number)
        return running_count


async def main() -> None:
    async with connect(redis.asyncio) as client, Serialock(client) as serialock:
        counts = await asyncio.gather(*(export(serialock, number) for number in range(9)))
    print(f"{len(counts)} exports, at most {max(counts)} at once")


if __name__ == "__main__":
    asyncio.run(main())
