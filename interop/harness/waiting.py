"""The deadline that every step shares, and waiting for a condition."""

import time
from collections.abc import Callable

# Far above what any step needs, because the machine may be busy. Only a failing check waits it out.
DEADLINE_SECONDS = 60


def wait_until(condition: Callable[[], bool], what: str, interval: float = 0.02) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {DEADLINE_SECONDS} s of waiting until {what}")
        time.sleep(interval)
