"""The answer to a request."""

import os
import secrets
from collections.abc import Iterable, Sequence
from itertools import count, repeat
from operator import attrgetter, mul
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from ..inputs.requests import Query
from .batcher import Scores
from .servable import Servable

_BY_PROBABILITY, _BY_VALUE = attrgetter("probability"), attrgetter("expected_value")


def _restart_ids() -> None:
    global _prefix
    _prefix = secrets.token_hex(8)


_prefix, _numbers = "", count()
_restart_ids()
os.register_at_fork(after_in_child=_restart_ids)


def new_request_id() -> str:
    """Unique among all processes, for a tenth of what a UUID costs."""
    return f"{_prefix}-{next(_numbers)}"


class Result(msgspec.Struct, gc=False):
    index: int
    id: str | int | float | bool | UnsetType | None = UNSET
    probability: float = 0.0
    """The main label's."""
    expected_value: float | UnsetType = UNSET
    probabilities: dict[str, float] | UnsetType = UNSET
    """By label, where the model has several."""


class ExplainedResult(Result):
    """With `explain`. The logit of `probability` is `baseline` plus the `contributions`."""

    baseline: float | UnsetType = UNSET
    contributions: dict[str, float] | UnsetType = UNSET
    unknown_features: list[str] | UnsetType = UNSET


class Ranking(msgspec.Struct, gc=False, omit_defaults=True):
    version: str
    request_id: str
    results: list[ExplainedResult]
    absent: Sequence[str] = ()
    unknown: Sequence[Any] = ()


def rank(servable: Servable, query: Query, scores: Scores, request_id: str) -> Ranking:
    results = ordered(servable, query, scores)
    if query.resolution.trace:
        query.ranked = results
    best: list[Any] = results if query.top_k is None else results[: query.top_k]
    if query.explanations:
        pairs = zip(best, query.explanations, strict=True)
        best = [ExplainedResult(*msgspec.structs.astuple(result), *why) for result, why in pairs]
    absent = query.resolution.absent or ()
    return Ranking(servable.version.name, request_id, best, absent, query.unknown)


def ordered(servable: Servable, query: Query, scores: Scores) -> list[Result]:
    ids, resolution, probabilities = query.ids, query.resolution, scores[servable.predictor.label]
    indices: Sequence[int] | None = resolution.kept
    if indices is None:
        indices = range(len(ids))
    else:
        ids = [ids[row] for row in indices]
    if query.bids is None and len(scores) == 1:
        # The keyword `strict` would double what this costs for one candidate.
        results, key = list(map(Result, indices, ids, probabilities)), _BY_PROBABILITY  # noqa: B912
    else:
        more, key = _values_and_labels(servable, query, scores, indices)
        results = list(map(Result, indices, ids, probabilities, *more, strict=False))
    if len(results) > 1:
        results.sort(key=key, reverse=True)  # stable, so ties stay in the order of their index
    return results


def _values_and_labels(
    servable: Servable, query: Query, scores: Scores, indices: Sequence[int]
) -> tuple[list[Iterable[Any]], Any]:
    """The further fields of each result, and what to sort by."""
    columns: list[Iterable[Any]] = [repeat(UNSET)]
    key: Any = _BY_PROBABILITY
    if query.bids is not None:
        terms = [
            map(mul, map(bids.__getitem__, indices), scores[name], strict=False)
            for name, bids in query.bids.items()
        ]
        columns, key = (
            [terms[0] if len(terms) == 1 else map(sum, zip(*terms, strict=True))],
            _BY_VALUE,
        )
    if len(scores) > 1:
        columns.append(map(servable.by_label, *scores.values(), strict=False))
        if query.order_by in scores:
            key = attrgetter(f"probabilities.label_{list(scores).index(query.order_by)}")
    return columns, key
