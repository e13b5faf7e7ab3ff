"""How good a model's probabilities are."""

import numpy as np

from .native.kernel import Doubles, Floats, Ints


def sigmoid(logits: np.ndarray) -> Doubles:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def weights_of(labels: Floats, negative_keep_rate: float) -> Doubles:
    """Each row stands for itself and for the non-clicks that the log dropped."""
    return np.where(labels > 0, 1.0, 1 / negative_keep_rate)


def log_loss(labels: Floats, probabilities: Doubles, weights: Doubles) -> float:
    right = np.where(labels > 0, probabilities, 1 - probabilities)
    return float(np.average(-np.log(np.maximum(right, 1e-15)), weights=weights))


def measure(
    labels: Floats,
    probabilities: Doubles,
    negative_keep_rate: float = 1.0,
    groups: Ints | None = None,
) -> dict[str, float]:
    """A measure that is undefined for these rows, as AUC is for one class, is left out."""
    weights = weights_of(labels, negative_keep_rate)
    rate = float(np.average(labels, weights=weights))
    found = {"rows": len(labels), "logloss": log_loss(labels, probabilities, weights)}
    if 0 < rate < 1:
        found["auc"] = _by_group(labels, probabilities, np.zeros(len(labels), np.int64))[0]
        found["normalized_entropy"] = found["logloss"] / log_loss(
            labels, np.full(len(labels), rate), weights
        )
        found["calibration"] = float(np.average(probabilities, weights=weights)) / rate
        if groups is not None:
            found["gauc"], found["ndcg"] = _by_group(labels, probabilities, groups, weights)
    return {name: value for name, value in found.items() if not np.isnan(value)}


def _by_group(
    labels: Floats, scores: Doubles, groups: Ints, weights: Doubles | None = None
) -> tuple[float, float]:
    """Mean AUC of the groups with both classes, by their size; mean NDCG of those with a click.

    Tied rows share their places. All non-clicks weigh alike, which leaves an AUC as it is.
    """
    order = np.lexsort((-scores, groups))
    clicks, scores, groups = labels[order].astype(np.float64), scores[order], groups[order]
    starts_group = np.r_[True, groups[1:] != groups[:-1]]
    group = np.cumsum(starts_group) - 1
    tie = np.cumsum(starts_group | np.r_[True, scores[1:] != scores[:-1]]) - 1
    place = np.arange(len(order)) - np.flatnonzero(starts_group)[group]

    def over_clicks(of_place: Doubles) -> Doubles:
        shared = np.bincount(tie, of_place) / np.bincount(tie)
        return np.bincount(group, shared[tie] * clicks)  # type: ignore[return-value]

    clicked, size = np.bincount(group, clicks), np.bincount(group)
    misordered = over_clicks(place) - clicked * (clicked - 1) / 2
    pairs = clicked * (size - clicked)
    worth = (size if weights is None else np.bincount(group, weights[order])) * (pairs > 0)
    gain = 1 / np.log2(place + 2)
    best = np.bincount(group, gain * (place < clicked[group]))
    with np.errstate(invalid="ignore"):
        auc = 1 - (worth * misordered / np.maximum(pairs, 1)).sum() / worth.sum()
    return float(auc), float(np.mean(over_clicks(gain)[best > 0] / best[best > 0]))
