"""Finds combinations of features that say more together than apart, for the teachers to use."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import FIRST_ROW, UNKNOWN_ROW, Codes
from crossrank_service.native.kernel import Doubles, Ints
from crossrank_service.quality import sigmoid

from ...dataset.spool import Examples

Cross = tuple[int, ...]
_MOST_CROSSES, _MOST_FEATURES, _MOST_ROWS, _GROWN_PAIRS = 10, 40, 30_000, 4
_SURE, _PRIOR, _KNOTS_A_BIN = 4.5, 3.0, 4
_ODD = 0x2545F4914F6CDD1D


def _values(features: Sequence[Feature], codes: Codes, column: int) -> Ints:
    index = codes.index[:, column].astype(np.int64)
    return (index + FIRST_ROW) // _KNOTS_A_BIN if features[column].is_numeric else index


def _hashes(features: Sequence[Feature], codes: Codes, cross: Cross) -> Ints:
    hashes = np.zeros(len(codes.index), np.int64)
    for column in cross:
        hashes = (hashes + _values(features, codes, column) + 1) * _ODD
    return hashes


def find_crosses(features: Sequence[Feature], rows: Examples, logits: Doubles) -> list[Cross]:
    """Greedily, by what each explains of the errors that `logits` and the earlier ones leave."""
    order = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    rows, logits = rows.take(order), logits[order]
    columns = [at for at, each in enumerate(features) if not each.is_bag][:_MOST_FEATURES]
    values = {at: _values(features, rows.codes, at) + 1 for at in columns}
    bits, found = len(rows).bit_length() + 2, list[Cross]()

    def sums(hashes: Ints, *terms: Doubles) -> list[Doubles]:
        """For each row, the sum of each term over the other rows of its cell."""
        cells = hashes >> 64 - bits & (1 << bits) - 1
        return [np.bincount(cells, each)[cells] - each for each in terms]

    def merit(hashes: Ints) -> float:
        """By how many standard errors the other rows of a cell foretell each row's error."""
        shared, evidence = sums(hashes, errors, curvature)
        effects = shared / (evidence + _PRIOR)
        return float(errors @ effects / np.sqrt(2 * curvature @ effects**2 + 1e-12))

    def grown(cross: Cross) -> tuple[float, Cross]:
        hashes = _hashes(features, rows.codes, cross)
        longer = ((merit((hashes + values[at]) * _ODD), at) for at in columns if at not in cross)
        (more, column), own = max(longer, default=(-np.inf, 0)), merit(hashes)
        return grown((*cross, column)) if more > own else (own, cross)

    pairs: list[Cross] = list(combinations(columns, 2))
    while pairs and len(found) < _MOST_CROSSES:
        chances, weights = sigmoid(logits), rows.weights[:, 0]
        errors, curvature = (
            weights * (rows.labels[:, 0] - chances),
            weights * chances * (1 - chances),
        )
        pairs.sort(key=lambda pair: -merit((values[pair[0]] * _ODD + values[pair[1]]) * _ODD))
        del pairs[100:]
        best, cross = max(map(grown, pairs[:_GROWN_PAIRS]))
        if best < _SURE or set(cross) in map(set, found):
            break
        found.append(cross)
        shared, evidence = sums(_hashes(features, rows.codes, cross), errors, curvature)
        logits = logits + shared / (evidence + _PRIOR)
    return found


class Crossed:
    """The features, and then each cross as one more category."""

    def __init__(self, features: Sequence[Feature], crosses: Sequence[Cross], codes: Codes) -> None:
        self._own, self._crosses = features, crosses
        self._known = [np.unique(_hashes(features, codes, cross)) for cross in crosses]
        self.features = [
            *features,
            *(Feature(name="", type="category", known=len(each)) for each in self._known),
        ]

    def codes(self, codes: Codes) -> Codes:
        index = [codes.index]
        for cross, known in zip(self._crosses, self._known, strict=True):
            hashes = _hashes(self._own, codes, cross)
            at = np.searchsorted(known, hashes)
            index.append(
                np.where(known.take(at, mode="clip") == hashes, FIRST_ROW + at, UNKNOWN_ROW)[
                    :, None
                ]
            )
        amount = np.pad(codes.amount, ((0, 0), (0, len(self._crosses))))
        return Codes(np.hstack(index).astype(np.int32), amount, codes.rows)
