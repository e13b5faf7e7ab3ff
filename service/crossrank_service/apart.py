"""Keeping slow work from holding up a worker: give it up when its time is out, and do it apart.

A thread would not do, as one call of a C library can hold the interpreter's lock for a second.
"""

import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from .errors import CrossrankError

AT_ONCE = 2
"""So that no one piece of work delays another, while their memory stays bounded."""
_MOST_SECONDS = 300
_turns = threading.Semaphore(AT_ONCE)


class OutOfTime(BaseException):
    """It is no `Exception`, so that no handler on its way takes it for the input's fault."""


class TimeLimit:
    """For the main thread alone. It counts that thread's CPU time."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._ends = seconds, 0.0
        signal.signal(signal.SIGALRM, self._check)

    def run[T](self, work: Callable[[], T]) -> T:
        """Raises `OutOfTime` between any two lines, so `work` must change nothing that lasts."""
        self._ends = time.thread_time() + self._seconds
        try:
            signal.setitimer(signal.ITIMER_REAL, self._seconds, self._seconds / 8)
            return work()
        finally:
            self._ends = 0.0
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _check(self, *_: object) -> None:
        if self._ends and time.thread_time() > self._ends:
            self._ends = 0.0
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise OutOfTime


def apart[T](work: Callable[[], T]) -> T:
    """`work()`, in a fork of this process, which then ends and so gives its memory back.

    The fork has only the calling thread, so `work` must take no lock. Its result must pickle.
    """
    with _turns:
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb") as pipe:
            try:
                if not (child := os.fork()):
                    _be_the_fork(work, writing)
            finally:
                os.close(writing)
            try:
                result, error = pickle.load(pipe)
            except EOFError, pickle.UnpicklingError:
                result, error = None, ChildProcessError("the process that read it was killed")
            finally:
                pipe.close()
                os.waitpid(child, 0)
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def _be_the_fork(work: Callable[[], object], pipe: int) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        # Sockets and locks would stay open for as long as these copies do.
        # Some builds of Python take a second over `os.closerange`, as they try every number.
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, pipe}:  # noqa: PTH208
            with suppress(OSError):  # the listing's own
                os.close(descriptor)
        os.nice(5)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MOST_SECONDS)
        outcome: tuple[object, Exception | None]
        try:
            outcome = work(), None
        except CrossrankError as error:
            outcome = None, error
        except Exception:
            outcome = None, RuntimeError(traceback.format_exc())
        with os.fdopen(pipe, "wb") as file:
            pickle.dump(outcome, file, protocol=5)  # which copies no array, at either end
    finally:
        os._exit(0)
