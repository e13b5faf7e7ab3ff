"""Platt scaling: a slope and an intercept for the logit."""

from typing import NamedTuple

import numpy as np

from crossrank_service.native.kernel import Doubles, Floats
from crossrank_service.quality import sigmoid

from ..dataset.spool import Examples

# The precision of the prior that the slope is 1 and the intercept 0.
_PRIOR = np.diag([1 / 0.1**2, 1.0])
# How far the training rows' level is taken to be from that of new rows, in the logit.
_TRAINING_ROWS_OFF_BY = 0.025


class Scored(NamedTuple):
    """One label's logits on some rows, with their targets and weights."""

    logits: Floats
    labels: Floats
    weights: Doubles


def by_label(logits: Floats, rows: Examples) -> list[Scored]:
    return list(map(Scored, logits.T, rows.labels.T, rows.weights.T, strict=True))


def platt(scored: Scored) -> tuple[float, float]:
    logits, labels, weights = scored
    centre = float(logits @ weights / (weights.sum() + 1e-9))
    inputs = np.stack([logits - centre, np.ones_like(logits)], axis=1).astype(np.float64)
    change = np.zeros(2)
    for _ in range(30):  # Newton's method, with short steps so that it cannot overshoot
        probabilities = sigmoid(logits + inputs @ change)
        gradient = inputs.T @ (weights * (probabilities - labels)) + _PRIOR @ change
        curvature = (inputs.T * (weights * probabilities * (1 - probabilities))) @ inputs + _PRIOR
        step = np.linalg.solve(curvature, gradient)
        change -= step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return 1 + change[0], change[1] - change[0] * centre


def calibrate(valid: Scored, train: Scored) -> tuple[float, float]:
    """The slope is the validation rows', as training rows flatter it.

    A few hundred validation clicks fix the level only to within several percent, so the training
    rows have a say in the intercept, which fades as validation rows grow.
    """
    slope, intercept = platt(valid)
    on_valid, on_train = (sigmoid(slope * each.logits + intercept) for each in (valid, train))
    valid_precision = valid.weights @ (on_valid * (1 - on_valid)) + 1
    train_precision = train.weights @ (on_train * (1 - on_train)) + 1
    training_shift = train.weights @ (train.labels - on_train) / train_precision
    trust = 1 / (1 / train_precision + _TRAINING_ROWS_OFF_BY**2)
    return slope, float(intercept + training_shift * trust / (trust + valid_precision))


def calibrated_loss(logits: Floats, rows: Examples) -> float:
    """Summed over the labels, for each impression."""
    if not np.isfinite(logits).all():
        return float("inf")
    total = 0.0
    for scored in by_label(logits, rows):
        slope, intercept = platt(scored)
        calibrated = slope * scored.logits + intercept
        total += float(scored.weights @ (np.logaddexp(0, calibrated) - scored.labels * calibrated))
    return total / float(rows.weights[:, 0].sum())
