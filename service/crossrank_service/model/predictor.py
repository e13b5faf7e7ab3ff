"""A `FeatureBatch` to probabilities, by one version's vocabulary, embeddings and graph."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..features.batch import FeatureBatch, ItemVectors
from ..features.coverage import count_coverage
from ..features.embedding import Embeddings
from ..features.vocabulary import Vocabulary
from ..native.kernel import Doubles, Floats, Indices, Ints, kernel
from ..native.memory import address, prefetch
from .runtime import Graph

TILE_ROWS = 256
"""Rows a call: enough to spread the call's cost, few enough to stay in the CPU's cache."""
_AHEAD = 6

Outputs = dict[str, Doubles]
"""Each row's probability, by the name of the label, the main one first."""
_Column = TypeVar("_Column")


@kernel
def _take_items(item_of: Indices, vectors: Floats, states: NDArray[np.uint8], out: Floats) -> None:
    """Copy the rows `item_of` of `vectors` to the first columns of `out`.

    A large side table's rows are far apart in memory, so each is asked for well ahead.
    """
    for row in range(-_AHEAD, len(item_of)):
        if row + _AHEAD < len(item_of):
            coming = item_of[row + _AHEAD]
            prefetch(address(states[coming]))
            for offset in range(0, 4 * vectors.shape[1], 64):
                prefetch(address(vectors[coming]) + offset)
        if row >= 0:
            source, target = vectors[item_of[row]], out[row]
            for column in range(len(source)):
                target[column] = source[column]


@kernel
def _probabilities(logits: Floats, parent_of: Ints, out: Doubles) -> None:
    """`logits` is [rows, labels], and `out` [labels, rows]. A parent is an earlier label, or -1.

    In double precision: ONNX Runtime's Sigmoid rounds small probabilities to zero.
    """
    for label in range(len(out)):
        for row in range(len(logits)):
            logit = np.float64(logits[row, label])
            given = out[parent_of[label], row] if parent_of[label] >= 0 else 1.0
            out[label, row] = given / (1 + math.exp(-logit)) if math.isfinite(logit) else math.nan


def parent_places(labels: Sequence[str], parents: Mapping[str, str]) -> Ints:
    return np.array([labels.index(parents[name]) if name in parents else -1 for name in labels])


def probabilities_of(logits: Floats, parent_of: Ints) -> Doubles:
    """[labels, rows]. A label with a parent has the logit of its chance, given that parent."""
    out = np.empty(logits.shape[::-1])
    _probabilities(logits, parent_of, out)
    return out


def named(outputs: Mapping[str, _Column]) -> dict[str, _Column]:
    """By the names that they have as columns and as tensors."""
    each_label = {
        f"probability_{label}": each for label, each in outputs.items() if len(outputs) > 1
    }
    return {"probability": next(iter(outputs.values()))} | each_label


class Predictor:
    """Holds no state between calls, so threads may share one."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        embeddings: Embeddings,
        graph: Graph,
        labels: Sequence[str],
        parents: Mapping[str, str],
    ) -> None:
        self.vocabulary, self.embeddings, self._graph = vocabulary, embeddings, graph
        self.labels, self.label, self._parent_of = labels, labels[0], parent_places(labels, parents)
        context = [feature.dim for feature in vocabulary.features if feature.context]
        self._context_width, self._candidate_width = sum(context), embeddings.width - sum(context)
        self._context, self._candidate = slice(len(context)), slice(len(context), None)

    def item_vectors(self, batch: FeatureBatch) -> ItemVectors:
        """All that can be computed ahead. `batch` has the candidate features that are no counts."""
        columns = slice(self._context.stop, self._context.stop + batch.keys.shape[1])
        codes = self.vocabulary.look_up(batch.keys, batch.tokens, columns)
        width = sum(feature.dim for feature in self.vocabulary.features[columns])
        vectors = np.empty((len(batch), width), np.float32)
        return ItemVectors(self.embeddings.fill(vectors, codes, columns), codes.states())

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

        logits = self._graph.logits(contexts, candidates, batch.context_of)
        probabilities = probabilities_of(logits, self._parent_of)
        return {label: probabilities[at] for at, label in enumerate(self.labels)}

    def predict(self, batch: FeatureBatch) -> Outputs:
        """Any number of rows."""
        if 0 < len(batch) <= TILE_ROWS:
            return self.predict_tile(batch)
        tiles = (batch.take(slice(at, at + TILE_ROWS)) for at in range(0, len(batch), TILE_ROWS))
        scored = list(map(self.predict_tile, tiles))
        return {
            name: np.concatenate([[], *(each[name] for each in scored)]) for name in self.labels
        }
