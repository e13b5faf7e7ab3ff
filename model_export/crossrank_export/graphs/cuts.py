"""Makes a tower cheaper, with lower ranks and fewer units. No label is used.

A direction or a unit stays if it lowers the variance of the logit's error by more than `price` for
each multiply-add that it costs. That variance is estimated as in K-FAC: from the covariance of a
value, and that of the logit's gradient with respect to it, as if the two were independent.
"""

import torch
from torch import Tensor

from .layers import Layer, Layers, Units

_LANES = 8
"""A product takes as long for one column as for this many."""
_PASS = 8
"""An element-wise operator's cost for each value, in multiply-adds."""
_CONTEXT_SHARE = 0.15
"""What a context's column costs beside a candidate's, as most of its work is done once."""
_RIDGE = 1e-5


def cut(layers: Layers, x0: Tensor, context_width: int, price: float) -> None:
    """Each step measures anew, so it sees what the steps before it have left."""

    def size(layer: Layer) -> float:
        return layer.width - (1 - _CONTEXT_SHARE) * context_width * (layer in layers.of_x0)

    statistics = _Statistics(layers, x0)
    # `rewrite._project` puts the logit's column beside those of the last cross layer.
    last_cross = [each for each in layers.products if each in layers.of_x0][-1:]
    for layer in layers.products:
        if layer.width > _LANES:
            spare = int(layer in last_cross and layers.all[-1].width == 1)
            _cut_rank(layer, sum(map(size, layer.args)), size(layer), spare, statistics, price)
    for units in reversed(layers.units):
        cost = _PASS * len(units.members) + sum(
            each.factors[0].shape[1] for each, _ in units.readers
        )
        for writer in units.writers:
            is_dense = len(writer.factors) == 1
            cost += round(sum(map(size, writer.args))) if is_dense else len(writer.factors[1])
        _cut_units(units, _Statistics(layers, x0), price * cost)


class _Statistics:
    def __init__(self, layers: Layers, x0: Tensor) -> None:
        values = layers.values(x0.clone().requires_grad_())
        logit = values[layers.all[-1]]
        # With random signs, it is the squares of the labels' gradients that add up.
        signs = torch.randn(logit.shape, generator=torch.Generator().manual_seed(0)).sign()
        found = torch.autograd.grad(logit, [values[each] for each in layers.products], signs)
        self._gradients = dict(zip(layers.products, found, strict=True))
        self._values = {layer: value.detach() for layer, value in values.items()}

    def inputs(self, layer: Layer) -> Tensor:
        return torch.cat([self._values[each] for each in layer.args], 1)

    def sensitivity(self, layer: Layer, rest: Tensor | None) -> Tensor:
        """The gradient's second moment, at the value that `rest` takes to the layer's output."""
        gradient = self._gradients[layer] if rest is None else self._gradients[layer] @ rest.T
        return (gradient.T @ gradient).double() / len(gradient)


def _covariance(x: Tensor) -> Tensor:
    x = (x - x.mean(0)).double()
    covariance = x.T @ x / len(x)
    covariance.diagonal().mul_(1 + _RIDGE).add_(1e-9 * covariance.diagonal().mean() + 1e-20)
    return covariance


def _kept(worth: Tensor, price: float, spare: int = 0) -> int:
    """How many to keep, of things in order that each cost `price`: whole lanes, less `spare`."""
    sizes = torch.arange(_LANES - spare, len(worth) + _LANES, _LANES).clamp(max=len(worth))
    return int(sizes[(worth.cumsum(0)[sizes - 1] - price * sizes).argmax()])


def _cut_rank(
    layer: Layer, inputs: float, outputs: float, spare: int, statistics: _Statistics, price: float
) -> None:
    """An SVD that is weighted on both sides, at the layer's narrowest value."""
    x, matrix = statistics.inputs(layer), layer.matrix
    first, rest = layer.factors[0], layer.factors[1] if len(layer.factors) > 1 else None
    if len(first) < first.shape[1]:
        first, rest = torch.eye(len(first)), matrix
    root = torch.linalg.cholesky(_covariance(x @ first))
    worth, turn = torch.linalg.eigh(root.T @ statistics.sensitivity(layer, rest) @ root)
    worth, turn, cost = worth.flip(0), turn.flip(1), inputs + outputs + _PASS
    rank = _kept(worth, price * cost, spare)
    layer.factors = [matrix]
    if worth[rank:].sum() + price * cost * rank < price * inputs * outputs:
        down = torch.linalg.solve_triangular(root.T, turn[:, :rank], upper=True).float()
        up = (root @ turn[:, :rank]).T.float()
        # Each direction gets a variance of 1, which also suits one scale for all, in 8 bits.
        layer.factors = [first @ down, up if rest is None else up @ rest]
        layer.bias = layer.bias + x.mean(0) @ (matrix - layer.matrix)


def _cut_units(units: Units, statistics: _Statistics, price: float) -> None:
    """Those that go are replaced by their least-squares estimates from those that stay.

    So a unit that never fires goes for nothing, and so does one that repeats others.
    """
    inputs = [statistics.inputs(reader)[:, reader.rows_of(arg)] for reader, arg in units.readers]
    covariances, effects = list(map(_covariance, inputs)), []
    for (reader, arg), covariance in zip(units.readers, covariances, strict=True):
        rest = reader.factors[1] if len(reader.factors) > 1 else None
        worth, turn = torch.linalg.eigh(statistics.sensitivity(reader, rest))
        weights = reader.factors[0][reader.rows_of(arg)].double()
        effects.append(covariance @ weights @ (turn * worth.clamp(min=0).sqrt()))
    order, worth = _by_worth(covariances, effects, price)
    kept = order[: _kept(worth, price)].sort().values
    for (reader, arg), x, covariance in zip(units.readers, inputs, covariances, strict=True):
        own, (first, *later) = reader.rows_of(arg), reader.factors
        weights = torch.linalg.solve(
            covariance[kept][:, kept], covariance[kept] @ first[own].double()
        ).float()
        lost = x.mean(0) @ first[own] - x.mean(0)[kept] @ weights
        reader.factors = [torch.cat([first[: own.start], weights, first[own.stop :]]), *later]
        reader.bias = reader.bias + (lost @ later[0] if later else lost)
    for writer in units.writers:
        writer.factors = [*writer.factors[:-1], writer.factors[-1][:, kept]]
        writer.bias = writer.bias[kept]


def _by_worth(
    covariances: list[Tensor], effects: list[Tensor], price: float
) -> tuple[Tensor, Tensor]:
    """Units, greedily, by what each adds to those before it: a pivoted Cholesky factorisation.

    For each reader, `effects` has each unit's covariance with the error of dropping them all.
    """
    width, order, worths = len(covariances[0]), list[int](), list[float]()
    unexplained = [each.diagonal().clone() for each in covariances]
    floors = [_RIDGE * each / 2 for each in unexplained]
    readers = list(zip(covariances, effects, unexplained, floors, strict=True))
    roots = torch.zeros(len(readers), width, width, dtype=torch.float64)
    for step in range(width):
        parts = [effect.square().sum(1) / left.maximum(floor) for _, effect, left, floor in readers]
        gains = torch.stack(parts).sum(0)
        gains[order] = -1
        order.append(best := int(gains.argmax()))
        worths.append(float(gains[best]))
        if not len(order) % _LANES and sum(worths[-_LANES:]) < price * _LANES / 4:
            break
        for root, (covariance, effect, left, floor) in zip(roots, readers, strict=True):
            pivot = left[best].maximum(floor[best]).sqrt()
            root[step] = (covariance[best] - root[:step, best] @ root[:step]) / pivot
            effect.addr_(root[step], effect[best] / pivot, alpha=-1)
            left -= root[step].square()
    return torch.tensor(order), torch.tensor(worths)
