"""The types of a request to one model, generated from its features."""

from collections.abc import Iterable
from itertools import repeat
from operator import attrgetter
from typing import Annotated, Any, Literal, TypedDict

import msgspec
from msgspec import UNSET

from ..errors import RequestError
from ..features.feature import Feature
from .signature import Signature


class _AnyArray(msgspec.Struct, array_like=True, gc=False):
    pass


class _AnyObject(TypedDict):
    pass


Scalar = str | int | float | bool | None
_Unread = Scalar | _AnyArray | _AnyObject
"""Any value. What an array or an object holds is skipped, and so takes no memory."""
_Number = int | float | str | None
_TYPES: dict[str, Any] = {
    "category": Scalar,
    "text": Scalar,
    "number": _Number,
    "time": _Number,
    "list": Scalar | list[Scalar],
    "vector": list[float] | str | None,
}
_CANDIDATE_ONLY = ("id", "bid")
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_OF_A_RESULT = {
    "index": Annotated[int, msgspec.Meta(ge=0)],
    "probability": _Share,
    "probabilities": dict[str, _Share],
    "expected_value": float,
    "baseline": float,
    "contributions": _AnyObject,
    "unknown_features": _AnyArray,
}
MAX_REQUEST_ID = 200
"""The characters of a request's id that count."""
REQUEST_ID = "served_request_id"
"""The column by which the request log, and a log that `join` made of it, are known."""


def as_id(name: str) -> Feature:
    """How a request's or a group's id is read."""
    return Feature(name=name, type="category", missing=())


def is_valid_name(name: str) -> bool:
    """msgspec matches field names without unescaping them."""
    return not any(character in '"\\' or character < " " for character in name)


class RequestTypes:
    def __init__(
        self, signature: Signature, unused: Iterable[str], of_events: bool = False
    ) -> None:
        """The signature's columns and `unused` are accepted even if they are no features.

        The candidates `of_events` may also have what a result has.
        """
        by_name = signature.inputs(as_logged=True)
        columns = list(dict.fromkeys((*signature.columns, *by_name)))
        # msgspec finds keys fastest in the order of its fields, and clients tend to the log's.
        ordered = sorted(
            (by_name[name] for name in columns if name in by_name), key=lambda each: each.context
        )
        types = {"id": Scalar} | {each.name: _TYPES[each.type] for each in ordered}
        types.setdefault("bid", _Number | dict[str, _Number])
        for name, kind in _OF_A_RESULT.items() if of_events else ():
            types.setdefault(name, kind)
        for name in filter(is_valid_name, (*columns, *sorted(unused))):
            types.setdefault(name, _Unread)

        self.attributes = {
            name: name if name in _CANDIDATE_ONLY else f"field_{at}"
            for at, name in enumerate(types)
        }
        """Each accepted name's attribute on the structs, in the order of their definition."""
        in_context = {
            name: kind
            for name, kind in types.items()
            if name not in _CANDIDATE_ONLY or name in columns
        }
        self.context = self._struct("Context", in_context)
        self.candidate = self._struct("Candidate", types)
        self.columns = self._struct("Columns", {name: list[kind] for name, kind in types.items()})  # type: ignore[valid-type]
        orders = dict.fromkeys(("probability", "expected_value", *signature.labels))
        self.request: Any = msgspec.defstruct(
            "RankRequest",
            [
                ("candidates", list[self.candidate | str | int] | self.columns),  # type: ignore[name-defined]
                ("context", self.context | None, None),
                ("top_k", Annotated[int, msgspec.Meta(ge=0)] | None, None),
                ("order_by", Literal[*orders], "probability"),
                ("explain", bool, False),
            ],
            forbid_unknown_fields=True,
            gc=False,
        )

    def event(self) -> Any:
        return msgspec.defstruct(
            "Event",
            [
                ("request_id", str | int),
                ("event", str),
                ("candidates", list[self.candidate | str | int] | self.columns),  # type: ignore[name-defined]
                ("context", self.context | None, None),
                ("version", str | None, None),
            ],
            forbid_unknown_fields=True,
            gc=False,
        )

    def size_of(self, columns: Any) -> int:
        """How many candidates there are in columns, which must be of one length."""
        given = zip(self.attributes, msgspec.structs.astuple(columns), strict=True)
        sizes = {name: len(column) for name, column in given if column is not UNSET}
        first, rows = next(iter(sizes.items()), ("", 0))
        for name, size in sizes.items():
            if size != rows:
                raise RequestError(f"candidates.{name}: has {size} values, but {first} has {rows}")
        return rows

    def as_objects(self, columns: Any) -> list[Any]:
        """Candidates that were given as columns."""
        given = list(msgspec.structs.astuple(columns))
        while given and given[-1] is UNSET:
            given.pop()
        every = [repeat(UNSET) if each is UNSET else each for each in given]
        return list(map(self.candidate, *every, strict=False)) if self.size_of(columns) else []

    def in_context(self, request: Any, name: str) -> Any:
        """The context's value for a field, or UNSET."""
        return getattr(request.context, self.attributes[name], UNSET)

    def in_candidates(self, request: Any, name: str, rows: int) -> list[Any]:
        """Each candidate's value for a field, or UNSET."""
        read, candidates = attrgetter(self.attributes[name]), request.candidates
        if isinstance(candidates, list):
            return list(map(read, candidates))
        return read(candidates) or [UNSET] * rows

    def _struct(self, title: str, types: dict[str, Any]) -> Any:
        return msgspec.defstruct(
            title,
            [(self.attributes[name], kind, UNSET) for name, kind in types.items()],
            rename={self.attributes[name]: name for name in types},
            forbid_unknown_fields=True,
            gc=False,
        )
