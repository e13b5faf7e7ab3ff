"""A scored request's explanations, as a job that goes through the batcher once for each result."""

from collections.abc import Callable
from itertools import count

import numpy as np

from ..errors import CrossrankError
from ..features.batch import FeatureBatch
from ..inputs.requests import Query
from .batcher import Batcher, Job, Scores
from .ranking import ordered
from .servable import Servable


def rows_to_explain(
    servable: Servable, query: Query, scores: Scores
) -> list[tuple[FeatureBatch, float]]:
    """The row and the probability of each result that is returned, in their order."""
    best, kept = ordered(servable, query, scores)[: query.top_k], query.resolution.kept
    row_of = None if kept is None else dict(zip(kept, count()))
    rows = [row_of[each.index] if row_of else each.index for each in best]
    batches = servable.explainer.rows_of(query.resolution.batch, rows)
    return [(row, each.probability) for row, each in zip(batches, best, strict=True)]


def explain_now(servable: Servable, query: Query, scores: Scores) -> None:
    explainer, predictor = servable.explainer, servable.predictor
    query.explanations = [
        explainer.explain(row, predictor.predict(explainer.variants(row))[predictor.label], own)
        for row, own in rows_to_explain(servable, query, scores)
    ]


class Explaining:
    """A `Job`. It fills the query's `explanations` and calls `done`, or else fails `request`."""

    def __init__(
        self,
        request: Job,
        servable: Servable,
        query: Query,
        batcher: Batcher,
        done: Callable[[], None],
    ) -> None:
        self._request, self._servable, self._query = request, servable, query
        self._batcher, self._done = batcher, done
        self.predict = servable.predictor.predict_tile  # not counted as candidates
        self._rows = rows_to_explain(servable, query, request.scores)[::-1]

    def go_on(self) -> None:
        if not self._rows:
            return self._done()
        self.batch = self._servable.explainer.variants(self._rows[-1][0])
        self.left, self.deadline = len(self.batch), self._request.deadline
        self.scores: Scores = {}
        return self._batcher.submit(self)

    def finish(self, scored_from: float) -> None:
        (row, own), found = self._rows.pop(), np.array(self.scores[self._servable.predictor.label])
        self._query.explanations.append(self._servable.explainer.explain(row, found, own))
        self.go_on()

    def fail(self, error: CrossrankError) -> None:
        self._request.fail(error)
