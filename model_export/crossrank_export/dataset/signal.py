"""What one column alone says about the label, measured on rows that it was not fitted to."""

import numpy as np
from numpy.typing import NDArray

from crossrank_service.native.kernel import Floats, Ints, Mask
from crossrank_service.quality import auc

_PRIOR_ROWS, _BINS, _FOLDS = 10, 64, 10
_LEAK_AUC, _LEAK_MIN_ROWS = 0.98, 10
_OUTCOME_MIN_ROWS, _OUTCOME_SURPRISE = 12, 30


def binned(numbers: NDArray[np.float64]) -> Ints:
    edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, _BINS + 1), method="lower"))
    return np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))


def held_out_rates(cells: Ints, labels: Floats, seed: int = 0) -> list[NDArray[np.float64]]:
    """Each row's cell's smoothed click rate, and its size, outside that row's own fold.

    `cells` may run on past `labels`, with rows that are in no fold.
    """
    labelled, size = cells[: len(labels)], cells.max() + 1
    own = labelled * _FOLDS + np.random.default_rng(seed).integers(_FOLDS, size=len(labels))

    def elsewhere(weights: Floats) -> NDArray[np.float64]:
        totals = np.bincount(labelled, weights, size)[cells].astype(np.float64)
        totals[: len(labels)] -= np.bincount(own, weights)[own]
        return totals

    clicks, rows = elsewhere(labels), elsewhere(np.ones_like(labels))
    return [(clicks + _PRIOR_ROWS * labels.mean()) / (rows + _PRIOR_ROWS), rows]


def _predicted(cells: Ints, labels: Floats) -> NDArray[np.float64]:
    """Cells of one row count as one cell."""
    return held_out_rates(np.where(np.bincount(cells)[cells] > 1, cells + 1, 0), labels)[0]


def advantage(cells: Ints, other_cells: Ints, labels: Floats) -> float:
    """By how many standard errors `cells` predict the label better than `other_cells`."""
    gain = np.subtract(*((_predicted(each, labels) - labels) ** 2 for each in (other_cells, cells)))
    return float(gain.mean() / (gain.std() + 1e-12) * np.sqrt(len(gain)))


def gives_label_away(cells: Ints, labels: Floats) -> bool:
    if min(labels.sum(), (1 - labels).sum()) < _LEAK_MIN_ROWS:
        return False
    clicks = labels.astype(np.float64)
    return auc(clicks, 1 - clicks, _predicted(cells, labels)) >= _LEAK_AUC


def only_on_clicks(rows: Mask, is_clicked: Mask) -> bool:
    """Whether all but a stray few of these rows are clicked, far beyond what chance would give."""
    count, unclicked = rows.sum(), (rows & ~is_clicked).sum()
    surprise = -count * np.log(max(is_clicked.mean(), 1e-9))
    return bool(
        count >= _OUTCOME_MIN_ROWS and surprise >= _OUTCOME_SURPRISE and unclicked <= count / 500
    )
