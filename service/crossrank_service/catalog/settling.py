"""Whether a side table's file is whole. A CSV file that is half written looks like a short one."""

import fcntl
import os
import re
import signal
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from ..atomic import stamp

QUIET_SECONDS, _FIRST_WAIT_SECONDS = 3, 30


class Settling:
    """A file has settled once no process has it open for writing, and it was either renamed into
    place or has not changed for `QUIET_SECONDS`. So has a folder, once all its files have."""

    def __init__(self, path: Path) -> None:
        self._path, self._inode = path, (stamp(path) or (None,))[0]
        self._seen, written = self.state(), self._written()
        self._since = time.monotonic() - max(time.time() - written / 1e9, 0)
        self._settled: Hashable = None

    def _files(self) -> list[Path]:
        return sorted(self._path.rglob("*")) if self._path.is_dir() else [self._path]

    def _written(self) -> int:
        return max((found[2] for each in self._files() if (found := stamp(each))), default=0)

    def state(self) -> Hashable:
        """Differs once anything has been written."""
        return tuple(map(stamp, self._files()))

    def settled(self) -> Hashable | None:
        """The `state`, if it is of a whole table. Ask several times a second."""
        if (state := self.state()) != self._seen:
            self._seen, self._since = state, time.monotonic()
        if state != self._settled:
            own, parent = stamp(self._path), stamp(self._path.parent)
            is_renamed = own and parent and own[0] != self._inode and parent[2] >= self._written()
            is_quiet = time.monotonic() - self._since >= QUIET_SECONDS
            if not (is_renamed or is_quiet) or any(map(_is_open_for_writing, self._files())):
                return None
            self._settled, self._inode = state, own and own[0]
        return state

    def await_the_writer(self) -> None:
        """For a server's start, which has no older table to serve, and must not be slow."""
        while any(map(_is_open_for_writing, self._files())):
            time.sleep(0.1)
            if not self.settled() and time.monotonic() - self._since > _FIRST_WAIT_SECONDS:
                break
        self._settled = self.state()


def _is_open_for_writing(file: Path) -> bool:
    """Linux refuses the owner a read lease on such a file. Elsewhere it cannot be told."""
    with suppress(OSError, AttributeError), file.open("rb") as opened:
        fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # for a broken lease; SIGIO would kill
        try:
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return not _is_remote(os.fstat(opened.fileno()).st_dev)
    return False


def _is_remote(device: int) -> bool:
    """Those file systems refuse most leases."""
    mount = rb"^\d+ \d+ %d:%d .* - (nfs|cifs|smb)" % (os.major(device), os.minor(device))
    return bool(re.search(mount, Path("/proc/self/mountinfo").read_bytes(), re.MULTILINE))
