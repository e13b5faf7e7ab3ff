"""The local copy of a model directory that is in a bucket, where it has the same layout.

A bucket cannot rename, so order stands in for it: a version's manifest is written after its other
files and deleted before them, and the files that name versions are written last.
"""

import re
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from ..atomic import stamp
from ..errors import BundleError
from ..storage.bucket import Stored, locate, under
from ..storage.lease import leased
from .manifest import MANIFEST
from .rollout import ROLLOUT

PINNED = "PINNED-"
POINTERS = "COLUMNS", "PREVIOUS", "CURRENT", ROLLOUT
"""In the order that they are written, in which every state between is a sound one."""
VERSION_NAME = re.compile(r"\d{8}-\d{6}")
_MOST_OBJECTS, _ABANDONED_SECONDS = 100_000, 86_400


class BucketCopy:
    """It has the pointers, every manifest, and the other files of versions that were asked for."""

    def __init__(self, remote: str, folder: Path) -> None:
        self._bucket, key = locate(remote)
        self._remote, self._prefix, self.folder = remote, under(key), folder
        self._listed: dict[str, Stored] = {}
        self._held: dict[str, tuple[Stored, object]] = {}
        """For each file here, which object it is, and its `stamp` as it came."""
        self._turn = threading.RLock()

    def names(self) -> set[str]:
        """Of the files and folders at its top."""
        return {name.partition("/")[0] for name in self._listed}

    def pull(self, in_service: Callable[[Callable[[str], str]], Collection[str]] | None) -> None:
        """Catch up. `in_service` reads the new pointers, and names the only versions to hold whole.

        Those come before the pointers do, so that no follower of this folder sees half of one.
        """
        with self._turn:
            found = islice(self._bucket.list(self._prefix), _MOST_OBJECTS)
            self._listed = {key.removeprefix(self._prefix): each for key, each in found}
            if len(self._listed) == _MOST_OBJECTS:
                raise BundleError(
                    f"s3://{self._remote} has too many objects to be a model directory"
                )
            self.folder.mkdir(parents=True, exist_ok=True)
            whole = in_service(self._newest) if in_service else self.names()
            for version in whole if in_service else ():
                self.fetch(version)
            for name in self._in_order(filter(_is_light, self._listed)):
                self._fetch(name)
            for name in self._files():
                is_wanted = _is_light(name) or name.partition("/")[0] in whole
                if not (is_wanted and name in self._listed):
                    (self.folder / name).unlink(missing_ok=True)
            self._held = {name: self._held[name] for name in self._files() if name in self._held}
            for folder in self.folder.glob("[!.]*/"):
                if folder.name not in self.names():
                    shutil.rmtree(folder, ignore_errors=True)

    def fetch(self, version: str) -> None:
        with self._turn:
            for name in self._in_order(self._of(version)):
                self._fetch(name)

    def write(self, name: str, text: str) -> None:
        """At once, and without the lock."""
        self._bucket.write(self._prefix + name, text)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the bucket's lock, catch up, and then give it what has changed here."""
        with self._turn, leased(self._bucket, f"{self._prefix}.lock") as check_the_lease:
            self.pull(None)
            yield
            files = self._files()
            for name in self._in_order(each for each in files if not self._is_held(each)):
                if _is_light(name):
                    check_the_lease()
                self._bucket.upload(self.folder / name, self._prefix + name)
                # Its ETag is not known, but a version never changes, and the rest is small.
                self._held[name] = _OURS, stamp(self.folder / name)
                self._listed[name] = _OURS
            gone = [name for name in self._held if _is_light(name) and name not in files]
            for top in {name.partition("/")[0] for name in gone} | self._abandoned():
                for name in reversed(self._in_order(self._of(top) or [top])):
                    self._bucket.delete(self._prefix + name)

    def _abandoned(self) -> set[str]:
        """What is left of versions whose upload or deletion was cut off."""
        long_ago = time.time() - _ABANDONED_SECONDS
        return {
            top
            for top in filter(VERSION_NAME.fullmatch, self.names())
            if f"{top}/{MANIFEST}" not in self._listed
            and all(self._listed[name].modified < long_ago for name in self._of(top))
        }

    def _of(self, version: str) -> list[str]:
        return [name for name in self._listed if name.rpartition("/")[0] == version]

    def _files(self) -> list[str]:
        found = (*self.folder.glob("[!.]*"), *self.folder.glob("[!.]*/*"))
        return [str(each.relative_to(self.folder)) for each in found if each.is_file()]

    @staticmethod
    def _in_order(names: Iterator[str] | Collection[str]) -> list[str]:
        last = {name: 1 + at for at, name in enumerate(POINTERS)}
        return sorted(names, key=lambda name: (_is_light(name), last.get(name, 0), name))

    def _is_held(self, name: str) -> bool:
        stored, own = self._held.get(name, (None, None))
        is_current = stored == self._listed.get(name) or (stored is _OURS and "/" in name)
        return own is not None and own == stamp(self.folder / name) and is_current

    def _fetch(self, name: str) -> None:
        if not self._is_held(name):
            self._bucket.download(self._prefix + name, self.folder / name)
            self._held[name] = self._listed[name], stamp(self.folder / name)

    def _newest(self, pointer: str) -> str:
        if pointer not in self._listed:
            return ""
        is_held, key = self._is_held(pointer), self._prefix + pointer
        return as_text((self.folder / pointer).read_bytes() if is_held else self._bucket.read(key))


_OURS = Stored("", float("inf"))


def _is_light(name: str) -> bool:
    return name in POINTERS or name.startswith(PINNED) or name.partition("/")[2] == MANIFEST


def as_text(pointer: bytes) -> str:
    return pointer.decode("utf-8-sig", "replace").strip()
