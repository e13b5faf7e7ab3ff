"""The embeddings' optimiser. A step costs the same whatever the size of the tables.

It is RMSProp with one accumulator a row, and L2 coupled to it, applied lazily: a row that a batch
does not name would only have decayed, so it does that when it is next needed. The decay is fastest
where gradients are rare, which is what keeps rare ids from memorising their few labels.
"""

import math
from typing import NamedTuple

import numpy as np

from crossrank_service.features.embedding import Embeddings, blend, part_of
from crossrank_service.features.vocabulary import Codes
from crossrank_service.native.kernel import Floats, Indices, Ints, kernel

_MEMORY = 0.99
_FASTEST_DECAY = 100
_START, _DIM, _IS_VECTOR, _FIRST_ROW, _TRAINED = range(5)
_STATE = np.dtype(
    [
        ("square", "f4"),  # the running mean of its squared gradient
        ("stepped", "i4"),  # the step of its last gradient
        ("decayed", "i4"),  # the step up to which it has decayed
        ("slot", "i4"),  # 1 + its place in this batch's sums, or 0
    ],
    align=True,
)


class _Tables(NamedTuple):
    values: Floats
    anchor: Floats
    """What the values decay towards; empty for zero."""
    plan: Ints
    states: np.ndarray
    rate: float
    l2: float


@kernel
def _step_size(tables: _Tables, square: float, step: int) -> float:
    unbiased = square / (1 - _MEMORY**step) if 0 < step < 1000 else square
    return tables.rate / (math.sqrt(unbiased) + tables.l2 / _FASTEST_DECAY + 1e-9)


@kernel
def _decay(tables: _Tables, feature: int, row: int, step: int) -> None:
    state = tables.states[tables.plan[feature, _FIRST_ROW] + row]
    owed = step - state["decayed"]
    if owed:
        exponent = owed * tables.l2 * _step_size(tables, state["square"], state["stepped"])
        kept = math.exp(-exponent) if exponent < 15 else 0.0  # never a slow, subnormal float
        values, dim = tables.values, tables.plan[feature, _DIM]
        at = tables.plan[feature, _START] + row * dim
        if len(tables.anchor):
            blend(values, at, dim, values, at, kept, tables.anchor, at, 1 - kept)
        else:
            blend(values, at, dim, values, at, kept, values, at, 0.0)
        state["decayed"] = step


@kernel
def _decay_all(tables: _Tables, step: int) -> None:
    plan = tables.plan
    for feature in range(len(plan) - 1):
        rows = plan[feature + 1, _FIRST_ROW] - plan[feature, _FIRST_ROW]
        for row in range(rows * plan[feature, _TRAINED]):
            _decay(tables, feature, row, step)


@kernel
def _parts(share: float) -> int:
    return int(share) if share >= 1 else 1 + (share > 0)


@kernel
def _list_rows(
    tables: _Tables, index: Indices, amount: Floats, rows: Indices, distinct: Indices, step: int
) -> tuple[int, int]:
    """List each table row that the codes name, once, give it a slot and bring it up to date."""
    plan, count, size = tables.plan, 0, 0
    for line in range(len(index)):
        for feature in range(len(plan) - 1):
            at, share = index[line, feature], amount[line, feature]
            for part in range(_parts(share) * plan[feature, _TRAINED]):
                row, _ = part_of(at, share, part, rows, plan[feature, _IS_VECTOR] > 0)
                state = tables.states[plan[feature, _FIRST_ROW] + row]
                if not state["slot"]:
                    state["slot"], distinct[count, 0], distinct[count, 1] = size + 1, feature, row
                    count, size = count + 1, size + plan[feature, _DIM]
    for each in range(count):
        _decay(tables, distinct[each, 0], distinct[each, 1], step)
    return count, size


@kernel
def _sum_gradients(
    tables: _Tables, index: Indices, amount: Floats, rows: Indices, gradient: Floats, sums: Floats
) -> None:
    plan, place = tables.plan, 0
    for line in range(len(index)):
        for feature in range(len(plan) - 1):
            at, share, dim = index[line, feature], amount[line, feature], plan[feature, _DIM]
            for part in range(_parts(share) * plan[feature, _TRAINED]):
                row, weight = part_of(at, share, part, rows, plan[feature, _IS_VECTOR] > 0)
                slot = tables.states[plan[feature, _FIRST_ROW] + row]["slot"] - 1
                blend(sums, slot, dim, sums, slot, 1.0, gradient, place, weight)
            place += dim


@kernel
def _update(tables: _Tables, distinct: Indices, sums: Floats, step: int) -> None:
    plan = tables.plan
    for each in range(len(distinct)):
        feature, row = distinct[each, 0], distinct[each, 1]
        dim, state = plan[feature, _DIM], tables.states[plan[feature, _FIRST_ROW] + row]
        at, slot = plan[feature, _START] + row * dim, state["slot"] - 1
        square = np.float32(0)
        for k in range(dim):
            square += sums[slot + k] * sums[slot + k]
        faded = state["square"] * math.exp(math.log(_MEMORY) * (step - state["stepped"]))
        state["square"] = faded + (1 - _MEMORY) * square / dim
        state["stepped"], state["slot"] = step, 0
        size = _step_size(tables, state["square"], step)
        blend(tables.values, at, dim, tables.values, at, 1.0, sums, slot, -size)


class SparseOptimiser:
    """For each batch: `prepare`, read the table, then `step`."""

    def __init__(self, embeddings: Embeddings, rate: float, l2: float, anchored: bool) -> None:
        features, table = embeddings.features, embeddings.table
        first_rows = np.cumsum([0, *(feature.rows for feature in features)])
        plan = np.zeros((len(features) + 1, 5), np.int64)
        plan[:-1, :3], plan[:, _FIRST_ROW] = embeddings.plan, first_rows
        plan[:-1, _TRAINED] = [not feature.stacked for feature in features]
        anchor = table[: None if anchored else 0].copy()
        self._tables = _Tables(table, anchor, plan, np.zeros(first_rows[-1], _STATE), rate, l2)
        self._step = 0

    def prepare(self, codes: Codes) -> None:
        """Bring the rows that `codes` name up to date."""
        most = 2 * codes.index.size + int(codes.amount.sum(dtype=np.float64))
        distinct = np.empty((most, 2), np.int32)
        count, size = _list_rows(self._tables, *codes, distinct, self._step)
        self._batch = codes, distinct[:count], np.zeros(size, np.float32)

    def step(self, gradient: Floats) -> None:
        """`gradient` is the loss's, with respect to the x0 of the codes that were prepared."""
        codes, distinct, sums = self._batch
        self._step += 1
        _sum_gradients(self._tables, *codes, gradient.reshape(-1), sums)
        _update(self._tables, distinct, sums, self._step)

    def settle(self) -> None:
        """Bring every row up to date."""
        _decay_all(self._tables, self._step)
