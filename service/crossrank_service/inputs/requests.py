"""A request, as JSON or as Python values, to a `Query`; or an error that names the place."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import msgspec
import numpy as np
from msgspec import UNSET

from ..errors import MalformedError, RequestError, TooLargeError, suggest
from ..features.feature import Feature
from ..features.keys import ABSENT, DEFERRED, MISSING
from ..features.values import UnreadableError, number
from ..tables.cells import json_value
from .packed import KeyMaker, StructReader, moved
from .request_types import RequestTypes
from .resolution import CountSource, Given, Resolution, Resolver
from .side_table import NO_SIDE_TABLES, SideTables
from .signature import Signature

NO_LIMIT, MOST_EXPLAINED = 2**31, 100
_A_BID = Feature(name="bid", type="number")
_COUNT_FIRST_FIELDS = 1 << 23
_HEAVY_BYTES, _HEAVY_VALUES = 4 << 20, 400_000


class _Anything(msgspec.Struct, gc=False):
    pass


class _Outline(msgspec.Struct):
    candidates: list[_Anything | str | int] | _Anything


def _count(character: str, body: bytes | bytearray) -> int:
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord(character)))


def is_heavy(body: bytes | bytearray) -> bool:
    """Whether one step of reading this JSON might take over some 30 ms."""
    if len(body) <= 2 * _HEAVY_VALUES:
        return False
    return len(body) > _HEAVY_BYTES or _count(",", body) > _HEAVY_VALUES


def check_size(candidates: int, limit: int, place: str = "candidates") -> None:
    if candidates > limit:
        raise TooLargeError(f"{place}: {candidates:,} is over the limit of {limit:,}")


def count_first(body: bytes | bytearray, fields: int, limit: int) -> int:
    """How many candidates a request or its events list, if as objects they may be over `limit`.

    Millions of `{}` would take gigabytes with their `fields`, so they are counted as nothing.
    """
    if len(body) * fields <= _COUNT_FIRST_FIELDS or _count("{", body) <= 2 * limit:
        return 0
    found = msgspec.json.decode(body, type=list[_Outline] | _Outline)
    lists = (each.candidates for each in (found if isinstance(found, list) else [found]))
    return sum(len(each) for each in lists if isinstance(each, list))


class Query(msgspec.Struct, gc=False):
    """A checked request, ready to score."""

    resolution: Resolution
    top_k: int | None
    order_by: str
    ids: list[Any]
    """One for each candidate sent; UNSET where it had none."""
    sent: Any
    """The request as decoded, if the resolution has a `trace` to read it by. Otherwise it is let
    go at once: its thousands of strings are freed fastest while they are still cached."""
    bids: dict[str, list[float]] | None = None
    """By label, one for each candidate sent."""
    unknown: Sequence[Any] = ()
    """The ids of the candidates that were left out."""
    ranked: Sequence[Any] = ()
    """With a `trace`: every result, best first, once it has been ranked."""
    explanations: Any = None
    """If they were asked for, a list that gets one for each result that is returned."""
    own_id: str | None = None
    """The request's id, where its body has one."""
    reply: Any = None
    """Whatever else its protocol needs for the answer."""


class RequestReader:
    def __init__(
        self,
        signature: Signature,
        side_tables: SideTables = NO_SIDE_TABLES,
        unused: Iterable[str] = (),
        max_candidates: int = NO_LIMIT,
        counts: CountSource | None = None,
    ) -> None:
        self.signature, self.max_candidates = signature, max_candidates
        self.inputs = signature.inputs()
        self.types = RequestTypes(signature, unused)
        self._item, self._takes_bare_ids = signature.item, side_tables.catalog is not None
        self._json = msgspec.json.Decoder(self.types.request).decode
        self._no_context, self._fields = self.types.context(), len(self.types.attributes)
        self._maker = KeyMaker(signature.fields, finite=True)
        self._columns = signature.places() | ({"id": signature.id_place} if signature.item else {})
        self._structs = StructReader(self._maker, list(self.types.attributes), self._columns)
        fixed = self._maker.fixed_keys() | dict.fromkeys(signature.counted.values(), MISSING)
        self._resolver = Resolver(signature, fixed, side_tables, counts=counts)

    def from_json(self, body: bytes | bytearray, traced: bool = False) -> Query:
        try:
            if len(body) * self._fields > _COUNT_FIRST_FIELDS:
                limit = self.max_candidates
                check_size(count_first(body, self._fields, limit), limit)
            request = self._json(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self._refuse(explain_json_error(body, error))
        return self._query(request, traced)

    def from_python(self, request: dict[str, Any], traced: bool = False) -> Query:
        try:
            try:
                checked = msgspec.convert(request, self.types.request)
            except msgspec.ValidationError:
                checked = msgspec.convert(json_value(request), self.types.request)
        except msgspec.ValidationError as error:
            self._refuse(error)
        except (UnicodeEncodeError, RecursionError) as error:
            raise RequestError(f"the request cannot be read: {error}") from None
        return self._query(checked, traced)

    def _refuse(self, error: msgspec.ValidationError) -> NoReturn:
        in_body = " - at `$" not in str(error)
        raise refusal(
            error, self.types.request.__struct_fields__ if in_body else self.types.attributes
        )

    def _query(self, request: Any, traced: bool) -> Query:
        if request.context is None:
            request.context = self._no_context
        ids = self._ids(request)
        given, some_deferred = self._structs.read(request.context, request.candidates, len(ids))
        if some_deferred:
            self._read_deferred(request, given)
        resolution = self._resolver.resolve(given, traced)
        query = Query(resolution, request.top_k, request.order_by, ids, request if traced else None)
        if request.order_by == "expected_value":
            query.bids = self._bids(request, len(ids))
        if request.explain:
            query.explanations, rows = [], len(resolution.batch)
            if (
                results := rows if query.top_k is None else min(rows, query.top_k)
            ) > MOST_EXPLAINED:
                raise TooLargeError(
                    f"explain: {results:,} results is over the limit of {MOST_EXPLAINED}; set top_k"
                )
        if resolution.kept is not None:
            named = self.types.in_candidates(request, self._item or "id", len(ids))
            left_out = np.delete(np.arange(len(ids)), resolution.kept).tolist()
            query.unknown = [ids[row] if named[row] is UNSET else named[row] for row in left_out]
        return query

    def _ids(self, request: Any) -> list[Any]:
        """Each candidate's id. Bare ids in `request` become candidates or a column."""
        candidates = request.candidates
        if not isinstance(candidates, list):
            return self._column_ids(candidates)
        if len(candidates) > self.max_candidates:
            check_size(len(candidates), self.max_candidates)
        try:
            return [each.id for each in candidates]
        except AttributeError:
            make = self.types.candidate
        if not self._takes_bare_ids:
            at = next(at for at, each in enumerate(candidates) if not isinstance(each, make))
            raise RequestError(f"candidates[{at}]: expected an object; bare ids need a catalogue")
        if make in set(map(type, candidates)):
            request.candidates = [each if type(each) is make else make(each) for each in candidates]
        else:
            request.candidates = self.types.columns(candidates)
        return self._ids(request)

    def _column_ids(self, columns: Any) -> list[Any]:
        check_size(rows := self.types.size_of(columns), self.max_candidates)
        return [UNSET] * rows if columns.id is UNSET else columns.id

    def _read_deferred(self, request: Any, given: Given) -> None:
        cells, types = given.cells, self.types
        is_deferred, tokens = cells == DEFERRED, [given.tokens]
        in_column = is_deferred.any(axis=0).tolist()
        cells[is_deferred] = ABSENT
        for name, column in self._columns.items():
            if not in_column[column]:
                continue
            sent = [
                types.in_context(request, name),
                *types.in_candidates(request, name, len(cells) - 1),
            ]
            rows = [
                row
                for row in is_deferred[:, column].nonzero()[0].tolist()
                if sent[row] is not UNSET
            ]
            try:
                keys, more = self._maker.keys(column, [sent[row] for row in rows])
            except UnreadableError as error:
                raise RequestError(
                    f"{_place(request, rows[error.row] - 1, name)}: {error}"
                ) from None
            cells[rows, column] = moved(keys, sum(map(len, tokens))) if len(more) else keys
            tokens.append(more)
        given.tokens = np.concatenate(tokens)
        given.tokens.setflags(write=False)

    def _bids(self, request: Any, rows: int) -> dict[str, list[float]]:
        sent, labels = self.types.in_candidates(request, "bid", rows), self.signature.labels
        bids = {labels[0]: list(sent)}
        for at, bid in enumerate(sent):
            if type(bid) is float and 0 <= bid < 1e300:
                continue
            place, bids[labels[0]][at] = _place(request, at, "bid"), 0.0
            for label, amount in (bid if type(bid) is dict and bid else {labels[0]: bid}).items():
                if label not in labels:
                    raise RequestError(
                        f"{place}: the labels are {', '.join(labels)}, and not {label[:200]!r}"
                    )
                if label not in bids:
                    bids[label] = [0.0] * rows
                bids[label][at] = _bid(amount, place)
        return bids


def _bid(sent: Any, place: str) -> float:
    try:
        bid = None if sent in (UNSET, None, {}) else number(_A_BID, sent, finite=True)
    except UnreadableError as error:
        raise RequestError(f"{place}: {error}") from None
    if bid is None or bid < 0:
        raise RequestError(f"{place}: expected_value needs a bid of 0 or more")
    return bid


def _place(request: Any, row: int, name: str) -> str:
    if row < 0:
        return f"context.{name}"
    in_objects = isinstance(request.candidates, list)
    return f"candidates[{row}].{name}" if in_objects else f"candidates.{name}[{row}]"


def refusal(error: msgspec.ValidationError, known: Iterable[str]) -> RequestError:
    """msgspec's error, with its place first. An unknown name is set against those `known`."""
    problem, found, place = str(error).rpartition(" - at `$")
    problem, place = (problem, place.strip(".`")) if found else (place, "")
    if unknown := re.fullmatch("Object contains unknown field `(.*)`", problem, re.DOTALL):
        name, kind = unknown[1][:200], "feature" if re.search("[a-z]", place) else "key"
        problem = f"unknown {kind}{suggest(name, set(known) - {name})}"
        place = f"{place}.{name}".lstrip(".")
    return RequestError(f"{place or 'the body'}: {problem[:1].lower()}{problem[1:300]}")


def explain_json_error(
    body: bytes | bytearray | memoryview, error: Exception
) -> msgspec.ValidationError:
    """Raises if `body` is at fault as text. Otherwise it gives the error of its shape."""
    try:
        without_surrogates = bytes(body).replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
        msgspec.json.decode(without_surrogates.decode(), type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as malformed:
        raise MalformedError(f"the body is not valid JSON: {malformed}") from None
    if isinstance(error, msgspec.ValidationError):
        return error
    if isinstance(error, msgspec.DecodeError):
        raise RequestError("a string is not valid Unicode: it has half of a surrogate pair")
    raise MalformedError(f"the body is not valid JSON: {error}")
