"""The types of a request to one model, generated from its features."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET

from .signature import Signature

_Scalar = str | int | float | bool | None
_Number = int | float | str | None
_TYPES: dict[str, Any] = {
    "category": _Scalar,
    "text": _Scalar,
    "number": _Number,
    "time": _Number,
    "list": _Scalar | list[_Scalar],
    "vector": list[float] | str | None,
}
_CANDIDATE_ONLY = ("id", "bid")


def is_valid_name(name: str) -> bool:
    """msgspec matches field names without unescaping them."""
    return not any(character in '"\\' or character < " " for character in name)


class RequestTypes:
    def __init__(self, signature: Signature, unused: Iterable[str]) -> None:
        """The signature's columns and `unused` are accepted even if they are no features."""
        fields = signature.fields
        by_name = {name: fields[at] for name, at in signature.places(as_logged=True).items()}
        columns = list(dict.fromkeys((*signature.columns, *by_name)))
        # msgspec finds keys fastest in the order of its fields, and clients tend to the log's.
        ordered = sorted(
            (by_name[name] for name in columns if name in by_name), key=lambda each: each.context
        )
        types = {"id": _Scalar} | {each.name: _TYPES[each.type] for each in ordered}
        types.setdefault("bid", _Number | dict[str, _Number])
        for name in filter(is_valid_name, (*columns, *sorted(unused))):
            types.setdefault(name, Any)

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
            ],
            forbid_unknown_fields=True,
            gc=False,
        )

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
