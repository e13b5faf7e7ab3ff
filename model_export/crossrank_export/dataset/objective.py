"""What training fits: for each label, a target and a weight on each row.

Where a label only ever occurs with an earlier one, its parent, it is fitted on the parent's rows
alone. Its probability is the product of the two, and so is never the greater.
"""

from dataclasses import dataclass, replace

import numpy as np

from crossrank_service.native.kernel import Ints
from crossrank_service.quality import Outcomes

from .spool import Examples

_ROWS_OF_A_SMALL_REPORT, _FEW_IMPRESSIONS = 60_000, 4


class LabelCounter:
    """Sums up the training rows' outcomes."""

    def __init__(self, labels: int, negative_keep_rate: float) -> None:
        self._keep_rate = negative_keep_rate
        self.rows, self.weight = 0, 0.0
        self._counts = np.zeros((labels, 2))
        self._is_within = np.tri(labels, k=-1, dtype=np.bool_)

    def add(self, outcomes: Outcomes) -> None:
        labels = outcomes.labels
        self.rows, self.weight = self.rows + len(labels), self.weight + outcomes.weights.sum()
        self._counts += [
            np.sum(outcomes.counts(at, self._keep_rate), axis=1) for at in range(len(self._counts))
        ]

    def compare(self, labels: np.ndarray) -> None:
        """Give it every row's labels, to find which label implies which."""
        self._is_within &= (labels[:, :, None] <= labels[:, None, :]).all(axis=0)

    @property
    def clicks(self) -> list[float]:
        return self._counts[:, 0].tolist()  # type: ignore[no-any-return]

    @property
    def click_rates(self) -> list[float]:
        return (self._counts[:, 0] / self._counts.sum(axis=1)).tolist()  # type: ignore[no-any-return]

    def parents(self) -> Ints:
        """For each label, the rarest earlier one that it never occurs without, or -1."""
        sizes = np.where(self._is_within, self._counts[:, 0], np.inf)
        return np.where(self._is_within.any(axis=1), sizes.argmin(axis=1), -1)

    def heaviest_row(self) -> float:
        """Rows that weigh more are trained on as several, which at most doubles a large log.

        One row that outweighs its whole batch would make a noisy step, and a report of a few rows
        would get far fewer steps than its impressions do.
        """
        return max(self.weight / max(self.rows, _ROWS_OF_A_SMALL_REPORT), 1)


@dataclass(frozen=True)
class Objective:
    parent_of: Ints
    negative_keep_rate: float

    def of(self, rows: Examples) -> Examples:
        """The main label is fitted as it was logged, and its logit is shifted afterwards."""
        outcomes, keep_rate = rows.outcomes, self.negative_keep_rate
        clicks, weights = [outcomes.counts(0)[0]], [rows.weights]
        for label, parent in list(enumerate(self.parent_of))[1:]:
            positive, negative = outcomes.counts(label, keep_rate)
            clicks.append(positive)
            weights.append(positive + negative if parent < 0 else clicks[parent])
        by_label = np.stack(weights, axis=1)
        targets = (np.stack(clicks, axis=1) / np.maximum(by_label, 1e-30)).clip(0, 1)
        return replace(rows, labels=targets.astype(np.float32), weights=by_label)


def evened(rows: Examples, heaviest: float) -> Examples:
    """With each row that weighs over `heaviest` shared between copies of it."""
    copies = np.ceil(rows.weights / heaviest).astype(np.int64)
    if (copies == 1).all():
        return rows
    source = np.arange(len(rows)).repeat(copies)
    even = replace(rows, weights=rows.weights / copies).take(source)
    if heaviest > _FEW_IMPRESSIONS:
        return even
    # Copies of so few impressions take whole clicks, which makes them the expanded log itself.
    place = np.arange(len(source)) - (np.cumsum(copies) - copies)[source]
    return replace(
        even,
        labels=(even.labels * copies[source, None] - place[:, None]).clip(0, 1).astype(np.float32),
    )
