"""Trains a network to give what the teacher gives."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...dataset.spool import Examples, Spool
from ...progress import say
from ..calibration import calibrated_loss
from ..process_group import ProcessGroup
from ..recipe import SMALL_LOG_ROWS
from ..start import untrained
from ..trainer import Run, logits_of, run
from .committee import Committee, Fold
from .made_up import made_up_codes

_TAUGHT_ROWS, _MOST_CELLS, _MOST_BYTES = range(2000, 1_000_001), 25_000_000, 1 << 30
_SMALL_LOG_CELLS, _FOLDS, _FEWEST_CLICKS = 1_500_000, 5, 30
_WORTHWHILE_GAIN, _NEAR, _FAR = 0.0005, 0.01, 0.1
"""As shares of the log loss."""
_MOST_MADE_UP, _MADE_UP_A_ROW, _CHECKED_ROWS = 200_000, 20, 10_000


def taught(trials: Sequence[Run], train: Spool, valid: Examples, group: ProcessGroup) -> Run:
    """A student of the same shape as the `trials`, or else the best of them."""
    alone = min(trials, key=lambda each: each.loss)
    config, features = alone.model.config, alone.model.vocabulary.features
    cells = len(train) * len(features)
    if len(train) not in _TAUGHT_ROWS or cells > _MOST_CELLS or train.size_bytes > _MOST_BYTES:
        return alone
    if min(train.clicks[0], train.weights[0] - train.clicks[0]) < _FEWEST_CLICKS:
        return alone
    rows, data = train.in_memory(), config.data
    # Rows of one time, or copies of one row, would flatter each other across folds.
    is_small = (
        len(train) <= SMALL_LOG_ROWS and cells <= _SMALL_LOG_CELLS and config.train.trials > 1
    )
    cross_validates = is_small and not (data.time or data.impressions or data.weight)
    folds = (
        _folds(alone, train, group)
        if cross_validates
        else [
            Fold(
                rows, valid, [each.model for each in trials if each.loss < alone.loss * (1 + _NEAR)]
            )
        ]
    )
    committee = Committee(rows, folds, config.train.seed)
    if not cross_validates and group.agreed(committee.gain) < _WORTHWHILE_GAIN:
        return alone

    say("a blend with other models does better; training again, with it as the teacher")
    count = min(_MADE_UP_A_ROW * len(rows), _MOST_MADE_UP, _MOST_CELLS // len(features)) // (
        1 if config.train.trials > 1 else 4
    )
    codes = made_up_codes(features, rows, committee.crosses, count, config.train.seed)
    codes = codes._replace(
        index=np.vstack([rows.codes.index, codes.index]),
        amount=np.vstack([rows.codes.amount, codes.amount]),
    )
    targets = committee.probabilities(codes).astype(np.float32)
    weights = np.r_[rows.weights[:, 0] / rows.weights[:, 0].mean(), np.ones(count)]
    lesson = Examples(
        codes,
        targets,
        weights[:, None].repeat(targets.shape[1], 1),
        np.zeros(len(targets), np.int64),
    )
    checked = min(_CHECKED_ROWS, count // 10)
    start = untrained(config, alone.model.vocabulary, train.click_rates, alone.model.parent_of)
    start.tower.dropout.share = 0
    recipe = alone.recipe.taught()
    student = run(
        start,
        recipe,
        train.with_rows(lesson.take(slice(-checked))),
        lesson.take(slice(-checked, None)),
        group,
        title="loss against the teacher",
    )
    loss = group.agreed(calibrated_loss(logits_of(student.model, valid.codes), valid))
    # The validation rows chose `alone`, and so flatter it; a small log's cannot overrule the folds.
    return (
        replace(student, loss=loss, curve=alone.curve)
        if loss < alone.loss * (1 + (_FAR if cross_validates else _WORTHWHILE_GAIN))
        else alone
    )


def _folds(alone: Run, train: Spool, group: ProcessGroup) -> list[Fold]:
    rows, model, folds = train.in_memory(), alone.model, []
    random = np.random.default_rng(model.config.train.seed)
    units = (
        np.unique(rows.groups, return_inverse=True)[1]
        if np.ptp(rows.groups)
        else np.arange(len(rows))
    )
    fold_of = (random.permutation(units.max() + 1) % _FOLDS)[units]
    for fold in np.unique(fold_of).tolist():
        say(f"fold {fold + 1}")
        own, held_out = (
            rows.take(np.flatnonzero((fold_of == fold) == each)) for each in (False, True)
        )
        config = model.config.model_copy(
            update={
                "train": model.config.train.model_copy(
                    update={"seed": alone.recipe.seed + fold + 1}
                )
            }
        )
        start = untrained(config, model.vocabulary, train.click_rates, model.parent_of)
        folds.append(
            Fold(
                own,
                held_out,
                [run(start, alone.recipe, train.with_rows(own), held_out, group).model],
            )
        )
    return folds
