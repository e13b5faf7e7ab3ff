"""The tuned graphs: the context's share of each product with x0 is computed once a request.

Inputs are `contexts` [requests, context width] and `candidates` [rows, the rest of x0], already
embedded, and `owner` [rows], each candidate's request. The output is `logit` [rows, labels].
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from crossrank_service.features.vocabulary import Codes
from crossrank_service.model.predictor import TILE_ROWS, probabilities_of
from crossrank_service.model.runtime import Graph
from crossrank_service.native.kernel import Doubles

from ..networks.trained import Trained
from .builder import GraphBuilder
from .quantise import InputRange, int8_product
from .trace import Array, Node, walk


class Site(NamedTuple):
    """One matrix product: a linear node, or its `part` for the context or the candidates."""

    node: Node
    part: str = "whole"


class TunedBuilder(GraphBuilder):
    def __init__(
        self, logit: Node, context_width: int, int8: Mapping[Site, InputRange] | None = None
    ) -> None:
        super().__init__()
        self.products: dict[Site, tuple[str, Array]] = {}
        """Each product's input, and its weights."""
        self._split_at, self._int8 = context_width, int8 or {}
        self._whole: dict[Node, str] = {}
        self._parts: dict[Node, tuple[str, str]] = {}
        for node in walk(logit):
            self._write(node)
        self.logit, self._labels = self._value(logit), logit.width

    def model(self) -> onnx.ModelProto:
        return self.finish({"logit": self.logit}, ["rows", self._labels])

    def _write(self, node: Node) -> None:
        at = self._split_at
        if node.op == "input":
            context = self.input("contexts", np.float32, ["requests", at], "x0's first columns")
            rest = self.input("candidates", np.float32, ["rows", node.width - at], "the others")
            self.input("owner", np.int32, ["rows"], "each row's request")
            if at:
                self._parts[node] = context, rest
            else:
                self._whole[node] = rest
            return
        parts = self._parts.get(node.args[0])
        if parts and node.op == "shift":
            self._parts[node] = (
                self.op("Add", parts[0], node.bias[:at]),
                self.op("Add", parts[1], node.bias[at:]),
            )
        elif parts and node.op == "Relu":
            self._parts[node] = self.op("Relu", parts[0]), self.op("Relu", parts[1])
        elif parts and node.op == "linear":
            shared = self._product(Site(node, "context"), parts[0], node.weight[:at], node.bias)
            own = self._product(Site(node, "candidates"), parts[1], node.weight[at:], None)
            self._whole[node] = self.op("Add", own, self.op("Gather", shared, "owner"))
        elif node.op == "linear":
            x = self._value(node.args[0])
            self._whole[node] = self._product(Site(node), x, node.weight, node.bias)
        else:
            self._whole[node] = self.apply(node, *map(self._value, node.args))

    def _value(self, node: Node) -> str:
        if node not in self._whole:
            context, rest = self._parts[node]
            self._whole[node] = self.op("Concat", self.op("Gather", context, "owner"), rest, axis=1)
        return self._whole[node]

    def _product(self, site: Site, x: str, weight: Array, bias: Array | None) -> str:
        self.products[site] = x, weight
        if site in self._int8:
            return int8_product(self, x, self._int8[site], weight, bias)
        return self.product(x, weight, bias)


def tuned_inputs(x0: Array, context_width: int) -> dict[str, np.ndarray]:
    """Each row as a request of its own."""
    return {
        "contexts": np.ascontiguousarray(x0[:, :context_width]),
        "candidates": np.ascontiguousarray(x0[:, context_width:]),
        "owner": np.arange(len(x0), dtype=np.int32),
    }


def probabilities_of_vectors(graph: Graph, model: Trained, x0: Array) -> Doubles:
    tiles = (x0[at : at + TILE_ROWS] for at in range(0, len(x0), TILE_ROWS))
    logits = [graph.logits(**tuned_inputs(tile, model.context_width)) for tile in tiles]
    return probabilities_of(np.concatenate(logits), model.parent_of)


def tuned_probabilities(graph: Graph, model: Trained, codes: Codes) -> Doubles:
    """[labels, rows]"""
    tiles = (codes.take(slice(at, at + TILE_ROWS)) for at in range(0, len(codes.index), TILE_ROWS))
    vectors = map(model.embeddings.vectors, tiles)
    return np.hstack([probabilities_of_vectors(graph, model, x0) for x0 in vectors])
