"""The values that a request brought, kept for the request log as JSON *cells*, one to a line.

They are encoded as soon as they are read, while they are in the CPU's cache, and then let go.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from ..inputs.requests import Query
from ..inputs.resolution import Source
from .servable import Servable

encode_cells = msgspec.json.Encoder(enc_hook=lambda unset: None).encode_lines


class Layout(NamedTuple):
    """The names of a request's cells: its context's, and then each candidate's in turn."""

    context: tuple[str, ...]
    candidate: tuple[str, ...]


Captured = tuple[Layout, bytes]


class Capture:
    def __init__(self, servable: Servable) -> None:
        self._places, self._types = servable.signature.places(True), servable.reader.types
        group = servable.version.manifest.config.data.group
        self.group = (
            group if group in self._types.attributes and group not in self._places else None
        )
        """The config's, unless it is a feature."""
        self._others = [
            (name, attrgetter(self._types.attributes[name]))
            for name in ("id", "bid", *filter(None, [self.group]))
        ]
        self._plan = lru_cache(256)(self._new_plan)

    def of(self, query: Query) -> Captured:
        """`query` must have been traced."""
        request, resolution, query.sent = query.sent, query.resolution, None
        sources, candidates = resolution.trace.sources, request.candidates  # type: ignore[union-attr]
        rows, in_columns = sources[:1].tobytes(), type(candidates) is not list
        if sources.tobytes() != rows * len(sources):  # as a rule, all candidates are alike
            rows = np.bitwise_or.reduce(1 << sources, axis=0).tobytes() + b"*"
        others: tuple[str, ...] = ()
        for name, get in self._others:
            values = get(candidates) if in_columns else list(map(get, candidates))
            if values and values.count(UNSET) < len(values):
                others += (name,)
        has_group = self.group is not None and self._others[-1][1](request.context) is not UNSET
        layout, of_context, of_candidate = self._plan(rows, others, has_group)
        if in_columns:
            each_row = zip(*of_candidate(candidates), strict=True)
        else:
            each_row = map(of_candidate, candidates)  # type: ignore[assignment]
        if resolution.kept is not None:
            each_row = map(list(each_row).__getitem__, resolution.kept if layout.candidate else ())  # type: ignore[assignment]
        return layout, encode_cells(
            chain(of_context(request.context), chain.from_iterable(each_row))
        )

    def _new_plan(
        self, rows: bytes, others: tuple[str, ...], has_group: bool
    ) -> tuple[Layout, Any, Any]:
        """`rows` has each field's `Source`; or, with a star after them, a bit for each one's."""
        used = list(rows) if rows.endswith(b"*") else [1 << source for source in rows]

        def given_by(source: Source) -> list[str]:
            return [name for name, at in self._places.items() if used and used[at] >> source & 1]

        layout = Layout(
            (*given_by(Source.CONTEXT), *filter(None, repeat(self.group, has_group))),
            tuple(dict.fromkeys((*given_by(Source.CANDIDATE), *others))),
        )
        return layout, *map(self._getter, layout)  # type: ignore[return-value]

    def _getter(self, names: Iterable[str]) -> Callable[[Any], tuple[Any, ...]]:
        attributes = [self._types.attributes[name] for name in names]
        if len(attributes) > 1:
            return attrgetter(*attributes)
        only = attrgetter(*attributes) if attributes else None
        return lambda each: (only(each),) if only else ()
