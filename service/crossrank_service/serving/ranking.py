"""The answer to a request."""

from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter, mul
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from ..inputs.requests import Query
from .batcher import Scores
from .servable import Servable

_BY_PROBABILITY, _BY_VALUE = attrgetter("probability"), attrgetter("expected_value")


class Result(msgspec.Struct, gc=False):
    index: int
    id: str | int | float | bool | UnsetType | None = UNSET
    probability: float = 0.0
    """The main label's."""
    expected_value: float | UnsetType = UNSET
    probabilities: dict[str, float] | UnsetType = UNSET
    """By label, where the model has several."""


class Ranking(msgspec.Struct, gc=False, omit_defaults=True):
    version: str
    results: list[Result]
    absent: Sequence[str] = ()
    unknown: Sequence[Any] = ()


def rank(servable: Servable, query: Query, scores: Scores) -> Ranking:
    ids, kept, label = query.ids, query.resolution.kept, servable.predictor.label
    indices: Sequence[int] = range(len(ids)) if kept is None else kept
    columns: list[Any] = [
        indices,
        ids if kept is None else [ids[row] for row in kept],
        scores[label],
    ]
    key: Any = _BY_PROBABILITY
    if query.bids is not None:
        key = _BY_VALUE
        terms = [
            map(mul, map(bids.__getitem__, indices), scores[name])
            for name, bids in query.bids.items()
        ]
        columns.append(terms[0] if len(terms) == 1 else map(sum, zip(*terms, strict=True)))
    if len(scores) > 1:
        columns += [repeat(UNSET)] * (query.bids is None) + [
            map(servable.by_label, *scores.values())
        ]
        if query.order_by in scores:
            key = attrgetter(f"probabilities.label_{list(scores).index(query.order_by)}")
    results = list(map(Result, *columns))
    if len(results) > 1:
        results.sort(key=key, reverse=True)  # stable, so ties stay in the order of their index
    if query.top_k is not None:
        del results[query.top_k :]
    return Ranking(servable.version.name, results, query.resolution.absent or (), query.unknown)
