"""What the report says about a model, as numbers."""

import numpy as np
import torch

from crossrank_service.features.vocabulary import Codes
from crossrank_service.model.runtime import TunedGraph
from crossrank_service.quality import log_loss

from ..dataset.spool import Examples
from ..graphs.tuned import tuned_probabilities
from ..networks.towers import DcnV2
from ..networks.trained import Trained

_BINS, _SHUFFLED_CELLS, _MOST_FEATURES = 10, 200_000, 100


def calibration(
    model: Trained, graph: TunedGraph, rows: Examples
) -> tuple[list[float], list[float]]:
    """Predicted and observed click rates, in bins of equal size."""
    predicted = tuned_probabilities(graph, model, rows.codes)[0]
    clicks, others = rows.outcomes.counts(0, model.config.data.negative_keep_rate)
    weights, bins = clicks + others, np.array_split(np.argsort(predicted), min(_BINS, len(rows)))
    x, y = (
        [float(of[each].sum() / weights[each].sum()) for each in bins]
        for of in (predicted * weights, clicks)
    )
    return x, y


def _spreads(model: Trained, rows: Examples) -> list[np.ndarray]:
    """How much each column of each feature's embedding varies."""
    spread = model.embeddings.vectors(rows.codes.take(slice(1000))).std(axis=0)
    return np.split(spread, np.cumsum(model.embeddings.plan[:-1, 1]))


def importance(model: Trained, graph: TunedGraph, rows: Examples) -> dict[int, float]:
    """How much the log loss rises when one feature's values are shuffled among the rows.

    The greatest is first. Of very many features, it has those whose embeddings vary most.
    """
    columns = np.argsort([-np.linalg.norm(each) for each in _spreads(model, rows)])[
        :_MOST_FEATURES
    ].tolist()
    count = max(_SHUFFLED_CELLS // len(model.vocabulary.features), 200)
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:count])
    counts = rows.outcomes.counts(0, model.config.data.negative_keep_rate)

    def loss(shuffled: list[int]) -> float:
        index, amount = rows.codes.index.copy(), rows.codes.amount.copy()
        for array in (index, amount):
            array[:, shuffled] = np.roll(array[:, shuffled], 1, axis=0)
        return log_loss(
            *counts, tuned_probabilities(graph, model, Codes(index, amount, rows.codes.rows))[0]
        )

    base = loss([])
    rises = {column: loss([column]) - base for column in columns}
    return dict(sorted(rises.items(), key=lambda each: -each[1]))


def cross_factors(model: Trained) -> list[list[np.ndarray]]:
    layers = model.tower.cross if isinstance(model.tower, DcnV2) else ()
    with torch.no_grad():
        return [[each.numpy(force=True) for each in layer.factors()] for layer in layers]  # type: ignore[operator]


def singular_values(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Of `u @ v`, which is never formed, as it grows with the square of the features."""
    left, right = (np.linalg.qr(each).R for each in (u, v.T))
    return np.linalg.svd(left @ right.T, compute_uv=False)


def cross_strengths(
    model: Trained, u: np.ndarray, v: np.ndarray, rows: Examples, columns: list[int]
) -> np.ndarray:
    """The norm of each pair of features' block of W, scaled by how much their embeddings vary."""
    ends, spreads = np.cumsum(model.embeddings.plan[:-1, 1]), _spreads(model, rows)
    lefts, rights = (
        [part * spread[:, None] for part, spread in zip(np.split(each, ends), spreads, strict=True)]
        for each in (u, v.T)
    )
    return np.array([[np.linalg.norm(lefts[a] @ rights[b].T) for b in columns] for a in columns])
