"""Algebra that makes a traced tower cheaper without changing what it computes."""

from dataclasses import replace

import numpy as np

from .trace import Array, Node, walk


def simplify(root: Node) -> Node:
    new: dict[Node, Node] = {}
    for node in walk(root):
        new[node] = _rewrite(replace(node, args=tuple(new[each] for each in node.args)))
    return new[root]


def _rewrite(node: Node) -> Node:
    match node:
        # x0 * (W x + b) + x0 = x0 * (W x + (b + 1))
        case Node("Add", _, (Node("Mul", _, (x0, Node("linear") as inner)), x)) if x is x0:
            return x0 * replace(inner, bias=inner.bias + 1)
        case Node("linear", width, (Node("Concat", _, parts),)):
            weights = np.split(node.weight, np.cumsum([part.width for part in parts])[:-1])
            first, *rest = map(_project if width == 1 else Node.linear, parts, weights)
            return sum(rest, Node("shift", width, (first,), bias=node.bias))
    return node


def _project(x: Node, w: Array) -> Node:
    """x w, for a column w. The last cross layer's [rows, d] values are never formed.

    (x0 * (h U + b)) w = (x0 (w * U^T)) . h + x0 (w * b), and products with x0 are the cheap ones:
    their context part is computed once a request.
    """
    match x:
        case Node("Add", _, (Node("Mul") as cross, earlier)):
            return _project(cross, w) + earlier.linear(w)
        case Node("Mul", _, (Node("input") as x0, Node("linear", _, (h,), weight, bias))):
            return Node("dot", 1, (x0.linear(w * weight.T), h)) + x0.linear(w * bias[:, None])
    return x.linear(w)
