"""The folders that one server's workers share. Those that a killed server left go with the next."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..atomic import locked

_PREFIX = "crossrank-server-"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """It is locked for as long as its server lives, from before it has its name."""
    draft = Path(tempfile.mkdtemp(prefix="crossrank-", dir=parent))
    folder = draft.with_name(draft.name.replace("crossrank-", _PREFIX, 1))
    for other in folder.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), locked(other, wait=False):
            shutil.rmtree(other)
    try:
        with locked(draft):
            yield draft.rename(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def in_memory(size_bytes: int) -> Path | None:
    """A place for files that are memory alone, if there is one with so much room.

    A mapped file on a disk is written back again and again, which makes counting several times
    slower.
    """
    with suppress(OSError), tempfile.TemporaryFile(dir=(place := Path("/dev/shm"))):
        return place if shutil.disk_usage(place).free >= size_bytes else None
    return None
