"""Rows that the log might have had, for the teacher to label."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import FIRST_ROW, UNKNOWN_ROW, Codes

from ...dataset.spool import Examples
from .crosses import Cross

_ROUND_ROWS = 2000


def made_up_codes(
    features: Sequence[Feature], rows: Examples, crosses: Sequence[Cross], count: int, seed: int
) -> Codes:
    """Each is one real row with some of another's values. What belongs together moves together."""
    random, (index, amount, listed) = np.random.default_rng(seed), rows.codes
    chances = rows.weights[:, 0] / rows.weights[:, 0].sum()
    blocks = _blocks(features, index) + [list(each) for each in crosses]
    counted = [at for at, each in enumerate(features) if each.counted]
    blocks += [
        list(key) for _, key in groupby(counted, lambda at: features[at].name.rpartition(":")[0])
    ]
    first, second = random.choice(len(rows), (2, count), p=chances)
    is_swapped = random.random((count, len(features))) < random.uniform(0.1, 0.5, (count, 1))
    for start in range(0, count, _ROUND_ROWS):
        some = is_swapped[start : start + _ROUND_ROWS]
        for at in random.permutation(len(blocks)):
            whole = random.random(len(some)) < 0.8
            some[np.ix_(whole, blocks[at])] = some[whole, blocks[at][0], None]
    source = np.where(is_swapped, second[:, None], first[:, None]), np.arange(len(features))
    new_index = index[source]
    for column, feature in enumerate(features):
        if feature.type == "category":
            # Later rows bring new values about as often as these have values that occur once.
            is_single = np.bincount(index[:, column])[new_index[:, column]] == 1
            is_single &= new_index[:, column] >= FIRST_ROW
            new_index[is_single & (random.random(count) < 0.4), column] = UNKNOWN_ROW
    return Codes(new_index, amount[source], listed)


def _blocks(features: Sequence[Feature], index: np.ndarray) -> list[list[int]]:
    """Each category of many values, with the features it decides, as an item does its price."""
    blocks, index = [], index[:20_000]
    for column, feature in enumerate(features[:100]):
        if feature.type == "category" and feature.known > 30:
            known = index[index[:, column] >= FIRST_ROW]
            ordered = known[np.argsort(known[:, column], kind="stable")]
            is_repeat = np.diff(ordered[:, column]) == 0
            if is_repeat.sum() > 20:
                agree = (np.diff(ordered, axis=0)[is_repeat] == 0).mean(axis=0)
                blocks.append([column, *np.flatnonzero(agree > 0.95).tolist()])
    return blocks
