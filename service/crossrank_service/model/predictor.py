"""A `FeatureBatch` to probabilities, by one version's vocabulary, embeddings and graph."""

import math

import numpy as np
from numpy.typing import NDArray

from ..features.batch import FeatureBatch, ItemVectors
from ..features.coverage import count_coverage
from ..features.embedding import Embeddings
from ..features.vocabulary import Vocabulary
from ..native.kernel import Doubles, Floats, Indices, kernel
from ..native.memory import address, prefetch
from .runtime import Graph

TILE_ROWS = 256
"""Rows a call: enough to spread the call's cost, few enough to stay in the CPU's cache."""
_AHEAD = 6

Outputs = dict[str, Doubles]
"""Each row's probability, by the name of the label."""


@kernel
def _take_items(item_of: Indices, vectors: Floats, states: NDArray[np.uint8], out: Floats) -> None:
    """Copy the rows `item_of` of `vectors` to `out`.

    A large side table's rows are far apart in memory, so each is asked for well ahead.
    """
    for row in range(-_AHEAD, len(item_of)):
        if row + _AHEAD < len(item_of):
            coming = item_of[row + _AHEAD]
            prefetch(address(states[coming]))
            for offset in range(0, 4 * out.shape[1], 64):
                prefetch(address(vectors[coming]) + offset)
        if row >= 0:
            source, target = vectors[item_of[row]], out[row]
            for column in range(len(target)):
                target[column] = source[column]


@kernel
def _sigmoid(logits: Floats, out: Doubles) -> None:
    """In double precision: ONNX Runtime's Sigmoid rounds small probabilities to zero."""
    for row in range(len(out)):
        logit = np.float64(logits[row])
        out[row] = 1 / (1 + math.exp(-logit)) if math.isfinite(logit) else math.nan


class Predictor:
    """Holds no state between calls, so threads may share one."""

    def __init__(
        self, vocabulary: Vocabulary, embeddings: Embeddings, graph: Graph, label: str
    ) -> None:
        self.vocabulary, self.embeddings, self.label = vocabulary, embeddings, label
        self._graph = graph
        context = [feature.dim for feature in vocabulary.features if feature.context]
        self._context_width, self._candidate_width = sum(context), embeddings.width - sum(context)
        self._context, self._candidate = slice(len(context)), slice(len(context), None)

    def item_vectors(self, batch: FeatureBatch) -> ItemVectors:
        """Everything that can be computed for candidates without their context."""
        codes = self.vocabulary.look_up(batch.keys, batch.tokens, self._candidate)
        vectors = np.empty((len(batch), self._candidate_width), np.float32)
        return ItemVectors(self.embeddings.fill(vectors, codes, self._candidate), codes.states())

    def predict_tile(self, batch: FeatureBatch, coverage: Doubles | None = None) -> Outputs:
        """In one call of the graph. `coverage` is as for `count_coverage`."""
        context = self.vocabulary.look_up(batch.contexts, batch.tokens, self._context)
        contexts = np.empty((len(batch.contexts), self._context_width), np.float32)
        self.embeddings.fill(contexts, context, self._context)

        candidate = self.vocabulary.look_up(batch.keys, batch.tokens, self._candidate)
        candidates = np.empty((len(batch.keys), self._candidate_width), np.float32)
        if batch.items:
            _take_items(batch.item_of, *batch.items, candidates)
        self.embeddings.fill(candidates, candidate, self._candidate)
        if coverage is not None:
            count_coverage(batch, context, candidate, coverage)

        probabilities = np.empty(len(batch.keys), np.float64)
        _sigmoid(self._graph.logits(contexts, candidates, batch.context_of), probabilities)
        return {self.label: probabilities}

    def predict(self, batch: FeatureBatch) -> Outputs:
        """Any number of rows."""
        if 0 < len(batch) <= TILE_ROWS:
            return self.predict_tile(batch)
        tiles = (batch.take(slice(at, at + TILE_ROWS)) for at in range(0, len(batch), TILE_ROWS))
        scored = [self.predict_tile(tile)[self.label] for tile in tiles]
        return {self.label: np.concatenate([np.empty(0), *scored])}
