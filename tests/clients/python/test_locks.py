import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from serialock import LockLostError, LockTimeoutError, Serialock, UnavailableError, get_current_lock

from polling import TIMEOUT, wait_until


def test_lock_excludes_and_fences_rise(serialock, key, get_info):
    with serialock.lock(key) as first:
        assert first.is_held and get_current_lock() is first
        assert get_info("LOCK.INFO", key, "token").startswith(
            f"{socket.gethostname()}:{os.getpid()}:"
        )
        assert serialock.try_acquire(key) is None
        with pytest.raises(LockTimeoutError):
            serialock.acquire(key, wait=0.05)
    assert not first.is_held
    with serialock.acquire(key, wait=0) as second:
        assert second.fence > first.fence
    second.release()


def test_read_locks_semaphores_and_several_keys(serialock, key):
    with serialock.lock(key, shared=True), serialock.lock(key, shared=True):
        assert serialock.try_acquire(key) is None
    with serialock.lock(key, permits=2), serialock.lock(key, permits=2):
        assert serialock.try_acquire(key, permits=2) is None
    with serialock.lock([key, f"{key}b", key]):
        assert serialock.try_acquire(f"{key}b") is None
    serialock.acquire(f"{key}b", wait=0).release()


def test_waiters_are_served_in_order(serialock, key, get_info):
    order = []

    @serialock.locked(lambda number: key, wait=TIMEOUT)
    def append_number(number):
        order.append(number)

    with ThreadPoolExecutor(5) as pool, serialock.lock(key):
        for number in range(5):
            pool.submit(append_number, number)
            wait_until(lambda count=number + 1: get_info("LOCK.INFO", key, "waiters") == count)
    assert order == [0, 1, 2, 3, 4]


def test_wait_outlasts_the_socket_timeout(client, key):
    client.set(key, "another holder", px=1500)
    with Serialock(client, timeout=0.5) as serialock:
        assert serialock.acquire(key, wait=TIMEOUT).is_held


def test_lock_is_renewed_until_a_renewal_is_refused(serialock, client, key):
    lock, lost = serialock.acquire(key, ttl=3), threading.Event()
    lock.on_lost(lost.set)
    first_deadline = client.pexpiretime(key)
    wait_until(lambda: client.pexpiretime(key) > first_deadline)
    client.set(key, "another holder")
    assert lost.wait(TIMEOUT) and not lock.is_held
    with pytest.raises(LockLostError):
        lock.release()
    assert client.get(key) == b"another holder"


def test_release_reports_a_loss_that_no_renewal_has_seen(serialock, client, key):
    with pytest.raises(LockLostError), serialock.lock(key):
        client.delete(key)


def test_lock_ends_at_max_hold(serialock, key):
    with pytest.raises(LockLostError), serialock.lock(key, max_hold=0.3) as lock:
        wait_until(lambda: not lock.is_held)
        serialock.acquire(key).release()


def test_interrupted_waiter_leaves_the_queue(serialock, client, key, get_info):
    def interrupt_waiter():
        wait_until(lambda: get_info("LOCK.INFO", key, "waiters") == 1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with serialock.lock(key):
        threading.Thread(target=interrupt_waiter).start()
        with pytest.raises(KeyboardInterrupt):
            serialock.acquire(key, wait=TIMEOUT)
        assert get_info("LOCK.INFO", key, "waiters") == 0
    assert not client.exists(key)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_forked_child_neither_holds_nor_releases_the_parents_lock(serialock, client, key):
    with serialock.lock(key) as lock:
        if (pid := os.fork()) == 0:
            exit_code = 1
            try:
                assert not lock.is_held
                lock.release()
                with serialock.lock(f"{key}child", ttl=3):
                    first_deadline = client.pexpiretime(f"{key}child")
                    wait_until(lambda: client.pexpiretime(f"{key}child") > first_deadline)
                exit_code = 0
            finally:
                os._exit(exit_code)
        assert os.waitpid(pid, 0)[1] == 0
        assert lock.is_held and client.exists(key)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_lock_of_a_dead_parent_expires_although_its_child_lives(serialock, key):
    read_end, write_end = os.pipe()
    if (holder_pid := os.fork()) == 0:
        try:
            os.close(write_end)
            serialock.acquire(key, ttl=0.6)
            if os.fork() == 0:
                # The child's own lock starts its renewal thread.
                with serialock.lock(f"{key}child"):
                    os.read(read_end, 1)
        finally:
            os._exit(0)
    os.waitpid(holder_pid, 0)
    try:
        serialock.acquire(key, wait=TIMEOUT).release()
    finally:
        os.close(write_end)


def test_close_ends_the_renewal(client, key):
    with Serialock(client) as serialock:
        lock = serialock.acquire(key, ttl=0.6)
    assert not lock.is_held
    wait_until(lambda: not client.exists(key))


def test_close_ends_a_wait(serialock, client, key, get_info):
    with serialock.lock(key), ThreadPoolExecutor(1) as pool:
        with Serialock(client) as closing:
            waiter = pool.submit(closing.acquire, key, wait=2 * TIMEOUT)
            wait_until(lambda: get_info("LOCK.INFO", key, "waiters") == 1)
        assert isinstance(waiter.exception(TIMEOUT), UnavailableError)
        wait_until(lambda: get_info("LOCK.INFO", key, "waiters") == 0)


def test_key_may_be_bytes(serialock, key):
    with serialock.lock(key.encode()):
        assert serialock.try_acquire(key) is None


def test_invalid_use_is_refused_at_once(serialock, key):
    async def run_later(): ...

    with pytest.raises(TypeError, match="serialock.asyncio"):
        serialock.locked(key)(run_later)
    with pytest.raises(TypeError, match="unknown option 'timeout'"):
        serialock.acquire(key, timeout=1)
    with pytest.raises(ValueError, match="ttl must be at least 0.3"):
        serialock.acquire(key, ttl=0.1)
    with pytest.raises(TypeError, match="seconds or a timedelta, got None"):
        serialock.acquire(key, wait=None)
