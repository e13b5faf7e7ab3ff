"""Changing files so that a crash, or another process, never sees half of a change."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_text(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, wait: bool = True, shared: bool = False) -> Iterator[None]:
    """Hold a lock, which dies with its process. Raises BlockingIOError unless `wait`.

    A folder's holds on one machine. Any other path is a file, made if need be, whose lock holds
    between machines on NFS too. Its holder may delete it.
    """
    how = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        is_folder = path.is_dir()
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if not is_folder:
                with suppress(OSError):  # for all who may write to its folder, whatever the umask
                    os.fchmod(descriptor, 0o644 | path.parent.stat().st_mode & 0o022)
            fcntl.flock(descriptor, how)
            if is_folder or os.fstat(descriptor).st_ino == (stamp(path) or (None,))[0]:
                yield
                return
        finally:
            os.close(descriptor)


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Differs once a file has been replaced or changed, or a folder's list of names has."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
