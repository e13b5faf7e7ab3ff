"""The inputs on which an int8 graph was checked. Rows beyond them are scored in fp32.

A category's or a number's vector lies within its table, which export can search. A list's or a
text's is a sum that a request can make as large as it likes, by repeating a word.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..features.feature import Feature
from ..native.kernel import Doubles, Floats, Indices, Mask, kernel

# A row of a plan: where a bag's vector lies among its side's columns, and its bounds.
_START, _END, _LOW, _HIGH, _SQUARED_NORM = range(5)


class Bounds(NamedTuple):
    """On each element of one list's or text's vector, and on its length."""

    low: float
    high: float
    norm: float


@kernel
def _is_beyond(vector: Floats, plan: Doubles) -> bool:
    beyond = False
    for bag in range(len(plan)):
        low, high = np.float32(plan[bag, _LOW]), np.float32(plan[bag, _HIGH])
        square = np.float32(0)
        for x in vector[int(plan[bag, _START]) : int(plan[bag, _END])]:
            beyond |= bool((x < low) | (x > high))
            square += x * x
        beyond |= square > plan[bag, _SQUARED_NORM]
    return beyond


@kernel
def _mark(
    contexts: Floats,
    of_contexts: Doubles,
    owner: Indices,
    candidates: Floats,
    of_candidates: Doubles,
    out: Mask,
) -> int:
    """`owner`, `candidates` and `out` have a row each. Returns how many are marked."""
    count, context_is_beyond = 0, False
    for row in range(len(out)):
        if row == 0 or owner[row] != owner[row - 1]:
            context_is_beyond = _is_beyond(contexts[owner[row]], of_contexts)
        out[row] = context_is_beyond or _is_beyond(candidates[row], of_candidates)
        count += out[row]
    return count


class Envelope:
    def __init__(self, features: Sequence[Feature], bounds: Mapping[str, Bounds]) -> None:
        plans = []
        for context in (True, False):
            plan, start = [], 0
            for feature in (each for each in features if each.context == context):
                if within := bounds.get(feature.name):
                    plan.append(
                        (start, start + feature.dim, within.low, within.high, within.norm**2)
                    )
                start += feature.dim
            plans.append(np.array(plan, np.float64).reshape(-1, 5))
        self._of_contexts, self._of_candidates = plans

    def beyond(self, contexts: Floats, candidates: Floats, owner: Indices) -> Mask | None:
        """Which rows of a tuned graph's inputs are beyond it, if any is."""
        out = np.empty(len(owner), np.bool_)
        found = _mark(contexts, self._of_contexts, owner, candidates, self._of_candidates, out)
        return out if found else None
