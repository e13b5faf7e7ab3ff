"""The model that a training run starts from."""

import copy
import math

import numpy as np
import torch

from crossrank_service.features.embedding import Embeddings
from crossrank_service.features.vocabulary import FIRST_ROW, UNKNOWN_ROW, Vocabulary
from crossrank_service.model.config import Config
from crossrank_service.native.kernel import Doubles, Ints

from ..networks.towers import heads, make_tower, stacked_table
from ..networks.trained import Trained
from .recipe import INITIAL_SPREAD

_USUAL_FEATURES = 64


def untrained(
    config: Config, vocabulary: Vocabulary, click_rates: Doubles, parent_of: Ints
) -> Trained:
    torch.manual_seed(config.train.seed)
    embeddings = Embeddings(vocabulary.features)
    torch.from_numpy(embeddings.table).normal_(std=INITIAL_SPREAD)
    for column, feature in enumerate(vocabulary.features):
        if feature.stacked:
            embeddings.of(column)[:] = stacked_table(feature).numpy()
    tower = make_tower(vocabulary.features, config)
    for (_, bias), rate in zip(heads(tower), click_rates, strict=True):
        bias.fill_(math.log(rate / (1 - rate)))
    if config.model.kind == "dcn-v2" and config.model.structure == "parallel":
        # One column of each embedding goes straight to the logit: it starts as logistic regression.
        dims = embeddings.plan[:, 1]
        for label, (weights, _) in enumerate(heads(tower)):
            weights[np.cumsum(dims) - 1 - label % dims] = min(_USUAL_FEATURES / len(dims), 1) ** 0.5
    return Trained(config, vocabulary, embeddings, tower, parent_of)


def continued(config: Config, vocabulary: Vocabulary, live: Trained) -> Trained:
    """`live` on a grown vocabulary. A new value starts as the unknown that it was until now."""
    torch.manual_seed(config.train.seed)
    embeddings = Embeddings(vocabulary.features)
    for column, feature in enumerate(vocabulary.features):
        old, new = live.embeddings.of(column), embeddings.of(column)
        if feature.knots:
            new[:] = old
            continue
        new[:FIRST_ROW], new[FIRST_ROW:] = old[:FIRST_ROW], old[UNKNOWN_ROW]
        places = np.searchsorted(vocabulary.known(column), live.vocabulary.known(column))
        new[FIRST_ROW + places] = old[FIRST_ROW:]
    tower = copy.deepcopy(live.tower)
    tower.output.bias.data += math.log(
        live.config.data.negative_keep_rate / config.data.negative_keep_rate
    )
    return Trained(config, vocabulary, embeddings, tower, live.parent_of)
