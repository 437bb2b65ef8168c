"""The one way that a test waits for another thread or process."""

import time


def eventually(check, seconds=180, what=None):
    """Calls `check` until it gives something true, and returns that."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (found := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what or check}")
        time.sleep(pause)
        pause = min(pause * 1.2, 0.2)
    return found
