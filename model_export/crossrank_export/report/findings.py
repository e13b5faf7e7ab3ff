"""What the report says about a model, as numbers."""

import numpy as np
import torch

from crossrank_service.features.vocabulary import Codes
from crossrank_service.model.runtime import TunedGraph
from crossrank_service.quality import log_loss, sigmoid, weights_of

from ..dataset.spool import Examples
from ..graphs.tuned import tuned_logits
from ..networks.towers import DcnV2
from ..networks.trained import Trained

_BINS, _SHUFFLED_CELLS = 10, 200_000


def calibration(
    model: Trained, graph: TunedGraph, rows: Examples
) -> tuple[list[float], list[float]]:
    """Predicted and observed click rates, in bins of equal size."""
    predicted = sigmoid(tuned_logits(graph, model, rows.codes))
    weights = weights_of(rows.labels, model.config.data.negative_keep_rate)
    bins = np.array_split(np.argsort(predicted), min(_BINS, len(rows)))
    x, y = (
        [float(np.average(of[each], weights=weights[each])) for each in bins]
        for of in (predicted, rows.labels)
    )
    return x, y


def importance(model: Trained, graph: TunedGraph, rows: Examples) -> list[float]:
    """How much the log loss rises when one feature's values are shuffled among the rows."""
    features, random = model.vocabulary.features, np.random.default_rng(0)
    rows = rows.take(random.permutation(len(rows))[: _SHUFFLED_CELLS // len(features)])
    weights = weights_of(rows.labels, model.config.data.negative_keep_rate)

    def loss(shuffled: list[int]) -> float:
        index, amount = rows.codes.index.copy(), rows.codes.amount.copy()
        for array in (index, amount):
            array[:, shuffled] = np.roll(array[:, shuffled], 1, axis=0)
        logits = tuned_logits(graph, model, Codes(index, amount, rows.codes.rows))
        return log_loss(rows.labels, sigmoid(logits), weights)

    base = loss([])
    return [loss([column]) - base for column in range(len(features))]


def cross_matrices(model: Trained) -> list[np.ndarray]:
    layers = model.tower.cross if isinstance(model.tower, DcnV2) else ()
    with torch.no_grad():
        return [layer.matrix().numpy(force=True) for layer in layers]  # type: ignore[operator]


def cross_strengths(model: Trained, first_matrix: np.ndarray, rows: Examples) -> np.ndarray:
    """The norm of each pair of features' block of W, scaled by how much their embeddings vary."""
    spread = model.embeddings.vectors(rows.codes.take(slice(5000))).std(axis=0)
    squares = (spread[:, None] * first_matrix * spread) ** 2
    dims = model.embeddings.plan[:, 1]
    starts = np.cumsum(dims) - dims
    return np.sqrt(np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1))
