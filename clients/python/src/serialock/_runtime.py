"""The operations that differ between threads and asyncio.

All other logic is written once, as coroutines. Those of `BlockingRuntime` block instead of
suspending, so `run_blocking` completes any of them without an event loop.
"""

import asyncio
import socket
import threading
import time
from collections.abc import Awaitable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, suppress
from queue import SimpleQueue
from typing import Any, Protocol, cast

import redis

REPLY_TIMEOUT = 5.0
"""Seconds after which a server that has not replied to a call without `WAIT` is unreachable."""

type Task[T] = Coroutine[Any, Any, T]
type Semaphore = AbstractAsyncContextManager[None]


async def resolve[T](value: T | Awaitable[T]) -> T:
    """The result of a call that is either blocking or asynchronous."""
    return cast(T, await value if hasattr(value, "__await__") else value)


def run_blocking[T](task: Task[T]) -> T:
    try:
        task.send(None)
    except StopIteration as completion:
        result: T = completion.value
        return result
    task.close()
    raise TypeError("a callback of the blocking client was asynchronous: use serialock.asyncio")


class Runtime(Protocol):
    socket_timeout: float | None

    async def sleep(self, seconds: float) -> None: ...

    def spawn(self, task: Task[object]) -> None:
        """Runs `task` in the background."""

    def spawn_daemon(self, task: Task[object]) -> None:
        """Like `spawn`, for a task that has no purpose after `cancel_daemons`."""

    async def cancel_daemons(self) -> None: ...

    async def run_shielded(self, task: Task[object], max_wait: float) -> None:
        """Runs `task` to its end. A caller that can be cancelled returns after `max_wait`."""

    async def run_concurrently(self, tasks: Sequence[Task[object]]) -> None:
        """Waits for all of `tasks`, or raises the error of one."""

    def create_semaphore(self, permit_count: int) -> Semaphore: ...

    def limit_time[T](self, task: Task[T], timeout: float) -> Awaitable[T]:
        """Bounds an exchange, unless the socket's timeout and `read_reply` do."""

    async def read_reply(self, connection: Any, timeout: float) -> Any: ...

    def abort_connection(self, connection: Any) -> None:
        """Fails the exchange of another thread or task, which must then disconnect."""


class _BlockingSemaphore:
    def __init__(self, permit_count: int) -> None:
        # SimpleQueue is written in C; threading.Semaphore is not, and is several times slower.
        self._permits = SimpleQueue[None]()
        for _ in range(permit_count):
            self._permits.put(None)

    async def __aenter__(self) -> None:
        self._permits.get()

    async def __aexit__(self, *_: object) -> None:
        self._permits.put(None)


class BlockingRuntime:
    def __init__(self, timeout: float) -> None:
        self._read_timeout = min(timeout, REPLY_TIMEOUT)
        self.socket_timeout: float | None = self._read_timeout

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 (there is no event loop)

    def spawn(self, task: Task[object]) -> None:
        threading.Thread(target=run_blocking, args=[task], name="serialock", daemon=True).start()

    spawn_daemon = spawn

    async def cancel_daemons(self) -> None:
        """A thread cannot be cancelled. It ends after its sleep."""

    async def run_shielded(self, task: Task[object], max_wait: float) -> None:
        await task

    async def run_concurrently(self, tasks: Sequence[Task[object]]) -> None:
        with ThreadPoolExecutor(len(tasks) or 1, "serialock") as pool:
            futures = [pool.submit(run_blocking, task) for task in tasks]
        for future in futures:
            future.result()

    def create_semaphore(self, permit_count: int) -> Semaphore:
        return _BlockingSemaphore(permit_count)

    def limit_time[T](self, task: Task[T], timeout: float) -> Awaitable[T]:
        return task

    async def read_reply(self, connection: Any, timeout: float) -> Any:
        # Another timeout than the socket's costs two system calls, so only a long wait sets one.
        try:
            return connection.read_response(disable_decoding=True, disconnect_on_error=False)
        except redis.TimeoutError:
            if (remaining := timeout - self._read_timeout) <= 0:
                raise
        return connection.read_response(disable_decoding=True, timeout=remaining)

    def abort_connection(self, connection: Any) -> None:
        # `disconnect` would also free the descriptor and the parser, which the reader still uses.
        if stream := connection._sock:
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)


class AsyncioRuntime:
    socket_timeout: float | None = None

    def __init__(self) -> None:
        # The event loop has only weak references to its tasks.
        self._tasks: set[asyncio.Task[object]] = set()
        self._daemons: set[asyncio.Task[object]] = set()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, task: Task[object]) -> None:
        _start_task(task, self._tasks)

    def spawn_daemon(self, task: Task[object]) -> None:
        _start_task(task, self._daemons)

    async def cancel_daemons(self) -> None:
        if cancelled := [daemon for daemon in self._daemons if daemon.cancel()]:
            await asyncio.wait(cancelled)

    async def run_shielded(self, task: Task[object], max_wait: float) -> None:
        await asyncio.wait([_start_task(task, self._tasks)], timeout=max_wait)

    async def run_concurrently(self, tasks: Sequence[Task[object]]) -> None:
        await asyncio.gather(*tasks)

    def create_semaphore(self, permit_count: int) -> Semaphore:
        return asyncio.Semaphore(permit_count)

    async def limit_time[T](self, task: Task[T], timeout: float) -> T:
        try:
            async with asyncio.timeout(timeout):
                return await task
        except TimeoutError:
            raise redis.TimeoutError(f"no reply within {timeout:.1f} s") from None

    async def read_reply(self, connection: Any, timeout: float) -> Any:
        return await connection.read_response(disable_decoding=True)

    def abort_connection(self, connection: Any) -> None:
        # With TLS, `disconnect` would wait for a reply from the server.
        if writer := connection._writer:
            writer.transport.abort()


def _start_task(task: Task[object], tasks: set[asyncio.Task[object]]) -> asyncio.Task[object]:
    started = asyncio.create_task(task, name="serialock", eager_start=True)
    tasks.add(started)
    started.add_done_callback(tasks.discard)
    return started
