"""A server's local copies of what is in buckets. Each has a `path`, and a `sync` to repeat."""

import logging
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .. import segments
from ..atomic import stamp
from ..catalog.settling import QUIET_SECONDS
from ..errors import BundleError
from ..model.bucket_copy import BucketCopy
from ..model.rollout import ROLLOUT, Trials
from ..storage.bucket import Stored, locate, under
from ..storage.downloads import download, matching
from .logs import log
from .settings import Settings

_UPLOAD_SECONDS, _EXPIRE_SECONDS, _MOST_WAITING_BYTES = 10, 3600, 1 << 30


class ModelCopy:
    def __init__(self, remote: str, path: Path, settings: Settings) -> None:
        self.path, self._copy, self._pinned = path, BucketCopy(remote, path), settings.version

    def sync(self) -> None:
        self._copy.pull(self._in_service)

    def _in_service(self, read: Callable[[str], str]) -> list[str]:
        if self._pinned:
            return [self._pinned]
        names = [read("CURRENT")]
        with suppress(BundleError):  # the workers report it
            names += Trials.parse(read(ROLLOUT)).by_role().values()
        return list(filter(None, names))


class TableCopy:
    """`path` is a link, which is swapped once a whole new table has come."""

    def __init__(self, remote: str, path: Path, settings: Settings) -> None:
        self.path, (self._bucket, self._key) = path, locate(remote)
        self._held: dict[str, Stored] = {}
        self._seen, self._since = self._held, 0.0

    def sync(self) -> None:
        if (found := matching(self._bucket, self._key)) != self._seen:
            self._seen, self._since = found, time.monotonic()
        # One object appears whole, but a folder's come one by one.
        is_whole = self._key in found or time.monotonic() - self._since >= QUIET_SECONDS
        if self.path.exists() and (found == self._held or not is_whole):
            return
        root, link = self.path.parent / f".{uuid.uuid4().hex}", self.path.parent / ".link"
        older = [each for each in root.parent.glob(".*") if each.name != link.name]
        try:
            table = download(self._bucket, self._key, found, root)
            link.unlink(missing_ok=True)
            link.symlink_to(table)
            link.replace(self.path)
            self._held = found
        finally:
            for each in older if self._held is found else [root]:
                shutil.rmtree(each, ignore_errors=True)


class LogUploads:
    """Workers write the request log to `path`. Its files are taken from there every few seconds."""

    def __init__(self, remote: str, path: Path, settings: Settings) -> None:
        self._bucket, key = locate(remote)
        self.path, self._prefix, self._retention = path, under(key), settings.retention_s
        self._taken = path.parent / ".taken"
        self._took, self._expired = time.monotonic(), -float("inf")

    def sync(self) -> None:
        """What it takes is uploaded the next time, when no worker has it open any more."""
        self._taken.mkdir(parents=True, exist_ok=True)
        self.path.mkdir(exist_ok=True)
        try:
            self._upload()
        finally:
            if time.monotonic() - self._took >= _UPLOAD_SECONDS:
                self._take()
        if time.monotonic() - self._expired >= min(_EXPIRE_SECONDS, self._retention):
            self._expire()

    def finish(self) -> None:
        """For when the workers have stopped."""
        self._take()
        self._upload()

    def _take(self) -> None:
        self._took = time.monotonic()
        for file in self.path.glob("*.jsonl"):  # replicas' process ids are often the same
            ending = f"{uuid.uuid4().hex[:12]}-{segments.segment_name(time.time())}"
            file.rename(self._taken / f"{file.name.rpartition('-')[0]}-{ending}")
        size = 0
        for file in reversed(self._waiting()):
            if (size := size + file.stat().st_size) > _MOST_WAITING_BYTES:
                log(
                    "a request log file is dropped, as too many wait", logging.ERROR, file=file.name
                )
                file.unlink()

    def _waiting(self) -> list[Path]:
        return sorted(self._taken.iterdir(), key=lambda file: segments.began(file.name) or 0)

    def _upload(self) -> None:
        for file in self._waiting():
            before = stamp(file)
            self._bucket.upload(file, self._prefix + file.name)
            if stamp(file) == before:
                file.unlink(missing_ok=True)

    def _expire(self) -> None:
        """As `segments.delete_older`. Its first run also shows that the bucket is there."""
        self._expired = time.monotonic()
        for key, stored in self._bucket.list(self._prefix):
            is_ours = segments.began(key) is not None and "/" not in key[len(self._prefix) :]
            if is_ours and stored.modified < time.time() - self._retention:
                self._bucket.delete(key)
