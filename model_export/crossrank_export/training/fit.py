"""From spooled rows to a calibrated model: a short search, then perhaps a teacher."""

from dataclasses import replace

import numpy as np

from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.model.config import Config
from crossrank_service.native.kernel import Ints
from crossrank_service.quality import sigmoid

from ..dataset.spool import Examples, Spool
from ..networks.towers import heads
from ..networks.trained import Trained
from ..progress import say
from .calibration import by_label, calibrate, calibrated_loss
from .process_group import ProcessGroup
from .recipe import can_afford, recipes_for
from .start import continued, untrained
from .teacher import tree_logits
from .trainer import Run, logits_of, run

_TAUGHT_ROWS = range(2000, 1_000_001)
_CALIBRATION_ROWS = 200_000
_WORTH_TEACHING, _TEACHERS_SHARE = 0.25, 0.6


def fit(
    config: Config,
    vocabulary: Vocabulary,
    live: Trained | None,
    parent_of: Ints,
    train: Spool,
    valid: Examples,
    group: ProcessGroup,
) -> Run:
    if live:
        recipe = recipes_for(config, len(train), train.weights[0])[0].warm()
        best = run(continued(config, vocabulary, live), recipe, train, valid, group, anchored=True)
    else:
        best = _search(config, vocabulary, parent_of, train, valid, group)
        if len(train) in _TAUGHT_ROWS and not all(each.is_bag for each in vocabulary.features):
            best = _with_a_teacher(best, train, valid, group)
    samples = valid, train.sample(_CALIBRATION_ROWS)
    scored = [by_label(logits_of(best.model, each), each) for each in samples]
    for (weights, bias), *pair in zip(heads(best.model.tower.cpu()), *scored, strict=True):
        slope, intercept = calibrate(*pair)
        weights.mul_(slope)
        bias.mul_(slope).add_(intercept)
    return best


def _search(
    config: Config,
    vocabulary: Vocabulary,
    parent_of: Ints,
    train: Spool,
    valid: Examples,
    group: ProcessGroup,
) -> Run:
    best: Run | None = None
    epochs = 0.0
    for trials, recipe in enumerate(recipes_for(config, len(train), train.weights[0]), 1):
        say(f"trial {trials}")
        tried = run(
            untrained(config, vocabulary, train.click_rates, parent_of), recipe, train, valid, group
        )
        best = tried if best is None or tried.loss < best.loss else best
        epochs += len(tried.curve) / 2
        weights = sum(each.numel() for each in tried.model.tower.parameters())
        with_one_more = epochs * (trials + 1) / trials * len(train)
        if not can_afford(with_one_more, tried.model.embeddings.width, weights):
            break
    assert best is not None
    return best


def _with_a_teacher(alone: Run, train: Spool, valid: Examples, group: ProcessGroup) -> Run:
    """If a blend with the trees would validate better, train again on labels softened by them."""
    config, vocabulary = alone.model.config, alone.model.vocabulary
    rows, own = train.in_memory(), logits_of(alone.model, valid)
    on_train, on_valid = tree_logits(vocabulary.features, rows, valid, config.train.seed)
    shares, is_main = np.linspace(0, 1, 11), np.arange(own.shape[1]) == 0
    losses = [
        calibrated_loss(own + share * is_main * (on_valid[:, None] - own), valid)
        for share in shares
    ]
    if group.agreed(shares[np.argmin(losses)]) < _WORTH_TEACHING:
        return alone
    say("boosted trees add to this model; training again, with them as a teacher")
    soft = rows.labels + _TEACHERS_SHARE * is_main * (sigmoid(on_train)[:, None] - rows.labels)
    start = untrained(config, vocabulary, train.click_rates, alone.model.parent_of)
    taught = run(
        start,
        alone.recipe.taught(),
        train.with_rows(replace(rows, labels=soft.astype(np.float32))),
        valid,
        group,
    )
    return min(alone, taught, key=lambda each: each.loss)
