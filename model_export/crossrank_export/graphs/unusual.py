"""Rows unlike the log's, on which a graph must hold up too."""

from collections.abc import Sequence

import numpy as np

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import FIRST_ROW, MISSING_ROW, UNKNOWN_ROW, Codes


def unusual_codes(features: Sequence[Feature], usual: Codes, rows: int, seed: int) -> Codes:
    """Combinations never seen, with ever more values missing, unknown, extreme or rare.

    The last three rows are all missing; all unknown with the lowest numbers; and with the highest.
    """
    random = np.random.default_rng(seed)
    shape = rows, len(features)
    source = random.integers(len(usual.index), size=shape), np.arange(len(features))
    index, amount = usual.index[source], usual.amount[source]

    is_number = np.array([feature.is_numeric for feature in features])
    last = np.array([feature.rows - 1 for feature in features])
    ends = np.array(
        [
            np.full(len(features), MISSING_ROW),
            np.where(is_number, FIRST_ROW, UNKNOWN_ROW),
            np.where(is_number, last, UNKNOWN_ROW),
        ]
    )
    any_row = random.integers(np.where(is_number, FIRST_ROW, 0), last + 1, size=shape)
    odd = np.where(
        random.random(shape) < 0.25, any_row, ends[random.integers(3, size=shape), source[1]]
    )
    replaced = random.random(shape) < np.linspace(0, 1, rows)[:, None] ** 3
    index[replaced], amount[replaced] = odd[replaced], 0
    index[-3:], amount[-3:] = ends, 0
    return Codes(index, amount, usual.rows)
