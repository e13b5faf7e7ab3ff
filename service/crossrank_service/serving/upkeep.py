"""What a server does once, and not in each worker: it keeps up with buckets, and renews its pin.

Workers never reach a bucket. They follow local copies, as they would the user's own folders.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import CrossrankError
from ..model.directory import ModelDirectory
from ..storage.addresses import in_a_bucket
from ..storage.repeating import repeating
from ..storage.scratch import Scratch
from .buckets import LogUploads, ModelCopy, TableCopy
from .logs import log
from .settings import Settings

_POLL_SECONDS, _PIN_SECONDS = 2, 3600
FAILING = ".failing"
"""The suffix of a file in the shared folder, for each copy that is not keeping up."""


@contextmanager
def upkeep(settings: Settings, shared: Path) -> Iterator[Settings]:
    """Gives the settings for workers. Raises if a bucket cannot be reached at first."""
    kinds: dict[str, Any] = {"model": ModelCopy, "catalog": TableCopy, "users": TableCopy}
    local = {}
    with ExitStack() as running:
        for name, kind in (kinds | {"request_log": LogUploads}).items():
            if (place := getattr(settings, name)) and (remote := in_a_bucket(place)):
                copy = kind(remote, shared / f"bucket-{name}" / Path(remote).name, settings)
                copy.sync()
                local[name], job = copy.path, _Job(name, shared)
                if kind is LogUploads:
                    running.callback(job.attempt, copy.finish)
                running.enter_context(repeating(_POLL_SECONDS, partial(job.attempt, copy.sync)))
        if settings.version:
            _pin(settings)
            running.enter_context(repeating(_PIN_SECONDS, partial(_pin, settings)))
        yield settings.model_copy(update=local)


def _pin(settings: Settings) -> None:
    try:
        if settings.version in (directory := ModelDirectory(settings.model)).versions():
            directory.pin(settings.version)
    except (CrossrankError, OSError) as error:
        log("`--keep` cannot be told to spare this version", logging.WARNING, cause=str(error))


class _Job:
    def __init__(self, name: str, shared: Path) -> None:
        self._name, self._scratch, self._cause = name, Scratch(shared), ""

    def attempt(self, work: Callable[[], None]) -> None:
        """A failure is logged when it starts, and when it ends."""
        marker, cause = self._scratch.path / f"{self._name}{FAILING}", ""
        try:
            self._scratch.keep()
            work()
            marker.unlink(missing_ok=True)
        except Exception as error:
            cause = str(error)
            with suppress(OSError):
                marker.touch()
        if cause and not self._cause:
            log("a bucket is out of reach", logging.ERROR, of=self._name, cause=cause)
        elif self._cause and not cause:
            log("a bucket is in reach again", of=self._name)
        self._cause = cause
