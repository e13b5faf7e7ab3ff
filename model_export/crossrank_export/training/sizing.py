"""Counted keys to a vocabulary, and each feature's size."""

from collections.abc import Sequence

import numpy as np

from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.model.config import Config

from ..dataset.counting import FeatureFitter
from ..networks.towers import sized
from .recipe import KNOTS, default_dim


def new_vocabulary(
    fitter: FeatureFitter, features: Sequence[Feature], config: Config
) -> Vocabulary:
    train = config.train
    known = [fitter.known(at, train.min_count, train.max_vocabulary) for at in range(len(features))]
    fitted = []
    for at, (feature, keys) in enumerate(zip(features, known, strict=True)):
        knots = fitter.knots(at, KNOTS)
        feature = feature.model_copy(update={"known": len(keys), "knots": knots})
        listed = config.features.get(feature.name)
        dim = (listed.dim if listed else None) or config.model.embedding_dim
        fitted.append(sized(feature, dim or default_dim(feature, len(features)), config.model))
    return Vocabulary.build(fitted, known)


def grown_vocabulary(fitter: FeatureFitter, old: Vocabulary, config: Config) -> Vocabulary:
    """Every old value, and the commonest new ones that the cap leaves room for."""
    known, grown = [], []
    for column, feature in enumerate(old.features):
        keys = old.known(column)
        # A one-hot feature cannot grow: its width is part of the tower.
        room = 0 if feature.stacked else max(config.train.max_vocabulary - len(keys), 0)
        known.append(np.union1d(keys, fitter.known(column, config.train.min_count, room, keys)))
        grown.append(feature.model_copy(update={"known": len(known[-1])}))
    return Vocabulary.build(grown, known)
