"""Platt scaling: a slope and an intercept for the logit, fitted to validation rows."""

import numpy as np

from crossrank_service.encoder.jit import Floats

# The precision of the prior that the model is calibrated already. It keeps a small validation set
# from adding more noise than it removes.
_PRIOR = np.diag([1 / 0.1**2, 1 / 0.05**2])


def platt(logits: Floats, labels: Floats) -> tuple[float, float]:
    centre = float(logits.mean())
    inputs = np.stack([logits - centre, np.ones_like(logits)], axis=1).astype(np.float64)
    change = np.zeros(2)
    for _ in range(30):  # Newton's method, with short steps so that it cannot overshoot
        probabilities = np.exp(-np.logaddexp(0, -(logits + inputs @ change)))
        gradient = inputs.T @ (probabilities - labels) + _PRIOR @ change
        curvature = (inputs.T * (probabilities * (1 - probabilities))) @ inputs + _PRIOR
        step = np.linalg.solve(curvature, gradient)
        change -= step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return 1 + change[0], change[1] - change[0] * centre


def calibrated_loss(logits: Floats, labels: Floats) -> float:
    if not np.isfinite(logits).all():
        return float("inf")
    slope, intercept = platt(logits, labels)
    calibrated = slope * logits + intercept
    return float(np.mean(np.logaddexp(0, calibrated) - labels * calibrated))
