"""Bodies of events to rows that can be counted; or an error that names the place.

Many small events are read at once, column by column, so that each costs little Python.
"""

import zlib
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from ..apart import apart
from ..errors import RequestError
from ..features.counted import SHOWN
from ..features.feature import Feature
from ..features.formats import iso
from ..features.keys import ABSENT, MISSING, key_numbers
from ..features.times import HOUR
from ..features.values import UnreadableError
from ..inputs.packed import KeyMaker, moved
from ..inputs.request_types import MAX_REQUEST_ID, RequestTypes, as_id
from ..inputs.requests import NO_LIMIT, check_size, count_first, explain_json_error, refusal
from ..inputs.resolution import Given, Resolver
from ..inputs.side_table import NO_SIDE_TABLES, SideTables
from ..inputs.signature import Signature
from ..native.kernel import Doubles, Ints
from .counter import Events
from .keys import candidate_ids, hashes_of, key_parts
from .store import Post

OTHER_VERSION = "other"
_CLOCK_ERROR = HOUR
"""How far ahead of its arrival an event may be dated. It then counts as of its arrival."""
_RESOLVED_CELLS, _HEAVY_BYTES = 1 << 16, 1 << 18
_MOST_ROWS, _ALL_ROWS = 100_000, "the candidates of all events"


def zone_margin(clock: Feature | None) -> int:
    """How far a time may be from the real one, as that of a log with no zone is read as UTC."""
    return 14 * HOUR if clock and not clock.timezone else 0


class Feedback(NamedTuple):
    events: Events
    predicted: Doubles
    """[rows, labels], where `events.tags` has a tag."""


class EventReader:
    def __init__(
        self,
        signature: Signature,
        side_tables: SideTables = NO_SIDE_TABLES,
        unused: Iterable[str] = (),
        max_candidates: int = NO_LIMIT,
        versions: Sequence[str] = (),
        in_a_server: bool = False,
    ) -> None:
        """`versions` are those that events may name."""
        self._signature, self._max_candidates = signature, max_candidates
        self._in_a_server, self._most_rows = in_a_server, max(_MOST_ROWS, max_candidates)
        self._types = types = RequestTypes(signature, unused, of_events=True)
        self.event = types.event()
        self._decode = msgspec.json.Decoder(list[self.event] | self.event).decode  # type: ignore[name-defined]
        self._kinds = {name: 1 + at for at, name in enumerate(signature.labels)} | {SHOWN: 0}
        self._maker = KeyMaker([*signature.fields, as_id("request_id")], finite=True)
        self._places = signature.places() | {"id": signature.id_place}
        keys = signature.counting.keys if signature.counting else ()
        self._parts = key_parts(signature.features, keys)
        fixed = dict.fromkeys(signature.counted.values(), MISSING)
        self._resolver = Resolver(signature, fixed, side_tables, as_logged=True, leaves_out=False)
        self._suppliers = {
            name: key
            for table, key in zip(side_tables, (signature.item, signature.user), strict=True)
            for name in (table.supplies if table else ())
        }
        self._tags = {name: zlib.crc32(name.encode()) | 2 for name in (*versions, OTHER_VERSION)}
        self.versions = {tag >> 1: name for name, tag in self._tags.items()}
        """By tag, without its last bit, which says whether every label was predicted."""

    def read(
        self, posts: Sequence[Post], stored: bool = False, unnamed: str = OTHER_VERSION
    ) -> Feedback:
        """What is `stored` was accepted once, perhaps for another version, so it may lack a key.

        `unnamed` is the version of events that name none.
        """
        if self._in_a_server and any(len(post.body) > _HEAVY_BYTES for post in posts):
            return apart(lambda: self._read(posts, stored, unnamed))
        return self._read(posts, stored, unnamed)

    def _read(self, posts: Sequence[Post], stored: bool, unnamed: str) -> Feedback:
        decoded = [self._events(post.body, stored) for post in posts]
        events = list(chain.from_iterable(decoded))
        received = np.repeat([post.received for post in posts], list(map(len, decoded)))
        return _Reading(self, events, received, stored).feedback(unnamed)

    def _events(self, body: bytes, stored: bool) -> list[Any]:
        fields, most = len(self._types.attributes), NO_LIMIT if stored else self._most_rows
        try:
            check_size(count_first(body, fields, most), most, _ALL_ROWS)
            events = self._decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            known = [*self._types.attributes, *self.event.__struct_fields__]
            raise refusal(explain_json_error(body, error), known) from None
        events = events if isinstance(events, list) else [events]
        rows = 0
        for event in events:
            if event.event not in self._kinds and not stored:
                names = " or ".join(map(repr, sorted(self._kinds, key=self._kinds.__getitem__)))
                raise RequestError(f"event: expected {names}, not {event.event[:200]!r}")
            in_columns = type(event.candidates) is not list
            size = self._types.size_of(event.candidates) if in_columns else len(event.candidates)
            rows += size
            if not stored and (size > self._max_candidates or rows > most):
                check_size(size, self._max_candidates)
                check_size(rows, most, _ALL_ROWS)
            if in_columns:
                event.candidates = self._types.as_objects(event.candidates)
        return [event for event in events if event.event in self._kinds]


class _Reading:
    """Some events, whose candidates are the rows."""

    def __init__(
        self, reader: EventReader, events: list[Any], received: Doubles, stored: bool
    ) -> None:
        self._reader, self._events, self._received, self._stored = reader, events, received, stored
        lists = [event.candidates for event in events]
        self._sizes = np.array(list(map(len, lists)), np.int64)
        self._event_of = np.arange(len(events)).repeat(self._sizes)
        self._ordinals = np.arange(len(self._event_of)) - (
            self._sizes.cumsum() - self._sizes
        ).repeat(self._sizes)
        self._candidates = list(chain.from_iterable(lists))
        make, kinds = reader._types.candidate, set(map(type, self._candidates))
        self._are_bare = make not in kinds
        if not self._are_bare and len(kinds) > 1:
            self._candidates = [c if type(c) is make else make(c) for c in self._candidates]
        self._tokens = [np.zeros(0, np.int64)]

    def feedback(self, unnamed: str) -> Feedback:
        reader, signature = self._reader, self._reader._signature
        names = {"id", signature.item, *signature.key_names}
        names |= {reader._suppliers.get(name) for name in signature.key_names}
        names |= {signature.clock.name} if signature.clock else set()
        given = {name: self._given(name) for name in reader._places if name in names}
        ids = given["id"]
        if signature.item:
            ids = given[signature.item] = np.where(
                given[signature.item], given[signature.item], ids
            )
        if not self._stored:
            self._check_keys(given)
        times = self._times(given)
        kinds = np.array([reader._kinds[each.event] for each in self._events], np.int64)
        kinds, hashes = kinds[self._event_of], self._hashes(given)
        if not (
            ids > MISSING
        ).all():  # a result has its index, and any other its place in the event
            indices = zip(self._of_candidates("index"), self._ordinals.tolist(), strict=True)
            places = [at if type(at) is int and 0 <= at < NO_LIMIT else own for at, own in indices]
            ids = np.where(ids > MISSING, ids, ~np.array(places, np.int64))
        tags, predicted = self._predictions(kinds, unnamed)
        ids = candidate_ids(self._requests()[self._event_of], hashes, ids)
        return Feedback(Events(times, kinds, hashes, ids, tags), predicted)

    def _place(self, event: int, rest: str) -> str:
        return f"[{event}].{rest}" if len(self._events) > 1 else rest

    def _of_row(self, row: int, name: str) -> str:
        return self._place(self._event_of[row], f"candidates[{self._ordinals[row]}].{name}")

    def _of_candidates(self, name: str) -> list[Any]:
        if self._are_bare:
            return self._candidates if name == "id" else [UNSET] * len(self._candidates)
        return list(map(attrgetter(self._reader._types.attributes[name]), self._candidates))

    def _keys(self, column: int, values: list[Any]) -> Ints:
        """`ABSENT` for each that is UNSET. Raises `UnreadableError`."""
        keys = np.zeros(len(values), np.int64)
        if (unset := values.count(UNSET)) == len(values):
            return keys
        rows: Any = slice(None)
        if unset:
            rows = [row for row, value in enumerate(values) if value is not UNSET]
            values = [values[row] for row in rows]
        try:
            own, tokens = self._reader._maker.keys(column, values)
        except UnreadableError as error:
            error.row = rows[error.row] if unset else error.row
            raise
        keys[rows] = moved(own, sum(map(len, self._tokens))) if len(tokens) else own
        self._tokens.append(tokens)
        return keys

    def _given(self, name: str) -> Ints:
        """Each row's key for a field, from the candidate or else from the context."""
        column, attribute = self._reader._places[name], self._reader._types.attributes[name]
        try:
            own = self._keys(column, self._of_candidates(name))
        except UnreadableError as error:
            raise RequestError(f"{self._of_row(error.row, name)}: {error}") from None
        try:
            shared = self._keys(
                column, [getattr(e.context, attribute, UNSET) for e in self._events]
            )
        except UnreadableError as error:
            raise RequestError(f"{self._place(error.row, 'context')}.{name}: {error}") from None
        shared = shared[self._event_of]
        if name != "id" and not self._stored and (in_both := np.logical_and(own, shared)).any():
            raise RequestError(
                f"{self._of_row(int(in_both.argmax()), name)}: the context has this feature too; "
                "give it in one place"
            )
        return np.where(own, own, shared)

    def _requests(self) -> Ints:
        sent = [str(each.request_id)[:MAX_REQUEST_ID] for each in self._events]
        keys = self._keys(len(self._reader._maker.features) - 1, sent)
        if (keys == MISSING).any():
            raise RequestError(f"{self._place(int(keys.argmin()), 'request_id')}: it is empty")
        return keys

    def _check_keys(self, given: dict[str, Ints]) -> None:
        for name in filter(given.__contains__, self._reader._signature.key_names):
            lacks = given[name] == ABSENT
            if supplier := self._reader._suppliers.get(name):
                lacks &= given[supplier] == ABSENT
            if lacks.any():
                raise RequestError(
                    f"{self._of_row(int(lacks.argmax()), name)}: the model counts by {name!r}, so "
                    "give it here or in the context; null says that there is none"
                )

    def _times(self, given: dict[str, Ints]) -> Doubles:
        """They also replace what was given, so that an hour or a weekday in a key is theirs."""
        signature, received = self._reader._signature, self._received[self._event_of]
        if not (clock := signature.clock):
            return received
        keys, latest = given[clock.name], received + zone_margin(clock)
        is_undated = (keys == ABSENT) | (keys == MISSING)
        times = np.where(is_undated, received, key_numbers(keys))
        if not self._stored and len(times):
            if signature.counting and not clock.timezone and is_undated.any():
                raise RequestError(
                    f"{self._place(self._event_of[is_undated.argmax()], 'context')}.{clock.name}: "
                    "the event's time is needed, as the model's log names no time zone"
                )
            if (ahead := times - latest).max() > _CLOCK_ERROR:
                raise RequestError(
                    f"{self._place(self._event_of[ahead.argmax()], 'context')}.{clock.name}: "
                    f"{iso(times[ahead.argmax()])} is in the future"
                )
        times = np.minimum(times, latest)
        given[clock.name] = times.view(np.int64) + 2
        return times

    def _hashes(self, given: dict[str, Ints]) -> Ints:
        reader, rows = self._reader, len(self._event_of)
        if not (rows and len(reader._parts)):
            return np.zeros((rows, 0), np.int64)
        width, tokens, parts = len(reader._maker.features) - 1, np.concatenate(self._tokens), []
        tokens.setflags(write=False)
        for start in range(0, rows, step := max(_RESOLVED_CELLS // width, 1)):
            cells = np.zeros((1 + min(step, rows - start), width), np.int64)
            for name, keys in given.items():
                cells[1:, reader._places[name]] = keys[start : start + step]
            batch = reader._resolver.resolve(Given(cells, tokens)).batch
            parts.append(hashes_of(batch, reader._parts))
        return np.concatenate(parts)

    def _predictions(self, kinds: Ints, unnamed: str) -> tuple[Ints, Doubles]:
        labels, tags = self._reader._signature.labels, self._reader._tags
        predicted = np.full((len(kinds), len(labels)), np.nan)
        if not (self._are_bare or self._stored):
            sent = self._of_candidates("probability")
            predicted[:, 0] = [
                each if type(each) in (float, int) and 0 <= each <= 1 else None for each in sent
            ]
            by_label = self._of_candidates("probabilities") if len(labels) > 1 else []
            for at, label in list(enumerate(labels))[1:]:
                predicted[:, at] = [each.get(label) if each else None for each in by_label]
        other = tags[OTHER_VERSION]
        of_events = [tags.get(each.version or unnamed, other) for each in self._events]
        is_known = ~np.isnan(predicted)
        own = np.array(of_events, np.int64)[self._event_of] & ~1 | is_known.all(axis=1)
        return own * (is_known[:, 0] & (kinds == 0)), predicted
