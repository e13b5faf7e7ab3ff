"""Counted keys to a vocabulary, and each feature's size."""

from collections.abc import Sequence

import numpy as np

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.model.config import Config, TrainConfig

from ..dataset.fitting import FeatureFitter
from ..networks.towers import sized
from .recipe import COUNT_DIM, KNOTS, SMALL_LOG_ROWS, default_dim

_MIN_COUNT, _MANY_SINGLES = 2, 0.1


def _min_count(fitter: FeatureFitter, column: int, feature: Feature, train: TrainConfig) -> int:
    """In a small log, much of what is known about ids comes from those that it has once."""
    if (
        train.min_count
        or feature.type != "category"
        or not 2000 <= fitter.rows <= SMALL_LOG_ROWS
        or train.trials == 1
    ):
        return train.min_count or _MIN_COUNT
    singles = len(fitter.known(column, 1, fitter.rows)) - len(fitter.known(column, 2, fitter.rows))
    return 1 if singles >= _MANY_SINGLES * fitter.rows else _MIN_COUNT


def new_vocabulary(
    fitter: FeatureFitter, features: Sequence[Feature], config: Config
) -> Vocabulary:
    train = config.train
    known = [
        fitter.known(at, _min_count(fitter, at, each, train), train.max_vocabulary)
        for at, each in enumerate(features)
    ]
    fitted, own = [], sum(not each.counted for each in features)
    for at, (feature, keys) in enumerate(zip(features, known, strict=True)):
        knots = fitter.knots(at, KNOTS)
        feature = feature.model_copy(update={"known": len(keys), "knots": knots})
        listed = config.features.get(feature.name)
        dim = (listed.dim if listed else None) or config.model.embedding_dim
        dim = COUNT_DIM if feature.counted else dim
        fitted.append(sized(feature, dim or default_dim(feature, own), config.model))
    return Vocabulary.build(fitted, known)


def grown_vocabulary(fitter: FeatureFitter, old: Vocabulary, config: Config) -> Vocabulary:
    """Every old value, and the commonest new ones that the cap leaves room for."""
    known, grown = [], []
    for column, feature in enumerate(old.features):
        keys = old.known(column)
        # A one-hot feature cannot grow: its width is part of the tower.
        room = 0 if feature.stacked else max(config.train.max_vocabulary - len(keys), 0)
        known.append(
            np.union1d(keys, fitter.known(column, config.train.min_count or _MIN_COUNT, room, keys))
        )
        grown.append(feature.model_copy(update={"known": len(known[-1])}))
    return Vocabulary.build(grown, known)
