"""Platt scaling: a slope and an intercept for the logit."""

import numpy as np

from crossrank_service.native.kernel import Floats
from crossrank_service.quality import sigmoid

# The precision of the prior that the slope is 1 and the intercept 0.
_PRIOR = np.diag([1 / 0.1**2, 1.0])
# How far the training rows' level is taken to be from that of new rows, in the logit.
_TRAINING_ROWS_OFF_BY = 0.025


def platt(logits: Floats, labels: Floats) -> tuple[float, float]:
    centre = float(logits.mean())
    inputs = np.stack([logits - centre, np.ones_like(logits)], axis=1).astype(np.float64)
    change = np.zeros(2)
    for _ in range(30):  # Newton's method, with short steps so that it cannot overshoot
        probabilities = sigmoid(logits + inputs @ change)
        gradient = inputs.T @ (probabilities - labels) + _PRIOR @ change
        curvature = (inputs.T * (probabilities * (1 - probabilities))) @ inputs + _PRIOR
        step = np.linalg.solve(curvature, gradient)
        change -= step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return 1 + change[0], change[1] - change[0] * centre


def calibrate(valid: tuple[Floats, Floats], train: tuple[Floats, Floats]) -> tuple[float, float]:
    """From logits and labels. The slope is the validation rows', as training rows flatter it.

    A few hundred validation clicks fix the level only to within several percent, so the training
    rows have a say in the intercept, which fades as validation rows grow.
    """
    slope, intercept = platt(*valid)
    on_valid, on_train = (sigmoid(slope * logits + intercept) for logits, _ in (valid, train))
    valid_precision, train_precision = ((p * (1 - p)).sum() + 1 for p in (on_valid, on_train))
    training_shift = (train[1] - on_train).sum() / train_precision
    trust = 1 / (1 / train_precision + _TRAINING_ROWS_OFF_BY**2)
    return slope, intercept + training_shift * trust / (trust + valid_precision)


def calibrated_loss(logits: Floats, labels: Floats) -> float:
    if not np.isfinite(logits).all():
        return float("inf")
    slope, intercept = platt(logits, labels)
    calibrated = slope * logits + intercept
    return float(np.mean(np.logaddexp(0, calibrated) - labels * calibrated))
