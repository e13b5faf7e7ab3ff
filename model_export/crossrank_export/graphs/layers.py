"""A traced tower in the form that is compressed: layers that PyTorch can run and differentiate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from .trace import Node, walk

_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Tanh": torch.tanh,
}


@dataclass(eq=False)
class Layer:
    """As a `Node`. A `linear` one reads its arguments side by side, through one factor or two.

    Its tensors are replaced, and never changed in place, as nodes made from it share them.
    """

    op: str
    args: list[Layer]
    factors: list[Tensor] = field(default_factory=list)
    bias: Tensor = field(default_factory=lambda: torch.zeros(0))

    @property
    def width(self) -> int:
        if self.op == "Concat":
            return sum(each.width for each in self.args)
        return len(self.bias) or self.args[0].width

    @property
    def matrix(self) -> Tensor:
        return reduce(torch.matmul, self.factors)

    def rows_of(self, arg: Layer) -> slice:
        """Those of its first factor that `arg` meets."""
        start = sum(each.width for each in self.args[: self.args.index(arg)])
        return slice(start, start + arg.width)

    def apply(self, *xs: Tensor) -> Tensor:
        match self.op:
            case "linear":
                x = xs[0] if len(xs) == 1 else torch.cat(xs, 1)
                return reduce(torch.matmul, self.factors, x) + self.bias
            case "shift":
                return xs[0] + self.bias
            case "Concat":
                return torch.cat(xs, 1)
            case "Softmax":
                return torch.softmax(xs[0], 1)
            case "LayerNormalization":
                return functional.layer_norm(xs[0], self.bias.shape, self.factors[0], self.bias)
        return _ELEMENTWISE[self.op](*xs)


class Units:
    """Layers whose columns go together, because operators other than products join them."""

    def __init__(self, members: Sequence[Layer], layers: Sequence[Layer]) -> None:
        self.members = members
        self.writers = [each for each in members if each.op == "linear"]
        products = (each for each in layers if each.op == "linear")
        self.readers = [(each, arg) for each in products for arg in each.args if arg in members]
        self.can_be_dropped = layers[-1] not in members and all(
            each.op in ("linear", *_ELEMENTWISE) for each in members
        )


class Layers:
    def __init__(self, logit: Node) -> None:
        made: dict[Node, Layer] = {}
        for node in walk(logit):
            made[node] = _layer(node, [made[each] for each in node.args])
        self.all = _in_order(made[logit])
        """x0 first, and the logit last."""
        self.products = [each for each in self.all if each.op == "linear"]
        joined: dict[Layer, list[Layer]] = {}
        for layer in self.all:
            others = [] if layer.op == "linear" else [e for arg in layer.args for e in joined[arg]]
            members = list(dict.fromkeys([*others, layer]))
            joined |= dict.fromkeys(members, members)
        groups = {id(members): Units(members, self.all) for members in joined.values()}
        self.units = [each for each in groups.values() if each.can_be_dropped]
        self.of_x0 = joined[self.all[0]]
        """Those whose columns are x0's, of which some are the context's."""

    def values(self, x0: Tensor) -> dict[Layer, Tensor]:
        values = {self.all[0]: x0}
        for layer in self.all[1:]:
            values[layer] = layer.apply(*(values[each] for each in layer.args))
        return values

    def node(self) -> Node:
        made: dict[Layer, Node] = {}
        for layer in self.all:
            args, bias = tuple(made[each] for each in layer.args), layer.bias.numpy()
            factors = [each.contiguous().numpy() for each in layer.factors]
            if layer.op != "linear":
                made[layer] = Node(layer.op, layer.width, args, next(iter(factors), bias), bias)
                continue
            x = args[0] if len(args) == 1 else Node("Concat", len(factors[0]), args)
            made[layer] = reduce(Node.linear, factors[:-1], x).linear(factors[-1], bias)
        return made[self.all[-1]]


def _layer(node: Node, args: list[Layer]) -> Layer:
    weight, bias = torch.tensor(node.weight), torch.tensor(node.bias)
    if node.op != "linear":
        bias = torch.zeros(node.width) if node.op == "input" else bias
        return Layer(node.op, args, [weight] if len(weight) else [], bias)
    (x,) = args
    if x.op == "linear":
        return Layer("linear", x.args, [x.matrix, weight], x.bias @ weight + bias)
    return Layer("linear", x.args if x.op == "Concat" else args, [weight], bias)


def _in_order(root: Layer) -> list[Layer]:
    found: dict[Layer, None] = {}

    def visit(layer: Layer) -> None:
        if layer not in found:
            for arg in layer.args:
                visit(arg)
            found[layer] = None

    visit(root)
    return list(found)
