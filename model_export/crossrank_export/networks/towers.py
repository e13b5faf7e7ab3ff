"""Everything above the embeddings: x0 [rows, d] -> logits [rows, labels].

`output` gives the main label's, and `others` those of any others.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from crossrank_service.features.feature import Feature
from crossrank_service.model.config import Config, ModelConfig

from .cross import FullCross, LowRankCross, MixtureCross
from .dropout import Dropout

STACKED_BELOW = 256


class DcnV2(nn.Module):
    def __init__(self, features: Sequence[Feature], config: ModelConfig, labels: int = 1) -> None:
        super().__init__()
        width, self.dropout = sum(feature.dim for feature in features), Dropout(features)
        make: Callable[[], nn.Module] = {
            "full": lambda: FullCross(width),
            "low-rank": lambda: LowRankCross(width, config.rank),
            "mixture": lambda: MixtureCross(width, config.rank, config.experts),
        }[config.cross]
        self.parallel = config.structure == "parallel"
        self.cross = nn.ModuleList(make() for _ in range(config.cross_layers))
        self.deep = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise((width, *config.hidden)))
        self.output = nn.Linear(config.hidden[-1] + width * self.parallel, 1)
        self.others = nn.Linear(self.output.in_features, labels - 1) if labels > 1 else None

    def forward(self, x0: Tensor) -> Tensor:
        x = x0 = self.dropout(x0)
        for layer in self.cross:
            x = layer(x0, x)
        deep = x0 if self.parallel else x
        for layer in self.deep:
            deep = self.dropout(torch.relu(layer(deep)))
        main: Tensor = self.output(torch.cat([x, deep], dim=1) if self.parallel else deep)
        if self.others is None:
            return main
        # They take x0 for x, so that the served graph still need not form the last cross layer.
        others = self.others(torch.cat([x0, deep], dim=1) if self.parallel else deep)
        return torch.cat([main, others], dim=1)


class ResidualUnit(nn.Module):
    """relu(x + W1 relu(W0 x + b0) + b1), with an optional LayerNorm after the sum."""

    def __init__(self, width: int, hidden: int, layer_norm: bool, dropout: Dropout) -> None:
        super().__init__()
        self.dropout = dropout
        self.inner, self.outer = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm = nn.LayerNorm(width) if layer_norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        inner = self.dropout(torch.relu(self.inner(x)))
        return torch.relu(self.norm(x + self.outer(inner)))


class DeepCrossing(nn.Module):
    """x0 holds W_j x_j for each embedded feature, and the others as they are (`stacked`).

    Those are never negative and get no bias, so one ReLU over all of x0 leaves them alone.
    """

    embedded: Tensor

    def __init__(self, features: Sequence[Feature], config: ModelConfig, labels: int = 1) -> None:
        super().__init__()
        embedded = [not each.stacked for each in features for _ in range(each.dim)]
        self.register_buffer("embedded", torch.tensor(embedded).float(), persistent=False)
        self.bias = nn.Parameter(torch.full((len(embedded),), 0.05))
        self.dropout = Dropout(features)
        self.units = nn.Sequential(
            *(
                ResidualUnit(len(embedded), hidden, config.layer_norm, self.dropout)
                for hidden in config.hidden
            )
        )
        self.output = nn.Linear(len(embedded), 1)
        self.others = nn.Linear(len(embedded), labels - 1) if labels > 1 else None

    def forward(self, x0: Tensor) -> Tensor:
        x = self.units(self.dropout(torch.relu(x0 + self.bias * self.embedded)))
        main: Tensor = self.output(x)
        return main if self.others is None else torch.cat([main, self.others(x)], dim=1)


Tower = DcnV2 | DeepCrossing


def make_tower(features: Sequence[Feature], config: Config) -> Tower:
    kind = DeepCrossing if config.model.kind == "deep-crossing" else DcnV2
    return kind(features, config.model, len(config.data.labels))


def heads(tower: Tower) -> list[tuple[Tensor, Tensor]]:
    """Each label's weights and bias in the last layer, as views to change."""
    layers = [each for each in (tower.output, tower.others) if each is not None]
    return [
        (each.weight.data[at], each.bias.data[at])
        for each in layers
        for at in range(each.out_features)
    ]


def sized(feature: Feature, dim: int, config: ModelConfig) -> Feature:
    """The feature with its width: `dim`, unless Deep Crossing takes it as it is."""
    if config.kind == "deep-crossing" and (
        feature.is_numeric or (feature.rows < STACKED_BELOW and not feature.length)
    ):
        return feature.model_copy(update={"dim": stacked_table(feature).shape[1], "stacked": True})
    return feature.model_copy(update={"dim": dim})


def stacked_table(feature: Feature) -> Tensor:
    """One-hot rows; for a number, its quantile and whether it is missing."""
    if not feature.is_numeric:
        return torch.eye(feature.rows)
    table = torch.zeros(feature.rows, 2)
    table[2:, 0] = torch.linspace(0, 1, len(feature.knots))
    table[:2] = torch.tensor([0.5, 1])
    return table
