"""Work that a thread repeats for as long as a block runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 5


@contextmanager
def repeating(seconds: float, work: Callable[[], None]) -> Iterator[None]:
    """It pauses first. A call that hangs on the network is not waited for to its end."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            work()

    (thread := threading.Thread(target=repeat, name="repeating", daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join(_PATIENCE_SECONDS)
