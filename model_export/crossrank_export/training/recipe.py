"""The defaults, derived from the data, and the search among them."""

from dataclasses import dataclass

from crossrank_service.bundle.config import Config


@dataclass(frozen=True)
class Recipe:
    seed: int
    epochs: int
    batch_rows: int
    l2: float
    rate: float = 2e-3
    embedding_rate: float = 4e-3
    average_epochs: float = 1.5
    masked_share: float = 0.005


def recipe_for(config: Config, rows: int) -> Recipe:
    train = config.train
    return Recipe(
        train.seed, train.max_epochs, train.batch_size or min(1024, max(rows // 50, 16)), 60 / rows
    )


def fit_features(fitter, features, config, previous):
    import numpy as np
    from ..networks.towers import sized
    from crossrank_service.encoder.vocabulary import Vocabulary

    known, fitted = [], []
    for column, feature in enumerate(features):
        known.append(fitter.known(column, config.train.min_count or 2))
        knots = fitter.knots(feature, 17) if feature.type == "number" else ()
        feature = feature.model_copy(update={"known": len(known[-1]), "knots": knots})
        fitted.append(
            sized(
                feature,
                config.features[feature.name].dim or config.model.embedding_dim or 16,
                config.model,
            )
        )
    return Vocabulary.build(fitted, known)
