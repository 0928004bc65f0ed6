"""What differs in `serialock.asyncio`: cancellation, loss, and many concurrent tasks."""

import asyncio
import socket

import pytest
import redis.asyncio
from serialock import LockLostError, UnavailableError, get_current_lock, get_current_run
from serialock.asyncio import Serialock

from connect import connect
from polling import TIMEOUT, wait_until


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def serialock(run):
    client = connect(redis.asyncio)
    serialock = Serialock(client, max_waiters=8, timeout=TIMEOUT)
    yield serialock
    run(serialock.aclose())
    run(client.aclose())


def test_cancelled_waiter_leaves_the_queue(run, serialock, client, key, get_info):
    async def cancel_waiter():
        async with serialock.lock(key):
            waiter = asyncio.create_task(serialock.acquire(key, wait=TIMEOUT))
            await asyncio.to_thread(wait_until, lambda: get_info("LOCK.INFO", key, "waiters") == 1)
            waiter.cancel()
            with pytest.raises(asyncio.CancelledError):
                await waiter
            await asyncio.to_thread(wait_until, lambda: get_info("LOCK.INFO", key, "waiters") == 0)

    run(cancel_waiter())
    assert not client.exists(key)


def test_cancellation_does_not_wait_for_the_withdrawal(run, key, caplog):
    async def time_out(port):
        async with Serialock(redis.asyncio.Redis(host="127.0.0.1", port=port)) as serialock:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(serialock.acquire(key), 0.01)
            assert "LOCK.RELEASE" not in caplog.text

    # A port that is bound and does not listen refuses connections.
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        run(time_out(reserved.getsockname()[1]))


def test_close_ends_waits_and_leaves_no_task(run, serialock, key, get_info):
    async def close_during_wait():
        await serialock.acquire(key)
        waiter = asyncio.create_task(serialock.acquire(key, wait=2 * TIMEOUT))
        await asyncio.to_thread(wait_until, lambda: get_info("LOCK.INFO", key, "waiters") == 1)
        await serialock.aclose()
        with pytest.raises(UnavailableError, match="closed"):
            await asyncio.wait_for(waiter, TIMEOUT)
        assert "serialock" not in [task.get_name() for task in asyncio.all_tasks()]

    run(close_during_wait())


def test_cancellation_at_any_step_leaves_no_lock(run, serialock, key):
    @serialock.locked(key, ttl=600)
    async def do_nothing(): ...

    async def cancel_at_each_step():
        for step_count in range(40):
            await do_nothing()
            task = asyncio.create_task(do_nothing())
            for _ in range(step_count):
                await asyncio.sleep(0)
            # As AnyIO does, cancel again at every suspension.
            while task.cancel():
                await asyncio.sleep(0)
        await do_nothing()

    run(cancel_at_each_step())


def test_loss_cancels_the_block(run, serialock, client, key):
    async def lose_lock():
        with pytest.raises(LockLostError):
            async with serialock.lock(key, ttl=0.6):
                client.delete(key)
                await asyncio.sleep(TIMEOUT)
                pytest.fail("the block was not cancelled")
        assert asyncio.current_task().cancelling() == 0

    run(lose_lock())


def test_callers_timeout_passes_through_the_lock(run, serialock, client, key):
    async def time_out():
        async with asyncio.timeout(None) as timeout, serialock.lock(key):
            timeout.reschedule(0)
            await asyncio.sleep(TIMEOUT)

    with pytest.raises(TimeoutError):
        run(time_out())
    assert not client.exists(key)


def test_more_tasks_than_max_waiters_are_all_served(run, serialock, key):
    fences = []

    @serialock.locked(key, wait=TIMEOUT)
    async def record_fence():
        fence = get_current_lock().fence
        await asyncio.sleep(0)
        fences.append(fence)

    async def run_tasks():
        await asyncio.gather(*(record_fence() for _ in range(40)))

    run(run_tasks())
    assert len(fences) == 40 and fences == sorted(set(fences))


def test_one_of_many_tasks_loads(run, serialock, key):
    loads = []

    @serialock.cache().cached(lambda slug: f"{key}{slug}")
    async def get_page(slug):
        loads.append(slug)
        await asyncio.sleep(0.05)
        return slug.upper()

    async def read_concurrently():
        return await asyncio.gather(*(get_page("home") for _ in range(200)))

    assert run(read_concurrently()) == ["HOME"] * 200
    assert loads == ["home"]


def test_callback_may_be_a_coroutine_function(run, serialock, key):
    async def find_latest():
        await asyncio.sleep(0)
        return 7

    assert run(serialock.series(key, 0, format="{n}", seeded_by=find_latest).next()) == "108"


def test_cancelled_run_is_reported_as_failed(run, serialock, key, get_info):
    @serialock.run_once(key, cron="@daily")
    async def cancel_itself():
        assert get_current_run().is_held
        asyncio.current_task().cancel()
        await asyncio.sleep(TIMEOUT)

    with pytest.raises(asyncio.CancelledError):
        run(cancel_itself())
    assert get_info("JOB.INFO", key, "state") == "failed"
