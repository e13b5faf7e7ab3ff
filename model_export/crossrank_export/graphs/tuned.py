"""The tuned graphs: the context's share of the work is done once a request, as far as it can be.

Inputs are `contexts` [requests, context width] and `candidates` [rows, the rest of x0], already
embedded, and `owner` [rows], each candidate's request. The output is `logit` [rows, labels].

A graph for one request has no `owner`. There, the context's half of a cross layer is never formed
for each row either: with x = x0 * (h U + b), its part of x V is h (U diag(x0) V) + (x0 * b) V, in
which the matrix is small, and is the request's.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from crossrank_service.features.vocabulary import Codes
from crossrank_service.model.predictor import TILE_ROWS, probabilities_of
from crossrank_service.model.runtime import ONE_REQUEST_ROWS, Graph
from crossrank_service.native.kernel import Doubles

from ..networks.trained import Trained
from .builder import GraphBuilder
from .quantise import InputRange, int8_product
from .trace import Array, Node, terms_of, walk


class Site(NamedTuple):
    """One matrix product: a linear node, or its `part` for the context or the candidates."""

    node: Node
    part: str = "whole"


class TunedBuilder(GraphBuilder):
    def __init__(
        self,
        logit: Node,
        context_width: int,
        int8: Mapping[Site, InputRange] | None = None,
        one_request: bool = False,
        ahead: Site | None = None,
    ) -> None:
        """The product at `ahead` is not computed, but is the input `products`."""
        super().__init__()
        self._ahead = ahead
        self.products: dict[Site, tuple[str, Array]] = {}
        """Each product's input, and its weights."""
        self.gains_by_one_request = False
        self._split_at, self._int8, self._is_one = context_width, int8 or {}, one_request
        self._whole: dict[Node, str] = {}
        self._parts: dict[Node, tuple[str, str]] = {}
        self._halves: dict[tuple[Node, str], str] = {}
        self._readers = Counter(arg for node in walk(logit) for arg in node.args)
        for node in walk(logit):
            self._split(node)
        self.logit, self._labels = self._value(logit), logit.width

    def model(self) -> onnx.ModelProto:
        return self.finish({"logit": self.logit}, ["rows", self._labels])

    def _split(self, node: Node) -> None:
        """x0 stays in two parts for as long as all that is done to it is column by column."""
        at = self._split_at
        if node.op == "input":
            requests = 1 if self._is_one else "requests"
            context = self.input("contexts", np.float32, [requests, at], "x0's first columns")
            rest = self.input("candidates", np.float32, ["rows", node.width - at], "the others")
            if not self._is_one:
                self.input("owner", np.int32, ["rows"], "each row's request")
            if at:
                self._parts[node] = context, rest
            else:
                self._whole[node] = rest
        elif (parts := self._parts.get(node.args[0])) and node.op == "shift":
            self._parts[node] = (
                self.op("Add", parts[0], node.bias[:at]),
                self.op("Add", parts[1], node.bias[at:]),
            )
        elif parts and node.op == "Relu":
            self._parts[node] = self.op("Relu", parts[0]), self.op("Relu", parts[1])

    def _value(self, node: Node) -> str:
        if node not in self._whole:
            self._whole[node] = self._made(node)
        return self._whole[node]

    def _made(self, node: Node) -> str:
        if parts := self._parts.get(node):
            context = self._for_each_row(parts[0])
            if self._is_one:
                rows = self.op("Shape", parts[1], end=1)
                shape = self.op("Concat", rows, np.array([self._split_at]), axis=0)
                context = self.op("Expand", context, shape)
            return self.op("Concat", context, parts[1], axis=1)
        if node.op == "linear":
            return self._linear(node, None)
        if node.op == "Add" and node.args[1].op == "linear" and self._readers[node.args[1]] == 1:
            return self._linear(node.args[1], self._value(node.args[0]))
        return self.apply(node, *map(self._value, node.args))

    def _for_each_row(self, of_requests: str) -> str:
        return of_requests if self._is_one else self.op("Gather", of_requests, "owner")

    def _linear(self, node: Node, onto: str | None) -> str:
        """Its value, added `onto` another."""
        (x,), at, weight = node.args, self._split_at, node.weight
        if parts := self._parts.get(x):
            shared = self._product(Site(node, "context"), parts[0], weight[:at], node.bias, None)
            shared = self._for_each_row(shared)
            onto = self.op("Add", onto, shared) if onto else shared
            return self._product(Site(node, "candidates"), parts[1], weight[at:], None, onto)
        if at and (terms := terms_of(x)):
            rank = sum(len(each.weight) for each in terms)
            is_small = rank * node.width / (rank + node.width) < ONE_REQUEST_ROWS
            self.gains_by_one_request = True
            if self._is_one:
                shared = (
                    self._by_algebra(node, terms)
                    if is_small
                    else self.product(self._half(x, "context"), weight[:at], node.bias)
                )
                onto = self.op("Add", onto, shared) if onto else shared
                return self.product(self._half(x, "candidates"), weight[at:], None, onto)
        return self._product(Site(node), self._value(x), weight, node.bias, onto)

    def _by_algebra(self, node: Node, terms: list[Node]) -> str:
        """The context's part of a product with a cross layer's x, bias included."""
        at, context = self._split_at, self._parts[node.args[0].args[0]][0]
        weight, offset = node.weight[:at], sum(each.bias[:at] for each in terms)
        shared = self.product(context, offset[:, None] * weight, node.bias)  # type: ignore[index]
        hs = [self._value(each.args[0]) for each in terms]
        h = hs[0] if len(hs) == 1 else self.op("Concat", *hs, axis=1)
        ups = np.vstack([each.weight[:, :at] for each in terms])
        matrix = self.op("MatMul", self.op("Mul", ups, context), weight)
        return self.op("Gemm", h, matrix, shared)

    def _half(self, node: Node, part: str) -> str:
        """The context's or the candidates' columns of a cross layer's x, or of its running sum."""
        if (node, part) not in self._halves:
            side = part == "candidates"
            columns = slice(self._split_at, None) if side else slice(self._split_at)
            if node.op == "Mul":
                made = self.op(
                    "Mul", self._parts[node.args[0]][side], self._half(node.args[1], part)
                )
            else:
                earlier, term = node.args if node.op == "Add" else (None, node)
                onto, h = earlier and self._half(earlier, part), self._value(term.args[0])
                made = self.product(h, term.weight[:, columns], term.bias[columns], onto or None)
            self._halves[node, part] = made
        return self._halves[node, part]

    def _product(
        self, site: Site, x: str, weight: Array, bias: Array | None, onto: str | None
    ) -> str:
        self.products[site] = x, weight
        if site == self._ahead:
            own = self.input("products", np.float32, ["rows", site.node.width], "of the candidates")
        elif site in self._int8:
            own = int8_product(self, x, self._int8[site], weight, bias)
        else:
            return self.product(x, weight, bias, onto)
        return self.op("Add", own, onto) if onto else own


def tuned_graphs(
    logit: Node, context_width: int, int8: Mapping[Site, InputRange] | None = None
) -> list[onnx.ModelProto]:
    """The graph for any requests; and, where that gains, the graph for one.

    For the fast graph, which has `int8` even if it is empty, the candidates' product with x0 is
    then a third graph, so that a catalogue can hold what it gives.
    """
    for_any = TunedBuilder(logit, context_width, int8)
    if not for_any.gains_by_one_request:
        return [for_any.model()]
    firsts = [site for site in for_any.products if site.part == "candidates"]
    ahead = firsts[0] if int8 is not None and len(firsts) == 1 else None
    graphs = [for_any.model(), TunedBuilder(logit, context_width, int8, True, ahead).model()]
    if int8 is not None and ahead:
        first, weight = GraphBuilder(), for_any.products[ahead][1]
        x = first.input("candidates", np.float32, ["rows", len(weight)], "x0's last columns")
        made = (
            int8_product(first, x, int8[ahead], weight, None)
            if ahead in int8
            else first.product(x, weight, None)
        )
        graphs.append(first.finish({"products": made}, ["rows", ahead.node.width]))
    return graphs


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
