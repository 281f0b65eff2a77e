"""Waits for a condition instead of for a length of time."""

import time

# Far beyond what anything takes, so that only a real hang reaches it.
PATIENCE = 60


def wait_until(condition, what, seconds=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.005)
    return value
