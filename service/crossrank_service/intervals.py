"""Two versions' click rates, calibrations and log losses, and 95% intervals for the differences.

One user's rows are alike, as are one request's, so the *unit* of chance is the user or the request.
Each measure is a ratio of sums over rows. Its error is found by the jackknife, leaving out one unit
at a time, which holds whether the two sides have the same units, others, or some of each.
"""

from typing import NamedTuple

import numpy as np

from .native.kernel import Doubles, Ints
from .quality import losses

_NORMAL_95, FEWEST_UNITS = 1.959964, 10


class Side(NamedTuple):
    """One version's rows, for one label."""

    units: Ints
    positive: Doubles
    negative: Doubles
    probabilities: Doubles

    def take(self, rows: np.ndarray) -> Side:
        return Side(*(each[rows] for each in self))

    def weighted(self, weights: Doubles) -> Side:
        scaled = self._replace(positive=self.positive * weights, negative=self.negative * weights)
        return scaled.take(weights > 0)

    def ratios(self) -> dict[str, tuple[Doubles, Doubles]]:
        """For each measure, what each row adds above the line and below it."""
        seen = self.positive + self.negative
        return {
            "click_rate": (self.positive, seen),
            "calibration": (seen * self.probabilities, self.positive),
            "logloss": (losses(self.positive, self.negative, self.probabilities), seen),
        }

    def measures(self) -> dict[str, float]:
        sums = {name: (a.sum(), b.sum()) for name, (a, b) in self.ratios().items()}
        return {name: float(above / below) for name, (above, below) in sums.items() if below}


def differences(base: Side, other: Side) -> dict[str, dict[str, float]]:
    """By measure: each side's, `other`'s less `base`'s, and its interval if the rows are enough."""
    units, places = np.unique(np.r_[base.units, other.units], return_inverse=True)
    unit_of, found = np.split(places, [len(base.units)]), {}
    values, ratios = (base.measures(), other.measures()), (base.ratios(), other.ratios())
    # A rate is known only as well as its rarer outcome is.
    fewest = min(
        np.count_nonzero(np.bincount(own, outcome))
        for own, side in zip(unit_of, (base, other), strict=True)
        for outcome in (side.positive, side.negative)
    )
    for name in filter(values[1].__contains__, values[0]):
        first, second = (each[name] for each in values)
        found[name] = {"base": first, "value": second, "difference": second - first}
        if fewest >= FEWEST_UNITS:
            moves, shares = [], []
            for own, value, ratio in zip(unit_of, (first, second), ratios, strict=True):
                above, below = (np.bincount(own, each, len(units)) for each in ratio[name])
                moves.append((above - value * below) / (below.sum() - below))
                shares.append(below / below.sum())
            error = np.std(moves[1] - moves[0]) * np.sqrt(len(units) - 1)
            # A few heavy units count as fewer than they are: Kish's effective number.
            freedom = np.clip(1 / max(float(each @ each) for each in shares) - 1, 3, fewest - 1)
            margin = float(_student_95(freedom) * error)
            found[name] |= {"low": second - first - margin, "high": second - first + margin}
    return found


def _student_95(freedom: float) -> float:
    """Student's t, by its series about the normal: within 1% from three degrees of freedom on."""
    z = _NORMAL_95
    terms = z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96
    third = (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return sum(term / freedom**power for power, term in enumerate((*terms, third)))
