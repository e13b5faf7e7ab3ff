"""How good a model's probabilities are.

A row stands for `weight` impressions, of which the share `label` were clicked. So a log of counts
measures exactly as it would with a row for each impression.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .native.kernel import Doubles, Floats, Ints

_NORMAL_95, _EXACT_PLACES = 1.96, 1 << 16


class Outcomes(NamedTuple):
    labels: Floats
    """[rows, labels], the main one first."""
    weights: Doubles
    """[rows]"""

    def take(self, rows: Any) -> Outcomes:
        return Outcomes(self.labels[rows], self.weights[rows])

    def counts(self, label: int, negative_keep_rate: float = 1.0) -> tuple[Doubles, Doubles]:
        """Each row's impressions with and without a label, including those that the log dropped."""
        main, own = (self.labels[:, at].astype(np.float64) for at in (0, label))
        with_main = np.minimum(own, main)
        positive = with_main + (own - with_main) / negative_keep_rate
        everyone = main + (1 - main) / negative_keep_rate
        return self.weights * positive, self.weights * np.maximum(everyone - positive, 0)


def joined(parts: Sequence[Outcomes]) -> Outcomes:
    return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))


def sigmoid(logits: np.ndarray) -> Doubles:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def losses(positive: Doubles, negative: Doubles, probabilities: Doubles | float) -> Doubles:
    hit, miss = (np.log(np.maximum(each, 1e-15)) for each in (probabilities, 1 - probabilities))
    return -(positive * hit + negative * miss)


def log_loss(positive: Doubles, negative: Doubles, probabilities: Doubles | float) -> float:
    return float(losses(positive, negative, probabilities).sum() / (positive + negative).sum())


def auc(positive: Doubles, negative: Doubles, scores: Doubles) -> float:
    ties = _Ties(scores, np.zeros(len(scores), np.int64))
    return ties.mean_auc(positive, negative)


def measure(
    names: Sequence[str],
    outcomes: Outcomes,
    probabilities: Sequence[Doubles] | Doubles,
    negative_keep_rate: float = 1.0,
    groups: Ints | None = None,
    are_counts: bool = False,
) -> dict[str, Any]:
    """The main label's metrics; with several, each one's under `labels` too.

    `probabilities` has a row for each label. `are_counts` says that the weights are impressions. A
    measure that is undefined for these rows, as AUC is for one class, is left out.
    """
    by_label = {
        name: _measure(outcomes, at, probabilities[at], negative_keep_rate, groups, are_counts)
        for at, name in enumerate(names)
    }
    return by_label[names[0]] | ({"labels": by_label} if len(names) > 1 else {})


def _measure(
    outcomes: Outcomes,
    label: int,
    probabilities: Doubles,
    keep_rate: float,
    groups: Ints | None,
    are_counts: bool,
) -> dict[str, float]:
    positive, negative = outcomes.counts(label, keep_rate)
    weights, logged = positive + negative, outcomes.counts(label)
    rate = float(positive.sum() / weights.sum())
    found: dict[str, float] = {"rows": len(weights)}
    if are_counts:
        found["impressions"] = round(outcomes.weights.sum())
    found["clicks"] = round(logged[0].sum()) if are_counts else int(np.count_nonzero(logged[0]))
    found["logloss"] = log_loss(positive, negative, probabilities)
    if 0 < rate < 1:
        found["auc"] = area = auc(positive, negative, probabilities)
        # Kish's effective sample size, where weights are not counts.
        sizes = [each.sum() if are_counts else each.sum() ** 2 / (each @ each) for each in logged]
        margin = _NORMAL_95 * _standard_error(area, *map(float, sizes))
        found["auc_low"], found["auc_high"] = max(area - margin, 0), min(area + margin, 1)
        found["normalized_entropy"] = found["logloss"] / log_loss(positive, negative, rate)
        found["calibration"] = float(np.average(probabilities, weights=weights)) / rate
        if groups is not None:
            ties = _Ties(probabilities, groups)
            found["gauc"] = ties.mean_auc(positive, negative)
            found["ndcg"] = ties.mean_ndcg(outcomes.labels[:, label], outcomes.weights)
    return {name: value for name, value in found.items() if not np.isnan(value)}


def _standard_error(area: float, clicks: float, others: float) -> float:
    """Of an AUC, by Hanley and McNeil (1982)."""
    of_clicks, of_others = area / (2 - area) - area**2, 2 * area**2 / (1 + area) - area**2
    variance = area * (1 - area) + (clicks - 1) * of_clicks + (others - 1) * of_others
    return float(np.sqrt(max(variance, 0) / (clicks * others)))


class _Ties:
    """Rows by group and then best first, in runs of equal scores, which share their places."""

    def __init__(self, scores: Doubles, groups: Ints) -> None:
        self._order = np.lexsort((-scores, groups))
        scores, groups = scores[self._order], groups[self._order]
        starts_group = np.r_[True, groups[1:] != groups[:-1]]
        self._starts = np.flatnonzero(starts_group | np.r_[True, scores[1:] != scores[:-1]])
        self._firsts = np.flatnonzero(starts_group[self._starts])
        """Each group's first run."""

    def _of_runs(self, of_rows: Doubles) -> Doubles:
        return np.add.reduceat(of_rows[self._order], self._starts)

    def _of_groups(self, of_runs: Doubles) -> Doubles:
        return np.add.reduceat(of_runs, self._firsts)

    def _above(self, of_runs: Doubles) -> Doubles:
        """For each run, the sum over the better runs of its group."""
        before = np.cumsum(of_runs) - of_runs
        return before - before[self._firsts].repeat(np.diff(self._firsts, append=len(before)))

    def mean_auc(self, positive: Doubles, negative: Doubles) -> float:
        """Of the groups with both classes, by their weight."""
        clicks, others = self._of_runs(positive), self._of_runs(negative)
        ordered = self._of_groups(others * (self._above(clicks) + clicks / 2))
        clicks, others = self._of_groups(clicks), self._of_groups(others)
        if not (mixed := clicks * others > 0).any():
            return np.nan
        return float(
            np.average(ordered[mixed] / (clicks * others)[mixed], weights=(clicks + others)[mixed])
        )

    def mean_ndcg(self, labels: Floats, weights: Doubles) -> float:
        """Of the groups with a click. A row takes as many places as it weighs, if that is whole."""
        places = np.ones_like(weights) if (weights % 1).any() else weights
        clicks, size = self._of_runs(labels * places), self._of_runs(places)
        above = self._above(size)
        gained = clicks * (_gain(above + size) - _gain(above)) / np.maximum(size, 1)
        best = _gain(self._of_groups(clicks))
        worth = self._of_groups(self._of_runs(weights)) / np.maximum(self._of_groups(size), 1)
        if not (clicked := best * worth > 0).any():
            return np.nan
        return float(
            np.average(self._of_groups(gained)[clicked] / best[clicked], weights=worth[clicked])
        )


def _gain(places: Doubles) -> Doubles:
    """The discounted gain of so many top places, all clicked."""
    ends = np.r_[np.arange(_EXACT_PLACES), np.geomspace(_EXACT_PLACES, 1e15, 4000)]
    each = np.diff(ends) / np.log2((ends[1:] + ends[:-1] + 3) / 2)
    return np.interp(places, ends, np.r_[0, np.cumsum(each)])
