"""Algebra that makes a traced tower cheaper without changing what it computes.

After it, each cross layer's x is x0 times a running sum of products, which `tuned.py` relies on.
"""

from dataclasses import replace

import numpy as np

from .trace import Array, Node, terms_of, walk

_WIDEST_MERGED = 255
"""To copy a wider product's columns back out costs more than merging it saves."""


def simplify(root: Node) -> Node:
    new: dict[Node, Node] = {}
    crossed: dict[Node, Node] = {}
    """Each running sum's product with x0."""
    for node in walk(root):
        new[node] = made = _rewrite(
            replace(node, args=tuple(new[each] for each in node.args)), crossed
        )
        if made.op == "Mul" and made.args[0].op == "input":
            crossed[made.args[1]] = made
    return _with_siblings_merged(new[root])


def _with_siblings_merged(root: Node) -> Node:
    """Products that read one value become one, which goes through that value once."""
    siblings: dict[Node, list[Node]] = {}
    for node in walk(root):
        is_narrow = node.op == "linear" and node.width <= _WIDEST_MERGED
        if is_narrow and (node.args[0].op == "input" or terms_of(node.args[0])):
            siblings.setdefault(node.args[0], []).append(node)
    # A product that multiplies x0 is as wide as it, and is split as it is.
    for term in {term for node in walk(root) for term in terms_of(node)}:
        if term in siblings.get(term.args[0], ()):
            siblings[term.args[0]].remove(term)
    new: dict[Node, Node] = {}
    for node in walk(root):
        if node not in new:
            new[node] = replace(node, args=tuple(new[each] for each in node.args))
        if len(products := siblings.get(node, [])) > 1:
            weights, biases = zip(*((each.weight, each.bias) for each in products), strict=True)
            merged, start = new[node].linear(np.hstack(weights), np.hstack(biases)), 0
            for each in products:
                new[each], start = (
                    Node("columns", each.width, (merged,), start=start),
                    start + each.width,
                )
    return new[root]


def _rewrite(node: Node, crossed: dict[Node, Node]) -> Node:
    match node:
        # x0 * (W x + b) + x0 = x0 * (W x + (b + 1))
        case Node("Add", _, (Node("Mul", _, (x0, Node("linear") as inner)), x)) if x is x0:
            return x0 * replace(inner, bias=inner.bias + 1)
        # x0 * (W x + b) + x0 * s = x0 * (s + b + W x), where the sum is a product's last step
        case Node(
            "Add", _, (Node("Mul", _, (x0, Node("linear") as inner)), Node("Mul", _, (same, total)))
        ) if same is x0:
            return x0 * (total + inner)
        case Node("linear", width, (Node("Concat", _, parts),)):
            weights = np.split(node.weight, np.cumsum([part.width for part in parts])[:-1])
            last = parts[-1].linear(weights[-1], node.bias)
            pairs = zip(parts[:-1], weights, strict=False)
            return sum(
                (_project(x, w, crossed) if width == 1 else x.linear(w) for x, w in pairs), last
            )
    return node


def _project(x: Node, w: Array, crossed: dict[Node, Node]) -> Node:
    """x w, for a column w. The last cross layer's [rows, d] values are never formed.

    (x0 * (h U + b)) w = (x0 (w * U^T)) . h + x0 (w * b), and products with x0 are the cheap ones:
    their context part is computed once a request.
    """
    match x:
        case Node("Mul", _, (Node("input") as x0, Node("Add", _, (earlier, last)))):
            return _project(x0 * last, w, crossed) + crossed[earlier].linear(w)
        case Node("Mul", _, (Node("input") as x0, Node("linear", _, (h,), weight, bias))):
            return Node("dot", 1, (x0.linear(w * weight.T), h)) + x0.linear(w * bias[:, None])
    return x.linear(w)
