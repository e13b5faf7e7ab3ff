"""From spooled rows to a calibrated model."""

import numpy as np
import torch

from crossrank_service.bundle.config import Config
from crossrank_service.encoder.vocabulary import Vocabulary

from ..graphs.tuned import sigmoid
from ..log.spool import Rows, Spool, joined
from ..progress import say
from ..trained import Trained
from .calibration import calibrated_loss, platt
from .recipe import recipe_for
from .start import continued, untrained
from .teacher import tree_logits
from .team import Team
from .trainer import Run, logits_of, run

_TAUGHT_ROWS = range(2000, 1_000_001)
_WORTH_TEACHING, _TEACHERS_SHARE, _TAUGHT_PRIOR = 0.25, 0.6, 20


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
        best = run(continued(config, vocabulary, live), recipe, train, valid, team, anchored=True)
    else:
        start = untrained(config, vocabulary, train.clicks / len(train))
        best = run(start, recipe, train, valid, team)
        del start
        if len(train) in _TAUGHT_ROWS and not all(each.is_bag for each in vocabulary.features):
            best = _with_a_teacher(best, train, valid, team)
    slope, intercept = platt(logits_of(best.model, valid), valid.labels)
    output = best.model.tower.cpu().output
    with torch.no_grad():
        output.weight.mul_(slope)
        output.bias.mul_(slope).add_(intercept)
    return best


def _with_a_teacher(alone: Run, train: Spool, valid: Rows, team: Team) -> Run:
    """If a blend with the trees would validate better, train again on labels softened by them."""
    config, vocabulary = alone.model.config, alone.model.vocabulary
    rows, own = joined(list(train)), logits_of(alone.model, valid)
    on_train, on_valid = tree_logits(vocabulary.features, rows, valid, config.train.seed)
    shares = np.linspace(0, 1, 11)
    losses = [calibrated_loss(own + share * (on_valid - own), valid.labels) for share in shares]
    if team.agreed(shares[np.argmin(losses)]) < _WORTH_TEACHING:
        return alone
    say("boosted trees add to this model; training again, with them as a teacher")
    soft = rows.labels + _TEACHERS_SHARE * (sigmoid(on_train).astype(np.float32) - rows.labels)
    start = untrained(config, vocabulary, train.clicks / len(train))
    recipe = recipe_for(config, len(train), _TAUGHT_PRIOR)
    taught = run(start, recipe, train.with_labels(soft), valid, team)
    return min(alone, taught, key=lambda each: each.loss)
