"""Temporary folders, such as a server's workers share. A killed process's go with the next."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from ..atomic import locked, stamp
from ..errors import ConfigError

_PREFIX = "crossrank-server-"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """It is locked for as long as it is in use, from before it has its name."""
    draft = Path(tempfile.mkdtemp(prefix="crossrank-", dir=parent))
    folder = draft.with_name(draft.name.replace("crossrank-", _PREFIX, 1))
    for other in folder.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), ExitStack() as held:
            if other.is_dir():
                held.enter_context(locked(other, wait=False))
                shutil.rmtree(other)
    try:
        with locked(draft, shared=True):
            yield draft.rename(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@cache
def process_folder() -> Path:
    """One that lasts as long as this process."""
    atexit.register((held := ExitStack()).close)
    return held.enter_context(scratch_folder())


class Scratch:
    """A worker's hold on such a folder, which something that cleans `TMPDIR` may delete."""

    def __init__(self, path: Path) -> None:
        self.path, self._held = path, ExitStack()
        self._inode: int | None = None
        self.keep()

    def keep(self) -> None:
        """Make it again, if it is gone."""
        if (found := stamp(self.path)) and found[0] == self._inode:
            return
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if (status := self.path.lstat()).st_uid != os.getuid():
            raise ConfigError(f"{self.path} was deleted, and another user has taken its name")
        self._held.close()
        self._held.enter_context(locked(self.path, shared=True))
        self._inode = status.st_ino


def in_memory(size_bytes: int) -> Path | None:
    """A place for files that are memory alone, if there is one with so much room.

    A mapped file on a disk is written back again and again, which makes counting several times
    slower.
    """
    with suppress(OSError), tempfile.TemporaryFile(dir=(place := Path("/dev/shm"))):
        return place if shutil.disk_usage(place).free >= size_bytes else None
    return None
