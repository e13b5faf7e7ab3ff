"""The counts that one machine's workers share, kept up with a store.

They are one mapped file, whose header says how far into the store it has got. Whichever worker
holds its lock adds the events that follow, and all see them at once. A larger table, or a
snapshot, is renamed over the file, and each worker maps that when it next looks.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ..atomic import locked
from ..errors import RequestError
from ..model.version import ModelVersion
from ..native.kernel import Doubles, Ints
from ..segments import ROTATION_SECONDS
from .counter import Counter, Events
from .counts import Counts, mapped
from .decay import HELD_UNTIL, WHOLE_UNTIL
from .events import EventReader, zone_margin
from .store import Post, Store

# `Counts.cursor`: the position in the store; whether its snapshot has been looked for; and when
# one was last saved, with the number of events since.
_POSITION, _IS_RESTORED, _SAVED_AT, _UNSAVED = slice(2), 2, 3, 4
_SNAPSHOT_SECONDS, _SNAPSHOT_EVENTS = 600, 10_000_000
_ZEROS = bytes(1 << 20)


class SharedCounts:
    def __init__(self, version: ModelVersion, shared: Path, limit_bytes: int) -> None:
        signature, is_joined = version.manifest.signature, version.manifest.is_joined
        self.counter = Counter.of_version(signature, version.folder, version.is_mapped)
        self._of_version, self._is_joined = self.counter.counts, is_joined
        self._margin, self._limit = zone_margin(signature.clock), limit_bytes
        self.name = f"counts-{self.counter.name}"
        self._folder = shared / self.name
        self._file, self._draft = self._folder / "counts", self._folder / "draft"
        self._inode: int | None = None
        self._is_settled, self._threads = False, threading.Lock()
        self.unreadable = 0
        """How many of the store's lines it has had to pass over."""
        with self._locked():
            if self._inode is None:
                self._begin_from_the_version(is_restored=False)

    @contextmanager
    def _locked(self, wait: bool = True) -> Iterator[None]:
        """Raises BlockingIOError unless `wait`."""
        if not self._threads.acquire(wait):
            raise BlockingIOError
        try:
            self._folder.mkdir(exist_ok=True)
            self.remap()  # now too, so that a worker that does not get the lock is not left behind
            with locked(self._folder, wait):
                self.remap()
                yield
        finally:
            self._threads.release()

    def remap(self) -> None:
        """Take up a file that has replaced its own."""
        with suppress(FileNotFoundError):  # see `retire`
            if (inode := self._file.stat().st_ino) != self._inode:
                self.counter.counts, self._inode = Counts.open(self._file, shared=True), inode

    def retire(self) -> None:
        """Its memory is freed once the last worker has moved on to counts of another meaning."""
        self._file.unlink(missing_ok=True)

    def _allocate(self, words: int) -> Doubles:
        """Written out, as a write to a hole in a mapped file kills the process on a full disk."""
        self._draft.unlink(missing_ok=True)
        with self._draft.open("wb") as file:
            for start in range(0, 8 * words, len(_ZEROS)):
                file.write(_ZEROS[: 8 * words - start])
        return mapped(self._draft, shared=True)

    @contextmanager
    def _drafting(self) -> Iterator[None]:
        """The draft, if one is written within this, becomes the counts."""
        try:
            self._draft.unlink(missing_ok=True)
            yield
            with suppress(FileNotFoundError):
                self._draft.replace(self._file)
            self.remap()
        finally:
            self._draft.unlink(missing_ok=True)

    def _begin_from_the_version(self, is_restored: bool) -> None:
        own = self._of_version
        with self._drafting():
            if (counts := own.with_room(0, 0, self._limit, self._allocate)) is own:
                own.save(self._draft)
                counts = Counts.open(self._draft, shared=True)
            # No event that came before the log's end is dated after it.
            end = min(own.feed[HELD_UNTIL] if self.counter.parts.size else np.inf, time.time())
            counts.cursor[:] = 0
            counts.cursor[0] = max(1000 * (end - self._margin - ROTATION_SECONDS), 0) // 1
            counts.cursor[_IS_RESTORED] = is_restored

    def _settle(self, store: Store) -> None:
        """Choose between the store's snapshot, or the counts in use, and the version's own."""
        if not self.counter.counts.cursor[_IS_RESTORED]:
            with suppress(ValueError), self._drafting():  # a damaged one is as none
                with self._draft.open("wb") as file:
                    is_found = store.load(self.name, file)
                if not is_found:
                    raise ValueError
                Counts.open(self._draft)
            self.counter.counts.cursor[_IS_RESTORED] = True
            self._make_room(0)
        # The version's are taken only where its log covers a time that the feed missed.
        ahead = self._of_version.feed[HELD_UNTIL] - self.counter.counting.stale_after
        if ahead > self.counter.counts.feed[WHOLE_UNTIL] and not self._is_joined:
            self._begin_from_the_version(is_restored=True)
        self._is_settled = True

    def _make_room(self, rows: int) -> None:
        """Where there is no room for a larger file, keys make way as they do at the limit."""
        counts, keys = self.counter.counts, rows * len(self.counter.counting.keys)
        if counts.shapes_for(keys, rows, self._limit) != counts.shapes:
            with suppress(OSError), self._drafting():
                counts.with_room(keys, rows, self._limit, self._allocate)

    def _add(self, events: Events) -> tuple[Ints, Ints]:
        self._make_room(len(events.ids))
        self.counter.counts.cursor[_UNSAVED] += len(events.ids)
        return self.counter.add(events)

    def _follow(
        self, store: Store, reader: EventReader, own: Sequence[bytes], add_own: Callable[[], None]
    ) -> None:
        if not self._is_settled:
            self._settle(store)
        first, second = map(int, self.counter.counts.cursor[_POSITION])
        waiting = set(own)
        for lines, position in store.read((first, second)):
            others = [line for line in lines if line not in waiting] if waiting else lines
            self._add_stored(reader, others)
            if len(others) < len(lines):
                add_own()
            self.counter.counts.cursor[_POSITION] = position

    def _add_stored(self, reader: EventReader, lines: Sequence[bytes]) -> None:
        try:
            if lines:
                self._add(reader.read(list(map(Post.of_line, lines)), stored=True).events)
        except ValueError, RequestError:
            if len(lines) == 1:
                self.unreadable += 1
                return
            for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
                self._add_stored(reader, half)

    def follow(self, store: Store, reader: EventReader, wait: bool = True) -> None:
        """Add what the store has gained. Unless `wait`, leave that to a worker that is at it."""
        with suppress(BlockingIOError), self._locked(wait):
            self._follow(store, reader, (), lambda: None)

    def accept(
        self, store: Store, reader: EventReader, lines: Sequence[bytes], events: Events
    ) -> tuple[Ints, Ints]:
        """Store `lines`, and add their `events` as `Counter.add` does."""
        added: list[tuple[Ints, Ints]] = []

        def add_once() -> None:
            if not added:
                added.append(self._add(events))

        with self._locked():
            store.append(lines)
            self._follow(store, reader, lines, add_once)
            add_once()  # if the store's clock has gone back, they lie before the position
        return added[0]

    def snapshot(self, store: Store, reader: EventReader, retention: float) -> None:
        """Save one if it is due. Events wait while the counts are copied, but not for the store."""
        turn = self._folder.with_suffix(".saving")
        with suppress(BlockingIOError), locked(turn, wait=False):
            with self._locked():
                now = time.time()
                self._follow(store, reader, (), lambda: None)
                saved_at, unsaved = self.counter.counts.cursor[[_SAVED_AT, _UNSAVED]]
                is_old = unsaved and now - saved_at > min(_SNAPSHOT_SECONDS, retention / 2)
                if saved_at and not is_old and unsaved < _SNAPSHOT_EVENTS:
                    return
                copy = Counts(self.counter.counts.words.copy())
            copy.cursor[[_SAVED_AT, _UNSAVED]] = now, 0
            store.save(self.name, copy.words.data)
            with self._locked():
                self.counter.counts.cursor[_SAVED_AT] = now
                self.counter.counts.cursor[_UNSAVED] -= min(
                    unsaved, self.counter.counts.cursor[_UNSAVED]
                )

    def needed_from(self) -> float:
        """The last snapshot holds every event from before this time."""
        return float(self.counter.counts.cursor[_SAVED_AT])
