import time

TIMEOUT = 60


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the condition stayed false"
        time.sleep(0.01)
