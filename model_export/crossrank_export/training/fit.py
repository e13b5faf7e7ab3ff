"""From spooled rows to a calibrated model."""

import math

import numpy as np
import torch

from crossrank_service.bundle.config import Config
from crossrank_service.encoder.embedding import Embeddings
from crossrank_service.encoder.vocabulary import FIRST_ROW, Vocabulary

from ..log.spool import Rows, Spool
from ..networks.towers import make_tower, stacked_table
from ..trained import Trained
from .calibration import platt
from .recipe import recipe_for
from .team import Team
from .trainer import Run, logits_of, run


def untrained(config: Config, vocabulary: Vocabulary, click_rate: float, seed: int) -> Trained:
    torch.manual_seed(seed)
    embeddings = Embeddings(vocabulary.features)
    torch.from_numpy(embeddings.table).normal_(std=0.03)
    for column, feature in enumerate(vocabulary.features):
        if feature.stacked:
            embeddings.of(column)[:] = stacked_table(feature).numpy()
    tower = make_tower(vocabulary.features, config.model)
    torch.nn.init.constant_(tower.output.bias, math.log(click_rate / (1 - click_rate)))
    if config.model.kind == "dcn-v2" and config.model.structure == "parallel":
        tower.output.weight.data[0, np.cumsum(embeddings.plan[:, 1]) - 1] = 1
    return Trained(config, vocabulary, embeddings, tower)


def continued(config: Config, vocabulary: Vocabulary, live: Trained) -> Trained:
    """`live` on a grown vocabulary. A new value starts as the unknown that it was until now."""
    embeddings = Embeddings(vocabulary.features)
    for column, feature in enumerate(vocabulary.features):
        old, new = live.embeddings.of(column), embeddings.of(column)
        if feature.known == live.vocabulary.features[column].known:
            new[:] = old
            continue
        new[:FIRST_ROW], new[FIRST_ROW:] = old[:FIRST_ROW], old[FIRST_ROW - 1]
        places = np.searchsorted(vocabulary.known(column), live.vocabulary.known(column))
        new[FIRST_ROW + places] = old[FIRST_ROW:]
    return Trained(config, vocabulary, embeddings, live.tower)


def fit(
    config: Config,
    vocabulary: Vocabulary,
    live: Trained | None,
    train: Spool,
    valid: Rows,
    team: Team,
) -> Run:
    recipe = recipe_for(config, len(train))
    if live:
        start = continued(config, vocabulary, live)
    else:
        start = untrained(config, vocabulary, train.clicks / len(train), recipe.seed)
    best = run(start, recipe, train, valid, team)
    slope, intercept = platt(logits_of(best.model, valid), valid.labels)
    output = best.model.tower.cpu().output
    with torch.no_grad():
        output.weight.mul_(slope)
        output.bias.mul_(slope).add_(intercept)
    return best
