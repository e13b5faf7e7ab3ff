"""Logistic regression on table rows, with a prior for each feature that is learned from the log.

On a small log it is hard to beat on ids: it shrinks each by just as much as its rows warrant, and
switches off a feature that says nothing.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import FIRST_ROW, Codes
from crossrank_service.native.kernel import Doubles
from crossrank_service.quality import sigmoid

from ...dataset.spool import Examples

_SWEEPS, _FIRST_VARIANCE, _LEAST_VARIANCE = 25, 0.05, 1e-5


def design(feature: Feature, codes: Codes, column: int) -> sparse.csr_array:
    """[rows, table rows]. A number is a sum of steps, one a knot, so that its curve is smooth."""
    index, amount = codes.index[:, column], codes.amount[:, column]
    if feature.length:
        return sparse.csr_array(codes.weights(column, feature.length))
    if feature.is_numeric:
        steps = ((index + amount)[:, None] - np.arange(FIRST_ROW, feature.rows - 1)).clip(
            0, 1
        ) - 0.5
        return sparse.csr_array(np.c_[steps * (index >= FIRST_ROW)[:, None], index < FIRST_ROW])
    sizes = np.maximum(amount, 1).astype(np.int64)
    starts = np.r_[0, np.cumsum(sizes)]
    rows, is_listed = index.repeat(sizes), (amount > 0).repeat(sizes)
    rows[is_listed] = codes.rows[
        (rows + np.arange(len(rows)) - starts[:-1].repeat(sizes))[is_listed]
    ]
    return sparse.csr_array(((sizes**-0.5).repeat(sizes), rows, starts), (len(index), feature.rows))


class Additive:
    def __init__(self, features: Sequence[Feature], rows: Examples) -> None:
        """By Newton steps on one feature at a time, and MacKay's update of its prior."""
        self._features, labels, weights = features, rows.labels[:, 0], rows.weights[:, 0]
        designs = [design(each, rows.codes, at) for at, each in enumerate(features)]
        squares = [each.power(2).T for each in designs]
        rate = (labels @ weights + 0.5) / (weights.sum() + 1)
        self._bias = float(np.log(rate / (1 - rate)))
        self._effects = [np.zeros(each.shape[1]) for each in designs]
        logits, variances = np.full(len(rows), self._bias), np.full(len(features), _FIRST_VARIANCE)
        for sweep in range(_SWEEPS):
            for at, (x, effects) in enumerate(zip(designs, self._effects, strict=True)):
                chances = sigmoid(logits)
                errors, curvature = weights * (labels - chances), weights * chances * (1 - chances)
                gradient, evidence = x.T @ errors - effects / variances[at], squares[at] @ curvature
                step = (gradient / (evidence + 1 / variances[at])).clip(-1, 1)
                # Columns of one feature overlap, so the step's length is found along it.
                moves = x @ step
                length = min(
                    gradient @ step / (curvature @ moves**2 + step @ step / variances[at] + 1e-12),
                    1,
                )
                effects += length * step
                logits += length * moves
                if sweep > 1:
                    determined = (evidence / (evidence + 1 / variances[at])).sum()
                    variances[at] = max(
                        (effects @ effects + 0.01) / (determined + 1), _LEAST_VARIANCE
                    )
            chances = sigmoid(logits)
            shift = float(weights @ (labels - chances) / (weights @ (chances * (1 - chances)) + 1))
            self._bias, logits = self._bias + shift, logits + shift

    def logits(self, codes: Codes) -> Doubles:
        parts = zip(self._features, self._effects, strict=True)
        return self._bias + sum(
            design(each, codes, at) @ effects for at, (each, effects) in enumerate(parts)
        )  # type: ignore[return-value]
