"""A store's events, indexed by the request and the candidate that they name."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..features.counted import SHOWN
from ..inputs.request_types import MAX_REQUEST_ID
from ..native.kernel import Doubles, Ints
from ..segments import ROTATION_SECONDS
from .store import Post, Store


class _Event(msgspec.Struct, gc=False):
    request_id: str | int
    event: str
    candidates: list[Any] | dict[str, list[Any]]
    context: dict[str, Any] | None = None


class Found(NamedTuple):
    positions: Ints
    """[rows]: where each was shown, from 0; or -1."""
    labelled_at: Doubles
    """[rows, labels]: when each label's event came; or 0."""
    given: dict[int, dict[str, Any]]
    """By row, the values that its impression gave."""


def id_text(sent: Any) -> str | None:
    """The same for 7, 7.0 and "7"."""
    return None if sent is None else str(sent).strip().removesuffix(".0")


def _key(request: str, name: Any) -> int:
    """A candidate is named by its id, or else by a tuple of its index."""
    return hash((request, name if type(name) is tuple else id_text(name)))


class Outcomes:
    def __init__(
        self,
        store: Store,
        since: float,
        labels: Sequence[str],
        items: Sequence[str],
        wanted: Sequence[str],
    ) -> None:
        """A candidate's id may have one of the names in `items`. Those `wanted` are `given`."""
        kinds = {name: 1 + at for at, name in enumerate(labels)} | {SHOWN: 0}
        names, self._given = ["id", *items], dict[int, dict[str, Any]]()
        keys, of_events, sizes, times = array("q"), array("q"), array("q"), array("d")
        for received, event in _events(store, since):
            if event.event in kinds:
                request = str(event.request_id)[:MAX_REQUEST_ID]
                own = self._keys_of(request, event, names, wanted if event.event == SHOWN else ())
                keys.extend(own)
                of_events.extend((hash(request), kinds[event.event]))
                sizes.append(len(own))
                times.append(received)
        self._keys, place = np.unique(np.array(keys, np.int64), return_inverse=True)
        requests, kind = np.array(of_events, np.int64).reshape(-1, 2).repeat(sizes, axis=0).T
        # Of an event that was sent again, the first stands.
        self._at = np.full((len(self._keys) + 1, 1 + len(labels)), np.inf)
        np.minimum.at(self._at, (place, kind), np.array(times).repeat(sizes))
        self._at[np.isinf(self._at)] = 0
        self._positions = _positions(place[kind == 0], requests[kind == 0], len(self._at))
        self._is_claimed = np.zeros(len(self._at), np.bool_)
        self._is_shown = np.zeros(len(self._at), np.bool_)

    def _keys_of(
        self, request: str, event: _Event, names: Sequence[str], wanted: Sequence[str]
    ) -> list[int]:
        candidates, keys = event.candidates, []
        if isinstance(candidates, dict):
            rows = zip(*candidates.values(), strict=False)
            candidates = [dict(zip(candidates, row, strict=True)) for row in rows]
        shared = {name: value for name, value in (event.context or {}).items() if name in wanted}
        for candidate in candidates:
            name, given = candidate, shared
            if type(candidate) is dict:
                ids = (candidate[each] for each in names if candidate.get(each) is not None)
                name = next(ids, (str(candidate.get("index")),))
                given = shared | {each: candidate[each] for each in wanted if each in candidate}
            keys.append(_key(request, name))
            if given:
                self._given.setdefault(keys[-1], given)
        return keys

    def claim(self, heads: Sequence[Any]) -> Found:
        """The events of these lines of a request log. Each goes to the first line that has it."""
        keys = np.array(
            [
                _key(head.request, name)
                for head in heads
                for name in (head.served_id, head.item, (str(head.served_index),))
            ],
            np.int64,
        ).reshape(-1, 3)
        none = len(self._keys)
        places = np.searchsorted(self._keys, keys)
        is_there = self._keys.take(places, mode="clip") == keys if none else False
        places = np.where(is_there & ~self._is_claimed[places], places, none)
        _, first, inverse = np.unique(places, return_index=True, return_inverse=True)
        places[first[inverse].reshape(-1, 3) // 3 != np.arange(len(places))[:, None]] = none
        self._is_claimed[places] = True
        positions = self._positions[places].max(axis=1)
        self._is_shown[places[positions >= 0]] = True
        given = {
            row: self._given[key]
            for row, own in enumerate(keys.tolist() if self._given else ())
            for key in own
            if key in self._given
        }
        return Found(positions, self._at[places, 1:].max(axis=1), given)

    def report(self) -> dict[str, int]:
        """In events of one candidate each."""
        events = (self._at > 0).sum(axis=1)
        return {
            "events_matching_no_request": int(events[~self._is_claimed].sum()),
            "events_without_an_impression": int(events[self._is_claimed & ~self._is_shown].sum()),
        }


def _events(store: Store, since: float) -> Iterator[tuple[float, _Event]]:
    decode = msgspec.json.Decoder(list[_Event] | _Event).decode
    for lines, _ in store.read((int(1000 * max(since - ROTATION_SECONDS, 0)), 0)):
        for line in lines:
            with suppress(ValueError):  # a crash cut it short, and it got no 200
                post = Post.of_line(line)
                events = decode(post.body) if post.received >= since else []
                for event in events if isinstance(events, list) else [events]:
                    yield post.received, event


def _positions(places: Ints, requests: Ints, size: int) -> Ints:
    """Number each request's impressions as they came, so that a second page follows the first."""
    first = np.sort(np.unique(places, return_index=True)[1])
    order = first[np.argsort(requests[first], kind="stable")]
    positions, owners = np.full(size, -1), requests[order]
    positions[places[order]] = np.arange(len(order)) - np.searchsorted(owners, owners)
    return positions
