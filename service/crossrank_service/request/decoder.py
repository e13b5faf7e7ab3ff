"""A request, as JSON or as Python values, to a `Query`; or an error that names the place."""

import re
from collections.abc import Sequence
from operator import attrgetter
from types import NoneType
from typing import Any, NoReturn

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from ..catalog import Catalog
from ..encoder.feature import Feature
from ..encoder.jit import Ints
from ..encoder.keys import ABSENT, Keys
from ..encoder.packed import NOT_SENT, InBothPlacesError, NeedsRespellingError, PackedEncoder
from ..encoder.spelling import SpellingError, respell
from ..errors import MalformedError, RequestError, TooLargeError, suggest
from .schema import Schema

_ID = attrgetter("id")
_A_BID = Feature(name="bid", type="number")
_COUNT_FIRST_BYTES = 1 << 19


class _Anything(msgspec.Struct, gc=False):
    pass


class _Outline(msgspec.Struct):
    candidates: list[_Anything | str | int] | _Anything


class Query(msgspec.Struct, gc=False):
    """A checked request, ready to score."""

    request: Any
    """As decoded. Only the request log reads it again."""
    top_k: int | None
    keys: Keys
    ids: list[Any]
    """One for each candidate sent; UNSET where it had none."""
    scored: Sequence[int]
    """Which candidate each row of `keys` is."""
    bids: list[float] | None = None
    absent: Sequence[str] = ()
    unknown: Sequence[Any] = ()


class Decoder:
    def __init__(
        self,
        schema: Schema,
        features: Sequence[Feature],
        item: str | None,
        catalog: Catalog | None,
        max_candidates: int,
    ) -> None:
        self.schema, self._features, self._item = schema, features, item
        self._catalog, self._max_candidates = catalog, max_candidates
        self._json = msgspec.json.Decoder(schema.request).decode
        self._encoder = PackedEncoder(features, list(schema.attributes), item)
        self._no_context = schema.context()
        supplied = catalog.supplies if catalog else ()
        self._expected = [
            (column, feature.name)
            for column, feature in enumerate(features)
            if feature.serve_as is None and feature.name not in supplied
        ]
        self._fixed = [
            (column, PackedEncoder.key_of(feature, feature.serve_as))
            for column, feature in enumerate(features)
            if feature.serve_as is not None
        ]

    def as_served(self, cells: Ints) -> Ints:
        """Overwrite the features that have `serve_as`."""
        for column, key in self._fixed:
            cells[:, column] = key
        return cells

    def from_json(self, body: bytes | bytearray) -> Query:
        try:
            try:
                if len(body) > _COUNT_FIRST_BYTES:
                    self._count_first(body)
                request = self._json(body)
            except msgspec.ValidationError as error:
                msgspec.json.decode(body, type=msgspec.Raw)  # what is not JSON at all says so
                self._refuse(error)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise MalformedError(f"the body is not valid JSON: {error}") from None
        return self._query(request)

    def from_python(self, request: dict[str, Any]) -> Query:
        try:
            try:
                checked = msgspec.convert(request, self.schema.request)
            except msgspec.ValidationError:
                plain = msgspec.to_builtins(request, enc_hook=lambda value: value.tolist())
                checked = msgspec.convert(plain, self.schema.request)
        except msgspec.ValidationError as error:
            self._refuse(error)
        except (AttributeError, TypeError) as error:
            raise RequestError(f"a value is not text, a number or a list: {error}") from None
        return self._query(checked)

    def _count_first(self, body: bytes | bytearray) -> None:
        """Millions of `{}` would take gigabytes as candidates, so count them as nothing first."""
        if np.count_nonzero(np.frombuffer(body, np.uint8) == ord("{")) > 2 * self._max_candidates:
            candidates = msgspec.json.decode(body, type=_Outline).candidates
            self._check_size(len(candidates) if isinstance(candidates, list) else 0)

    def _check_size(self, rows: int) -> None:
        if rows > self._max_candidates:
            raise TooLargeError(
                f"candidates: {rows:,} is over the limit of {self._max_candidates:,}"
            )

    def _refuse(self, error: msgspec.ValidationError) -> NoReturn:
        problem, found, place = str(error).rpartition(" - at `$")
        problem, place = (problem, place.strip(".`")) if found else (place, "")
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", problem, re.DOTALL):
            name = unknown[1][:200]
            known = self.schema.attributes if place else self.schema.request.__struct_fields__
            problem = f"unknown {'feature' if place else 'key'}{suggest(name, set(known) - {name})}"
            place = f"{place}.{name}".lstrip(".")
        raise RequestError(f"{place or 'the body'}: {problem[:1].lower()}{problem[1:300]}")

    def _query(self, request: Any) -> Query:
        if request.context is None:
            request.context = self._no_context
        ids = self._ids(request)
        try:
            keys, some_absent = self._keys(request, len(ids))
        except InBothPlacesError as error:
            raise RequestError(
                f"context.{error}: the candidates have this feature too; give it in one place"
            ) from None
        query = Query(request, request.top_k, keys, ids, range(len(ids)))
        if request.order_by == "expected_value":
            query.bids = self._bids(request.candidates, len(ids))
        if some_absent and ids:
            first, cells = keys.cells[0].tolist(), keys.cells
            query.absent = [
                name
                for column, name in self._expected
                if first[column] == ABSENT and not cells[:, column].any()
            ]
        if self._catalog and (lacking := self._catalog.locate(keys.cells)):
            self._leave_out(query, lacking)
        return query

    def _ids(self, request: Any) -> list[Any]:
        """Each candidate's id. Bare ids in `request` become candidates or a column."""
        candidates = request.candidates
        if not isinstance(candidates, list):
            return self._column_ids(candidates)
        self._check_size(len(candidates))
        try:
            return list(map(_ID, candidates))
        except AttributeError:
            make = self.schema.candidate
        if self._catalog is None:
            at = next(at for at, each in enumerate(candidates) if not isinstance(each, make))
            raise RequestError(f"candidates[{at}]: expected an object; bare ids need a catalogue")
        if make in set(map(type, candidates)):
            request.candidates = [each if type(each) is make else make(each) for each in candidates]
        else:
            request.candidates = self.schema.columns(candidates)
        return self._ids(request)

    def _column_ids(self, columns: Any) -> list[Any]:
        given = zip(self.schema.attributes, msgspec.structs.astuple(columns), strict=True)
        sizes = {name: len(column) for name, column in given if column is not UNSET}
        first, rows = next(iter(sizes.items()), ("", 0))
        for name, size in sizes.items():
            if size != rows:
                raise RequestError(f"candidates.{name}: has {size} values, but {first} has {rows}")
        self._check_size(rows)
        return [UNSET] * rows if columns.id is UNSET else columns.id

    def _keys(self, request: Any, rows: int) -> tuple[Keys, bool]:
        try:
            return self._encoder.encode(request.context, request.candidates, rows)
        except NeedsRespellingError:
            context, columns = self.respelled(request)
        structs = self.schema.context(**context), self.schema.columns(**columns)
        return self._encoder.encode(*structs, rows)

    def respelled(self, request: Any) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """The features that were sent, in the context and as columns, by their attributes."""
        context, columns = {}, {}
        for feature in (each for each in self._features if each.serve_as is None):
            attribute = self.schema.attributes[feature.name]
            value = getattr(request.context, attribute, UNSET)
            if value is not UNSET:
                context[attribute] = _respell(feature, value, f"context.{feature.name}")
            for name in {feature.name, "id" if feature.name == self._item else feature.name}:
                if values := self._respell_column(request.candidates, feature, name):
                    columns[self.schema.attributes[name]] = values
        return context, columns

    def _respell_column(self, candidates: Any, feature: Feature, name: str) -> list[Any]:
        values = self._column(candidates, name)
        types = set(map(type, values))
        if types <= {UnsetType}:
            return []
        if feature.type == "category" and types <= {str, NoneType}:
            return values
        for at, value in enumerate(spelled := list(values)):
            try:
                spelled[at] = NOT_SENT if value is UNSET else respell(feature, value)
            except SpellingError as error:
                raise RequestError(f"{_place(candidates, at, name)}: {error}") from None
        return spelled

    def _column(self, candidates: Any, name: str) -> list[Any]:
        read = attrgetter(self.schema.attributes[name])
        return (
            list(map(read, candidates)) if isinstance(candidates, list) else read(candidates) or []
        )

    def _bids(self, candidates: Any, rows: int) -> list[float]:
        bids = self._column(candidates, "bid") or [UNSET] * rows
        for at, bid in enumerate(bids):
            if type(bid) is not float or not 0 <= bid < 1e300:
                place = _place(candidates, at, "bid")
                bid = bids[at] = None if bid is UNSET else _respell(_A_BID, bid, place)
                if bid is None or bid < 0:
                    raise RequestError(f"{place}: expected_value needs a bid of 0 or more")
        return bids

    def _leave_out(self, query: Query, lacking: list[int]) -> None:
        """Move the ids that the catalogue lacks, and that bring no features, to `unknown`."""
        candidates, names = query.request.candidates, list(query.ids)
        for feature in self._features:
            if lacking and not feature.context and feature.serve_as is None:
                values = self._column(candidates, feature.name)
                if feature.name == self._item and values:
                    names = [a if b is UNSET else b for a, b in zip(names, values, strict=True)]
                elif values:
                    lacking = [row for row in lacking if values[row] is UNSET]
        lacking = [row for row in lacking if names[row] is not UNSET]
        query.unknown = [names[row] for row in lacking]
        kept = np.delete(np.arange(len(names)), lacking)
        query.scored = kept.tolist()
        query.keys = query.keys._replace(cells=query.keys.cells[kept])


def _place(candidates: Any, row: int, name: str) -> str:
    return (
        f"candidates[{row}].{name}" if isinstance(candidates, list) else f"candidates.{name}[{row}]"
    )


def _respell(feature: Feature, value: Any, place: str) -> Any:
    try:
        return respell(feature, value)
    except SpellingError as error:
        raise RequestError(f"{place}: {error}") from None
