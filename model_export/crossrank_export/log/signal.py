"""What one column alone says about the label, measured on rows that it was not fitted to."""

import numpy as np
from numpy.typing import NDArray

from crossrank_service.encoder.jit import Floats, Ints
from crossrank_service.quality import measure

_PRIOR_ROWS, _BINS, _FOLDS = 10, 64, 5
_LEAK_AUC, _LEAK_MIN_ROWS = 0.98, 10


def binned(numbers: NDArray[np.float64]) -> Ints:
    edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, _BINS + 1), method="lower"))
    return np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))


def _held_out_rates(cells: Ints, labels: Floats) -> NDArray[np.float64]:
    """Each row's cell's click rate in the other folds. Cells of one row count as one cell."""
    cells = np.where(np.bincount(cells)[cells] > 1, cells + 1, 0)
    fold = np.random.default_rng(0).integers(_FOLDS, size=len(cells))
    own = cells * _FOLDS + fold
    clicks = np.bincount(cells, labels)[cells] - np.bincount(own, labels)[own]
    rows = np.bincount(cells)[cells] - np.bincount(own)[own]
    return (clicks + _PRIOR_ROWS * labels.mean()) / (rows + _PRIOR_ROWS)  # type: ignore[no-any-return]


def advantage(cells: Ints, other_cells: Ints, labels: Floats) -> float:
    """By how many standard errors `cells` predict the label better than `other_cells`."""
    gain = np.subtract(
        *((_held_out_rates(each, labels) - labels) ** 2 for each in (other_cells, cells))
    )
    return float(gain.mean() / (gain.std() + 1e-12) * np.sqrt(len(gain)))


def gives_label_away(cells: Ints, labels: Floats) -> bool:
    if min(labels.sum(), (1 - labels).sum()) < _LEAK_MIN_ROWS:
        return False
    return measure(labels, _held_out_rates(cells, labels))["auc"] >= _LEAK_AUC
