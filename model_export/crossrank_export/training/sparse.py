"""The embeddings' optimiser. A step costs the same whatever the size of the tables.

It is RMSProp with one accumulator a row, and L2 coupled to it, applied lazily: a row that a batch
does not name would only have decayed, so it does that when it is next needed. The decay is fastest
where gradients are rare, which is what keeps rare ids from memorising their few labels.
"""

import math

import numpy as np

from crossrank_service.encoder.embedding import Embeddings, blend
from crossrank_service.encoder.jit import Floats, Indices, Ints, kernel
from crossrank_service.encoder.vocabulary import Codes

_MEMORY = 0.99
# A row's state: its mean squared gradient, the step of its last gradient and of its last decay,
# and its place in the current batch's list.
_STATE = np.dtype(
    [("square", "f4"), ("stepped", "i4"), ("decayed", "i4"), ("slot", "i4")], align=True
)
_START, _DIM, _FIRST_ROW, _TRAINED = range(4)


@kernel
def _divisor(square: float, l2: float) -> float:
    return math.sqrt(square) + 0.01 * l2 + 1e-9


@kernel
def _decay(
    table: Floats, at: int, dim: int, state: np.void, step: int, rate: float, l2: float
) -> None:
    steps = step - state["decayed"]
    if steps:
        kept = math.exp(-min(rate * l2 / _divisor(state["square"], l2) * steps, 20.0))
        blend(table, at, dim, table, at, kept if kept > 1e-8 else 0.0, table, at, 0.0)
        state["decayed"] = step


@kernel
def _decay_all(
    table: Floats, plan: Ints, states: np.ndarray, step: int, rate: float, l2: float
) -> None:
    for feature in range(len(plan) - 1):
        start, dim, first = plan[feature, _START], plan[feature, _DIM], plan[feature, _FIRST_ROW]
        for row in range((plan[feature + 1, _FIRST_ROW] - first) * plan[feature, _TRAINED]):
            _decay(table, start + row * dim, dim, states[first + row], step, rate, l2)


@kernel
def _list_uses(
    index: Indices, amount: Floats, rows: Indices, plan: Ints, uses: Ints, weights: Floats
) -> int:
    """One line for each table row that goes into x0: the row, its feature and its place in x0."""
    count = place = 0
    for row in range(len(index)):
        for feature in range(len(plan) - 1):
            at, share = index[row, feature], amount[row, feature]
            parts = int(share) if share >= 1 else 1 + (share > 0)
            for part in range(parts * plan[feature, _TRAINED]):
                uses[count, 0] = rows[at + part] if share >= 1 else at + part
                uses[count, 1], uses[count, 2] = feature, place
                weights[count] = 1 / share if share >= 1 else share if part else 1 - share
                count += 1
            place += plan[feature, _DIM]
    return count


@kernel
def _gather(uses: Ints, plan: Ints, states: np.ndarray, distinct: Ints) -> int:
    """List each used row once, and point each use at that row's share of a gradient buffer."""
    count = size = 0
    for use in range(len(uses)):
        row, feature = uses[use, 0], uses[use, 1]
        state = states[plan[feature, _FIRST_ROW] + row]
        if state["slot"] == 0:
            state["slot"] = size + 1
            distinct[count, 0], distinct[count, 1] = row, feature
            count += 1
            size += plan[feature, _DIM]
        uses[use, 0] = state["slot"] - 1
    return count


@kernel
def _decay_some(
    table: Floats, plan: Ints, states: np.ndarray, distinct: Ints, step: int, rate: float, l2: float
) -> None:
    for each in range(len(distinct)):
        row, feature = distinct[each, 0], distinct[each, 1]
        dim, state = plan[feature, _DIM], states[plan[feature, _FIRST_ROW] + row]
        _decay(table, plan[feature, _START] + row * dim, dim, state, step, rate, l2)


@kernel
def _sum_gradients(uses: Ints, weights: Floats, plan: Ints, gradient: Floats, sums: Floats) -> None:
    for use in range(len(uses)):
        to, dim = uses[use, 0], plan[uses[use, 1], _DIM]
        blend(sums, to, dim, sums, to, 1.0, gradient, uses[use, 2], weights[use])


@kernel
def _update(
    table: Floats,
    plan: Ints,
    states: np.ndarray,
    distinct: Ints,
    sums: Floats,
    step: int,
    rate: float,
    l2: float,
) -> None:
    unbiased = 1 / (1 - _MEMORY**step)
    for each in range(len(distinct)):
        row, feature = distinct[each, 0], distinct[each, 1]
        dim, state = plan[feature, _DIM], states[plan[feature, _FIRST_ROW] + row]
        at, slot = plan[feature, _START] + row * dim, state["slot"] - 1
        square = np.float32(0)
        for k in range(dim):
            square += sums[slot + k] * sums[slot + k]
        faded = state["square"] * math.exp(math.log(_MEMORY) * (step - state["stepped"]))
        state["square"] = faded + (1 - _MEMORY) * square / dim
        state["stepped"], state["slot"] = step, 0
        size = -rate / _divisor(state["square"] * unbiased, l2)
        blend(table, at, dim, table, at, 1.0, sums, slot, size)


class SparseOptimiser:
    """For each batch: `prepare`, read the table, then `step`."""

    def __init__(self, embeddings: Embeddings, rate: float, l2: float) -> None:
        features = embeddings.features
        self._table, self._rate, self._l2 = embeddings.table, rate, l2
        first_rows = np.cumsum([0, *(feature.rows for feature in features)])
        self._plan = np.zeros((len(features) + 1, 4), np.int64)
        self._plan[:-1, :2], self._plan[:, _FIRST_ROW] = embeddings.plan, first_rows
        self._plan[:-1, _TRAINED] = [not feature.stacked for feature in features]
        self._states = np.zeros(first_rows[-1], _STATE)
        self._step = 0

    def prepare(self, codes: Codes) -> None:
        """Bring the rows that `codes` name up to date."""
        most = 2 * codes.index.size + int(codes.amount.sum(dtype=np.float64))
        uses, weights = np.empty((most, 3), np.int64), np.empty(most, np.float32)
        count = _list_uses(*codes, self._plan, uses, weights)
        self._uses, self._weights = uses[:count], weights[:count]
        distinct = np.empty((count, 2), np.int64)
        self._distinct = distinct[: _gather(self._uses, self._plan, self._states, distinct)]
        _decay_some(self._table, self._plan, self._states, self._distinct, *self._clock)

    def step(self, gradient: Floats) -> None:
        """`gradient` is the loss's, with respect to the x0 of the codes that were prepared."""
        self._step += 1
        sums = np.zeros(self._plan[self._distinct[:, 1], _DIM].sum(), np.float32)
        _sum_gradients(self._uses, self._weights, self._plan, gradient.reshape(-1), sums)
        _update(self._table, self._plan, self._states, self._distinct, sums, *self._clock)

    def settle(self) -> None:
        """Bring every row up to date."""
        _decay_all(self._table, self._plan, self._states, *self._clock)

    @property
    def _clock(self) -> tuple[int, float, float]:
        return self._step, self._rate, self._l2
