"""A `FeatureBatch` to probabilities, by one version's vocabulary, embeddings and graph."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..features.batch import NO_ROWS, FeatureBatch, ItemProducts, Items, ItemVectors
from ..features.coverage import count_coverage
from ..features.embedding import Embeddings
from ..features.vocabulary import NO_ROW, Vocabulary
from ..native.kernel import Doubles, Floats, Indices, Ints, kernel
from ..native.memory import address, prefetch
from .runtime import FirstProducts, Graph

TILE_ROWS = 512
"""Rows a call: enough to spread the call's cost, few enough that the next call comes soon."""
_AHEAD = 6

Outputs = dict[str, Doubles]
"""Each row's probability, by the name of the label, the main one first."""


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
def _take_products(
    item_of: Indices, items: ItemProducts, index: Indices, amount: Floats, out: Floats
) -> bool:
    """Give each absent code its item's, and copy the items' products to `out`.

    Returns whether every code was absent, so that those are the rows' products.
    """
    are_theirs = True
    for row in range(-_AHEAD, len(item_of)):
        if row + _AHEAD < len(item_of):
            coming = item_of[row + _AHEAD]
            for offset in range(0, 4 * index.shape[1] + 63, 64):
                prefetch(address(items.index[coming]) + offset)
                prefetch(address(items.amount[coming]) + offset)
            for offset in range(0, 4 * out.shape[1] + 63, 64):
                prefetch(address(items.products[coming]) + offset)
        if row >= 0:
            item = item_of[row]
            for feature in range(index.shape[1]):
                if index[row, feature] == NO_ROW:
                    index[row, feature] = items.index[item, feature]
                    amount[row, feature] = items.amount[item, feature]
                else:
                    are_theirs = False
            source, target = items.products[item], out[row]
            for column in range(len(target)):
                target[column] = source[column]
    return are_theirs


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


@kernel
def _floats_to_a_line(room: Floats) -> int:
    return (-address(room) & 63) >> 2


def _aligned(rows: int, width: int) -> Floats:
    """It starts on a cache line. Vectors that straddle two take twice as long to write."""
    room = np.empty(rows * width + 16, np.float32)
    start = _floats_to_a_line(room)
    return room[start : start + rows * width].reshape(rows, width)


def compile_kernels() -> None:
    """Those that only some catalogues need."""
    index, floats = np.zeros((0, 0), np.int32), np.zeros((0, 0), np.float32)
    held = ItemProducts(index.copy(), floats.copy(), floats.copy())
    for each in held:
        each.setflags(write=False)
    _take_products(NO_ROWS, held, index, floats, floats)


def parent_places(labels: Sequence[str], parents: Mapping[str, str]) -> Ints:
    return np.array([labels.index(parents[name]) if name in parents else -1 for name in labels])


def probabilities_of(logits: Floats, parent_of: Ints) -> Doubles:
    """[labels, rows]. A label with a parent has the logit of its chance, given that parent."""
    out = np.empty(logits.shape[::-1])
    _probabilities(logits, parent_of, out)
    return out


def named[Column](outputs: Mapping[str, Column]) -> dict[str, Column]:
    """By the names that they have as columns and as tensors."""
    each_label = {
        f"probability_{label}": each for label, each in outputs.items() if len(outputs) > 1
    }
    return {"probability": next(iter(outputs.values()))} | each_label


class Predictor:
    """Holds no state between calls, so threads may share one."""

    tile_rows, is_on_device = TILE_ROWS, False

    def __init__(
        self,
        vocabulary: Vocabulary,
        embeddings: Embeddings,
        graph: Graph,
        labels: Sequence[str],
        parents: Mapping[str, str],
        first: FirstProducts | None = None,
    ) -> None:
        self._first = first
        self.vocabulary, self.embeddings, self._graph = vocabulary, embeddings, graph
        self.labels, self.label, self._parent_of = labels, labels[0], parent_places(labels, parents)
        context = [feature.dim for feature in vocabulary.features if feature.context]
        self._context_width, self._candidate_width = sum(context), embeddings.width - sum(context)
        self._context, self._candidate = slice(len(context)), slice(len(context), None)

    def item_vectors(self, batch: FeatureBatch) -> Items:
        """All that can be computed ahead. `batch` has the candidate features that are no counts."""
        columns = slice(self._context.stop, self._context.stop + batch.keys.shape[1])
        codes = self.vocabulary.look_up(batch.keys, batch.tokens, columns)
        width = sum(feature.dim for feature in self.vocabulary.features[columns])
        vectors = self.embeddings.fill(np.empty((len(batch), width), np.float32), codes, columns)
        features = self.vocabulary.features[self._candidate]
        # Products are of all of a candidate's features, so none may change from request to request.
        are_fixed = not any(f.is_bag or f.is_derived or f.type == "time" for f in features)
        if self._first and are_fixed and self._first.width + 2 * len(features) <= width:
            return ItemProducts(codes.index, codes.amount, self._first.of(vectors))
        return ItemVectors(vectors, codes.states())

    def predict_tile(self, batch: FeatureBatch, coverage: Doubles | None = None) -> Outputs:
        """In one call of the graph. `coverage` is as for `count_coverage`."""
        context = self.vocabulary.look_up(batch.contexts, batch.tokens, self._context)
        contexts = np.empty((len(batch.contexts), self._context_width), np.float32)
        self.embeddings.fill(contexts, context, self._context)

        candidate = self.vocabulary.look_up(batch.keys, batch.tokens, self._candidate)
        candidates = _aligned(len(batch.keys), self._candidate_width)
        products = None
        if isinstance(items := batch.items, ItemVectors):
            _take_items(batch.item_of, *items, candidates)
        elif items:
            held = np.empty((len(candidates), items.products.shape[1]), np.float32)
            products = held if _take_products(batch.item_of, items, *candidate[:2], held) else None
        self.embeddings.fill(candidates, candidate, self._candidate)
        if coverage is not None:
            count_coverage(batch, context, candidate, coverage)

        logits = self._graph.logits(contexts, candidates, batch.context_of, products)
        probabilities = probabilities_of(logits, self._parent_of)
        return {label: probabilities[at] for at, label in enumerate(self.labels)}

    def predict(self, batch: FeatureBatch) -> Outputs:
        """Any number of rows."""
        size = self.tile_rows
        if 0 < len(batch) <= size:
            return self.predict_tile(batch)
        tiles = (batch.take(slice(at, at + size)) for at in range(0, len(batch), size))
        scored = list(map(self.predict_tile, tiles))
        return {
            name: np.concatenate([[], *(each[name] for each in scored)]) for name in self.labels
        }
