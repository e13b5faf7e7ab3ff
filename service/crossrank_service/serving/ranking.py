"""The answer to a request."""

from collections.abc import Sequence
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
    expected_value: float | UnsetType = UNSET


class Ranking(msgspec.Struct, gc=False, omit_defaults=True):
    version: str
    results: list[Result]
    absent: Sequence[str] = ()
    unknown: Sequence[Any] = ()


def rank(servable: Servable, query: Query, scores: Scores) -> Ranking:
    ids, bids, probabilities = query.ids, query.bids, scores[servable.predictor.label]
    scored: Sequence[int] | None = query.resolution.kept
    if scored is None:
        scored = range(len(ids))
    else:
        ids, bids = [ids[row] for row in scored], bids and [bids[row] for row in scored]
    if bids is None:
        results, key = list(map(Result, scored, ids, probabilities)), _BY_PROBABILITY
    else:
        values = map(mul, bids, probabilities)
        results, key = list(map(Result, scored, ids, probabilities, values)), _BY_VALUE
    if len(results) > 1:
        results.sort(key=key, reverse=True)  # stable, so ties stay in the order of their index
    if query.top_k is not None:
        del results[query.top_k :]
    return Ranking(servable.version.name, results, query.resolution.absent or (), query.unknown)
