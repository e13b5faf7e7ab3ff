"""A worker's feedback thread: it stores and counts the bodies that come, and follows the store.

The event loop only hands it bodies, so no disk, network or large body is ever on `/rank`'s way.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from ..errors import CrossrankError, NotReadyError, OverloadedError, RequestError, StoreError
from ..feedback.counter import outcomes_by_tag
from ..feedback.decay import LATEST
from ..feedback.events import OTHER_VERSION, Feedback
from ..feedback.logged import Logged
from ..feedback.shared import SharedCounts
from ..feedback.store import Post, open_store
from ..model.version import ModelVersion
from ..native.kernel import Ints
from .logs import log
from .metrics import Metrics
from .servable import Servable
from .settings import Settings

_POLL_SECONDS, _TIDY_SECONDS = 0.04, 5
_MOST_WAITING_BYTES, _BATCH_BYTES = 64 << 20, 1 << 20

Done = Callable[[CrossrankError | None], None]
"""Called once, on the feedback thread."""


class _Following(NamedTuple):
    servable: Servable
    counts: SharedCounts


def _leaders(members: list[_Following]) -> list[_Following]:
    """Of versions whose counts mean the same, only the first adds to them, and so no trial changes
    what the live version reads."""
    first: dict[str, _Following] = {}
    for each in members:
        first.setdefault(each.counts.name, each)
    return list(first.values())


class Feed:
    def __init__(self, settings: Settings, shared: Path, metrics: Metrics) -> None:
        assert settings.feedback
        self._store = open_store(settings.feedback.get_secret_value(), settings.retention_s)
        self._shared, self._metrics, self._retention = shared, metrics, settings.retention_s
        self._limit = settings.counts_memory_mb << 20
        self._following: list[_Following] = []
        self._is_split = False
        self._queue: SimpleQueue[tuple[Post, Done] | None] = SimpleQueue()
        self._offered = self._taken = 0
        """Bytes, each written by one thread."""
        self._failures: dict[str, str] = {}
        self._thread = threading.Thread(target=self._run, name="feedback", daemon=True)
        self._thread.start()
        threading.Thread(target=self._maintain, name="snapshots", daemon=True).start()

    def counts_for(self, version: ModelVersion) -> SharedCounts:
        try:
            return SharedCounts(version, self._shared, self._limit)
        except OSError as error:
            raise StoreError(f"cannot keep counts in {self._shared}: {error.strerror}") from None

    def catch_up(self, servable: Servable, counts: SharedCounts, is_live: bool) -> None:
        """Bring `counts` up to date, if the store answers."""
        following = _Following(servable, counts)
        self._attempt("describing a version", partial(self._describe, servable.version))
        if is_live or all(each.counts.name != counts.name for each in self._following):
            self._attempt("reading", lambda: self._follow(following, wait=True))
            self._attempt("a snapshot", lambda: self._snapshot(following))

    def switch(self, members: Sequence[tuple[Servable, SharedCounts]], is_split: bool) -> None:
        """Feed these from now on. The first is the live one, by which events are checked.

        While traffic `is_split`, an event that names no version may be of either.
        """
        self._is_split = is_split
        before, self._following = self._following, [_Following(*each) for each in members]
        for each in before:
            if all(counts.name != each.counts.name for _, counts in members):
                each.counts.retire()

    def submit(self, body: bytes, done: Done) -> None:
        if not self._following:
            raise NotReadyError("no model is ready")
        if self._offered - self._taken > _MOST_WAITING_BYTES:
            raise OverloadedError("too many events are waiting; try again")
        self._offered += len(body)
        self._queue.put((Post(round(time.time(), 3), body), done))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(timeout=5)
        with suppress(StoreError):
            self._store.flush()

    def _run(self) -> None:
        while (batch := self._next_batch()) is not None:
            if following := self._following:
                self._take_turn(following, batch)
            del following

    def _next_batch(self) -> list[tuple[Post, Done]] | None:
        """Whatever came during the last turn is stored by one write. None says to stop."""
        batch: list[tuple[Post, Done]] = []
        size = 0
        with suppress(Empty):
            while size < _BATCH_BYTES:
                if (each := self._queue.get(not batch, _POLL_SECONDS)) is None:
                    return None
                batch.append(each)
                size += len(each[0].body)
        self._taken += size
        return batch

    def _take_turn(self, members: list[_Following], batch: Sequence[tuple[Post, Done]]) -> None:
        live, *others = leaders = _leaders(members)
        if batch:
            self._accept(live, batch)
        else:
            self._attempt("reading", partial(self._follow, live, wait=False))
        for each in others:
            self._attempt("reading for a trial", partial(self._follow, each, wait=False))
        for each in members:
            if each not in leaders:
                self._attempt("sharing counts", each.counts.remap)
        counts = live.counts.counter.counts
        self._metrics.set_counts(
            counts.feed[LATEST],
            counts.keys.used[0],
            counts.words.nbytes,
            counts.most_keys(self._limit),
        )

    def _maintain(self) -> None:
        """On a thread of its own, as a disk or a snapshot may take seconds."""
        for second in count(1):
            time.sleep(1)
            self._attempt("flushing", self._store.flush)
            if (following := self._following) and not second % _TIDY_SECONDS:
                self._attempt("a snapshot", partial(self._tidy, following))
            del following

    def _attempt(self, what: str, action: Callable[[], None]) -> CrossrankError | None:
        """Whatever fails is tried again later. It is logged when it starts to, and when it ends."""
        try:
            action()
        except Exception as error:
            cause = str(error) if isinstance(error, StoreError | OSError) else repr(error)
            if self._failures.get(what) != cause:
                log(f"feedback: {what} failed", logging.ERROR, cause=cause)
            self._failures[what] = cause
            return StoreError("the events cannot be stored now; send them again")
        if self._failures.pop(what, None):
            log(f"feedback: {what} works again")
        return None

    def _follow(self, following: _Following, wait: bool) -> None:
        following.counts.follow(self._store, following.servable.events, wait)
        self._metrics.count("feedback_events", "unreadable", following.counts.unreadable)
        following.counts.unreadable = 0

    def _describe(self, version: ModelVersion) -> None:
        """For `join`. It is looked for again and again, as the store may have lost it."""
        if not self._store.load(name := Logged.file_name(version.name), BytesIO()):
            self._store.save(
                name, memoryview(Logged.of(version.manifest).model_dump_json().encode())
            )

    def _snapshot(self, following: _Following) -> None:
        following.counts.snapshot(self._store, following.servable.events, self._retention)

    def _tidy(self, members: list[_Following]) -> None:
        try:
            for each in members:
                self._describe(each.servable.version)
            for each in _leaders(members):
                self._snapshot(each)
        finally:  # a store that is too full for those needs this all the more
            needed = (each.counts.needed_from() for each in members)
            self._store.delete_older(min(time.time() - self._retention, *needed))

    def _accept(self, following: _Following, batch: Sequence[tuple[Post, Done]]) -> None:
        posts, reader = [post for post, _ in batch], following.servable.events
        unnamed = OTHER_VERSION if self._is_split else following.servable.version.name
        failure: CrossrankError | None
        try:
            feedback = reader.read(posts, unnamed=unnamed)
        except Exception as error:
            if len(batch) > 1:
                for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                    self._accept(following, half)
                return
            failure = error if isinstance(error, RequestError) else CrossrankError("internal error")
            if failure is not error:
                logging.getLogger("crossrank").exception("reading events failed")
        else:
            failure = self._attempt("storing", lambda: self._add(following, posts, feedback))
        for _, done in batch:
            done(failure)

    def _add(self, following: _Following, posts: Sequence[Post], feedback: Feedback) -> None:
        servable, lines = following.servable, [post.line() for post in posts]
        is_new, outcomes = following.counts.accept(
            self._store, servable.events, lines, feedback.events
        )
        self._metrics.count("feedback_events", "counted", counted := int(is_new.sum()))
        self._metrics.count("feedback_events", "repeated", len(is_new) - counted)
        if outcomes.any():
            self._calibrate(servable, feedback, feedback.events.tags * is_new, outcomes)

    def _calibrate(
        self, servable: Servable, feedback: Feedback, tags: Ints, outcomes: Ints
    ) -> None:
        """Only the worker that took an event counts it, so that replicas' metrics add up."""
        labels = servable.signature.labels
        observed = [outcomes_by_tag(outcomes, 1 + at) for at in range(len(labels))]
        for tag in set(np.concatenate([np.unique(tags), *observed]).tolist()) - {0}:
            version = servable.events.versions.get(tag >> 1, OTHER_VERSION)
            totals = self._metrics.calibration(version, labels)
            for at in range(len(labels) if tag & 1 else 1):
                totals[0, at] += feedback.predicted[tags == tag, at].sum()
                totals[1, at] += np.count_nonzero(observed[at] == tag)
