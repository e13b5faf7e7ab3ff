"""Keys to probabilities: one version's vocabulary, embeddings and graph."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .encoder.embedding import Embeddings
from .encoder.jit import Floats, Indices, Ints, address, kernel, prefetch, word_at
from .encoder.keys import ABSENT, MISSING, bag_span
from .encoder.vocabulary import FIRST_ROW, MISSING_ROW, NO_ROW, UNKNOWN_ROW, Codes, Vocabulary
from .runtime import TunedGraph

TILE_ROWS = 256
"""Rows a call: enough to spread the call's cost, few enough to stay in the CPU's cache."""
_AHEAD = 6

Probabilities = NDArray[np.float64]


class Stock(NamedTuple):
    """What a candidate has for the features that it does not bring. Row 0 is all missing."""

    vectors: Floats
    states: NDArray[np.uint8]
    """For each candidate feature: `MISSING_ROW`, `UNKNOWN_ROW`, or `FIRST_ROW` if known."""


@kernel
def _same_tokens(a: int, b: int) -> bool:
    (start, end), (other, other_end) = bag_span(a), bag_span(b)
    if end - start != other_end - other:
        return False
    for offset in range(0, end - start, 8):
        if word_at(start + offset) != word_at(other + offset):
            return False
    return True


@kernel
def _group_contexts(cells: Ints, is_bag: NDArray[np.bool_], out: Ints, owner: Indices) -> int:
    """Keep one copy of each run of equal contexts, however the rows came: flat ones gain too."""
    found = 0
    for row in range(len(cells)):
        same = row > 0
        for feature in range(len(is_bag) if same else 0):
            key, above = cells[row, feature], cells[row - 1, feature]
            if key != above and not (is_bag[feature] and _same_tokens(key, above)):
                same = False
                break
        if not same:
            for feature in range(len(is_bag)):
                key = cells[row, feature]
                out[found, feature] = MISSING if key == ABSENT else key
            found += 1
        owner[row] = found - 1
    return found


@kernel
def _take_stock(cells: Ints, vectors: Floats, states: NDArray[np.uint8], out: Floats) -> None:
    """A large catalogue's rows are far apart in memory, so each is asked for well ahead."""
    for row in range(-_AHEAD, len(cells)):
        if row + _AHEAD < len(cells) and cells[row + _AHEAD, -1]:
            coming = cells[row + _AHEAD, -1]
            prefetch(address(states[coming]))
            for offset in range(0, 4 * out.shape[1], 64):
                prefetch(address(vectors[coming]) + offset)
        if row >= 0:
            source, target = vectors[cells[row, -1]], out[row]
            for column in range(len(target)):
                target[column] = source[column]


@kernel
def _count_states(
    context: Indices,
    context_amount: Floats,
    owner: Indices,
    index: Indices,
    amount: Floats,
    cells: Ints,
    states: NDArray[np.uint8],
    counts: NDArray[np.float64],
) -> None:
    split, first = context.shape[1], 0
    for feature in range(index.shape[1]):
        missing = unknown = 0
        for row in range(len(owner)):
            at, whole = index[row, feature], amount[row, feature] == 0
            at = states[cells[row, -1], feature] if at == NO_ROW else at
            missing += (at == MISSING_ROW) & whole
            unknown += (at == UNKNOWN_ROW) & whole
        counts[MISSING_ROW, split + feature] += missing
        counts[UNKNOWN_ROW, split + feature] += unknown
    for row in range(len(owner)):
        if row + 1 == len(owner) or owner[row + 1] != owner[row]:
            for feature in range(split):
                at = context[owner[row], feature]
                if at < FIRST_ROW and context_amount[owner[row], feature] == 0:
                    counts[at, feature] += row + 1 - first
            first = row + 1


@kernel
def _sigmoid(logits: Floats, out: Probabilities) -> None:
    """In double precision: ONNX Runtime's Sigmoid rounds small probabilities to zero."""
    for row in range(len(out)):
        logit = np.float64(logits[row])
        out[row] = 1 / (1 + math.exp(-logit)) if math.isfinite(logit) else math.nan


def states_of(codes: Codes) -> NDArray[np.uint8]:
    return np.where(codes.amount > 0, FIRST_ROW, np.minimum(codes.index, FIRST_ROW)).astype(
        np.uint8
    )


class Scorer:
    """Holds no state between calls, so threads may share one."""

    def __init__(self, vocabulary: Vocabulary, embeddings: Embeddings, graph: TunedGraph) -> None:
        self.vocabulary, self.embeddings, self._graph = vocabulary, embeddings, graph
        context = [feature for feature in vocabulary.features if feature.context]
        self._context_is_bag = np.array([feature.is_bag for feature in context], np.bool_)
        self._context_width = sum(feature.dim for feature in context)
        self._context, self._candidate = slice(len(context)), slice(len(context), None)
        self.empty_stock = self.stock_of(np.full((1, len(vocabulary.features)), MISSING, np.int64))

    def stock_of(self, cells: Ints) -> Stock:
        """Everything that can be computed for candidates without their context."""
        codes = self.vocabulary.look_up(cells, self._candidate)
        vectors = np.empty((len(cells), self.embeddings.width - self._context_width), np.float32)
        return Stock(self.embeddings.fill(vectors, codes, self._candidate), states_of(codes))

    def score(
        self, cells: Ints, stock: Stock, counts: NDArray[np.float64] | None = None
    ) -> Probabilities:
        """Score one tile. `counts[0]` and `[1]` gain each feature's missing and unknown values."""
        owner = np.empty(len(cells), np.int32)
        distinct = np.empty_like(cells)
        found = _group_contexts(cells, self._context_is_bag, distinct, owner)
        context = self.vocabulary.look_up(distinct[:found], self._context)
        contexts = np.empty((found, self._context_width), np.float32)
        self.embeddings.fill(contexts, context, self._context)

        candidate = self.vocabulary.look_up(cells, self._candidate)
        candidates = np.empty((len(cells), stock.vectors.shape[1]), np.float32)
        _take_stock(cells, *stock, candidates)
        self.embeddings.fill(candidates, candidate, self._candidate)
        if counts is not None:
            _count_states(*context[:2], owner, *candidate[:2], cells, stock.states, counts)

        probabilities = np.empty(len(cells), np.float64)
        _sigmoid(self._graph.logits(contexts, candidates, owner), probabilities)
        return probabilities

    def score_all(self, cells: Ints, stock: Stock | None = None) -> Probabilities:
        tiles = (cells[start : start + TILE_ROWS] for start in range(0, len(cells), TILE_ROWS))
        scored = [self.score(tile, stock or self.empty_stock) for tile in tiles]
        return np.concatenate([np.empty(0), *scored])
