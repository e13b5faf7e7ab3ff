"""The defaults, as rules from the data. docs/models.md says what each one earns."""

import math
from dataclasses import dataclass

from crossrank_service.bundle.config import Config
from crossrank_service.encoder.feature import Feature

KNOTS = 17
INITIAL_SPREAD = 0.03
MASKED_SHARE = 0.005
TOWER_RATE, EMBEDDING_RATE = 2e-3, 4e-3


@dataclass(frozen=True)
class Recipe:
    seed: int
    epochs: int
    batch_rows: int
    l2: float
    """On the embeddings, against the mean loss. As a fixed prior, it weakens as rows grow."""


def recipe_for(config: Config, rows: int, prior: float = 60) -> Recipe:
    train = config.train
    batch_rows = min(max(2 ** int(math.log2(max(rows / 100, 1))), 256), 4096, max(rows // 16, 8))
    return Recipe(train.seed, train.max_epochs, train.batch_size or batch_rows, prior / rows)


def default_dim(feature: Feature, features: int) -> int:
    """With few features, the ids carry the model and get more room."""
    if features <= 8 and 200 < feature.rows <= 500_000:
        return 32
    return 16 if features <= 128 else 8
