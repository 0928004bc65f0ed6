"""Passes one lock back and forth between redis-py's `Lock` and the LOCK commands."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from uuid import uuid4

from redis import Redis
from redis.exceptions import LockNotOwnedError

client = Redis(
    "127.0.0.1",
    int(os.environ["REDIS_PORT"]),
    protocol=int(os.environ["REDIS_PROTOCOL"]),
    decode_responses=True,
    socket_timeout=30,
)
call: Callable[..., Any] = client.execute_command
lock = client.lock("door", timeout=60, blocking=False)


def check_module_respects_redis_py_lock() -> None:
    token = str(uuid4())
    assert lock.acquire(token=token)
    assert call("LOCK.ACQUIRE", "door", "1m") is None
    assert call("LOCK.RELEASE", "door", str(uuid4())) is None
    assert call("LOCK.EXTEND", "door", token, "1h") == "OK"
    assert call("TTL", "door") > 60
    assert lock.owned()
    assert call("LOCK.RELEASE", "door", token) == "OK"
    assert not lock.locked()


def check_redis_py_respects_module_lock() -> None:
    token = str(uuid4())
    assert call("LOCK.ACQUIRE", "door", "1m", "TOKEN", token)
    assert not lock.acquire()
    lock.local.token = str(uuid4())
    try:
        lock.release()
    except LockNotOwnedError:
        assert call("GET", "door") == token
    else:
        raise AssertionError("another token released the lock")
    lock.local.token = token
    assert lock.extend(3600)
    assert call("TTL", "door") > 60
    lock.release()
    assert not lock.locked()


def check_redis_py_release_wakes_waiter() -> None:
    token = str(uuid4())
    assert lock.acquire()
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(call, "LOCK.ACQUIRE", "door", "1m", "TOKEN", token, "WAIT", "20s")
        while call("INFO", "serialock")["serialock_waiters"] == 0:
            assert not waiter.done()
            time.sleep(0.01)
        lock.release()
        assert waiter.result(timeout=15)
    assert call("GET", "door") == token


check_module_respects_redis_py_lock()
check_redis_py_respects_module_lock()
check_redis_py_release_wakes_waiter()
print("passed")
