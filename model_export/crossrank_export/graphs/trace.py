"""Runs a tower's own `forward` on a symbol, to get the expression that it computes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..networks.trained import Trained

Array = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Node:
    """A [rows, width] value. `op` is its ONNX operator, or `input`, `linear`, `shift`, `dot` or
    `columns`."""

    op: str
    width: int
    args: tuple[Node, ...] = ()
    weight: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    """For `linear`, [inputs, outputs]."""
    bias: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    start: int = 0
    """For `columns`, the first of its argument's that it takes."""

    def __add__(self, other: Node | Tensor) -> Node:
        if isinstance(other, Tensor):
            return Node("shift", self.width, (self,), bias=_array(other))
        return Node("Add", self.width, (self, other))

    def __mul__(self, other: Node) -> Node:
        return Node("Mul", self.width, (self, other))

    def linear(self, weight: Array, bias: Array | None = None) -> Node:
        width = weight.shape[1]
        bias = np.zeros(width, np.float32) if bias is None else bias
        return Node("linear", width, (self,), weight, bias)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _: object, args: Any, kwargs: Any = None
    ) -> Node:
        x, options = args[0], kwargs or {}
        match function.__name__:
            case "linear":
                bias = args[2] if len(args) > 2 else None
                return x.linear(_array(args[1]).T, None if bias is None else _array(bias))  # type: ignore[no-any-return]
            case "relu" | "tanh" | "softmax" as name:
                return Node(name.title(), x.width, (x,))
            case "layer_norm":
                weight, bias = _array(options["weight"]), _array(options["bias"])
                return Node("LayerNormalization", x.width, (x,), weight, bias)
            case "cat":
                return Node("Concat", sum(each.width for each in x), tuple(x))
            case "addcmul":
                return args[1] * args[2] + x  # type: ignore[no-any-return]
        raise NotImplementedError(f"no graph for torch's {function.__name__}")


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()


def trace(model: Trained) -> Node:
    """The served logit, as a function of x0."""
    with torch.no_grad():
        return model.logit(Node("input", model.embeddings.width))  # type: ignore[no-any-return]


def walk(root: Node) -> Iterator[Node]:
    """Every node once, each after its arguments."""
    seen: set[Node] = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for argument in node.args:
                yield from visit(argument)
            yield node

    return visit(root)


def terms_of(node: Node) -> list[Node]:
    """The products whose sum multiplies x0, if `node` is a simplified cross layer's x."""
    if node.op != "Mul" or node.args[0].op != "input":
        return []
    total, terms = node.args[1], list[Node]()
    while total.op == "Add":
        total, last = total.args
        terms.append(last)
    return [total, *reversed(terms)]


def multiply_adds(root: Node) -> int:
    return sum(node.weight.size for node in walk(root) if node.op == "linear")
