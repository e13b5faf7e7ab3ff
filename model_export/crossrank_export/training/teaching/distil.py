"""Trains a network to give what the teacher gives."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from crossrank_service.features.vocabulary import Codes

from ...dataset.spool import Examples, Spool
from ...networks.trained import Trained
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


def taught(
    trials: Sequence[Run], train: Spool, valid: Examples, judged: Examples, group: ProcessGroup
) -> Run:
    """A student of the same shape as the `trials`, or else the best of them.

    `judged` are the validation rows as the trials' losses were measured on them.
    """
    alone = min(trials, key=lambda each: each.loss)
    config, features = alone.model.config, alone.model.vocabulary.features
    cells = len(train) * len(features)
    if len(train) not in _TAUGHT_ROWS or cells > _MOST_CELLS or train.size_bytes > _MOST_BYTES:
        return alone
    if min(train.clicks[0], train.weights[0] - train.clicks[0]) < _FEWEST_CLICKS:
        return alone
    rows, data = train.in_memory(), config.data
    is_small = len(train) <= SMALL_LOG_ROWS and cells <= _SMALL_LOG_CELLS
    # Rows of one time, or copies of one row, would flatter each other across folds.
    is_exchangeable = not (data.time or data.impressions or data.weight)
    if cross_validates := is_small and is_exchangeable and config.train.trials > 1:
        folds = _folds(alone, train, group)
    else:
        near = [each.model for each in trials if each.loss < alone.loss * (1 + _NEAR)]
        folds = [Fold(rows, valid, near)]
    committee = Committee(rows, folds, config.train.seed)
    if not cross_validates and group.agreed(committee.gain) < _WORTHWHILE_GAIN:
        return alone

    say("a blend with other models does better; training again, with it as the teacher")
    student = _student(alone, committee, train, group)
    loss = group.agreed(calibrated_loss(logits_of(student, judged.codes), judged))
    # The validation rows chose `alone`, and so flatter it; a small log's cannot overrule the folds.
    allowed = alone.loss * (1 + (_FAR if cross_validates else _WORTHWHILE_GAIN))
    return replace(alone, model=student, loss=loss) if loss < allowed else alone


def _student(alone: Run, teacher: Committee, train: Spool, group: ProcessGroup) -> Trained:
    """It learns the real rows and the made-up ones, of which the last are held out."""
    rows, model = train.in_memory(), alone.model
    features, options = model.vocabulary.features, model.config.train
    count = min(_MADE_UP_A_ROW * len(rows), _MOST_MADE_UP, _MOST_CELLS // len(features))
    count //= 1 if options.trials > 1 else 4
    made_up = made_up_codes(features, rows, teacher.crosses, count, options.seed)
    index, amount = (np.vstack(pair) for pair in zip(rows.codes[:2], made_up[:2], strict=True))
    codes = Codes(index, amount, rows.codes.rows)
    targets = teacher.probabilities(codes).astype(np.float32)
    weights = np.r_[rows.weights[:, 0] / rows.weights[:, 0].mean(), np.ones(count)]
    by_label = weights[:, None].repeat(targets.shape[1], axis=1)
    lesson = Examples(codes, targets, by_label, np.zeros(len(targets), np.int64))

    cut = -min(_CHECKED_ROWS, count // 10)
    learned, held_out = train.with_rows(lesson.take(slice(cut))), lesson.take(slice(cut, None))
    start = untrained(model.config, model.vocabulary, train.click_rates, model.parent_of)
    start.tower.dropout.share = 0
    title = "loss against the teacher"
    return run(start, alone.recipe.taught(), learned, held_out, group, title=title).model


def _folds(alone: Run, train: Spool, group: ProcessGroup) -> list[Fold]:
    """A network for each fold, from a start of its own. A group's rows share a fold."""
    rows, model, folds = train.in_memory(), alone.model, []
    _, units = np.unique(rows.groups, return_inverse=True)
    units = units if units.any() else np.arange(len(rows))
    random = np.random.default_rng(alone.recipe.seed)
    fold_of = (random.permutation(units.max() + 1) % _FOLDS)[units]
    for fold in np.unique(fold_of).tolist():
        say(f"fold {fold + 1}")
        own, held_out = (
            rows.take(np.flatnonzero(each)) for each in (fold_of != fold, fold_of == fold)
        )
        options = model.config.train.model_copy(update={"seed": alone.recipe.seed + fold + 1})
        config = model.config.model_copy(update={"train": options})
        start = untrained(config, model.vocabulary, train.click_rates, model.parent_of)
        trained = run(start, alone.recipe, train.with_rows(own), held_out, group)
        folds.append(Fold(own, held_out, [trained.model]))
    return folds
