"""From spooled rows to a calibrated model: a short search, then perhaps a teacher."""

from dataclasses import replace

import numpy as np

from crossrank_service.features.vocabulary import UNKNOWN_ROW, Vocabulary
from crossrank_service.model.config import Config
from crossrank_service.native.kernel import Ints

from ..dataset.spool import Examples, Spool
from ..networks.towers import heads
from ..networks.trained import Trained
from ..progress import say
from .calibration import by_label, calibrate
from .process_group import ProcessGroup
from .recipe import MANY_UNSEEN, Recipe, can_afford, recipes_for
from .start import continued, untrained
from .teaching.distil import taught
from .trainer import Run, copied, item_column, logits_of, run
from .without_counts import both_ways, level_without_counts, uncounted

_CALIBRATION_ROWS = 200_000


def fit(
    config: Config,
    vocabulary: Vocabulary,
    live: Trained | None,
    parent_of: Ints,
    train: Spool,
    valid: Examples,
    group: ProcessGroup,
) -> Run:
    trained_on = train.sample(_CALIBRATION_ROWS)
    unseen = _unseen_share(config, vocabulary, trained_on, valid)
    recipes = recipes_for(config, len(train), train.weights[0], unseen)
    judged = both_ways(valid, vocabulary.features)
    if live:
        recipe = recipes[0].warm()
        best = run(continued(config, vocabulary, live), recipe, train, judged, group, anchored=True)
    else:
        trials = _search(config, recipes, vocabulary, parent_of, train, judged, group)
        best = taught(trials, train, valid, judged, group)
    scored = [by_label(logits_of(best.model, each.codes), each) for each in (valid, trained_on)]
    for (weights, bias), *pair in zip(heads(best.model.tower.cpu()), *scored, strict=True):
        slope, intercept = calibrate(*pair)
        weights.mul_(slope)
        bias.mul_(slope).add_(intercept)
    level_without_counts(best.model, valid)
    return best


def _unseen_share(
    config: Config, vocabulary: Vocabulary, train: Examples, valid: Examples
) -> float:
    """Of the validation rows, those whose item is unknown, beyond training's own rare ones."""
    if (item := item_column(config, vocabulary.features)) is None:
        return 0
    before, after = (
        float(np.average(each.codes.index[:, item] == UNKNOWN_ROW, weights=each.weights[:, 0]))
        for each in (train, valid)
    )
    if after - before > MANY_UNSEEN and not config.data.counts:
        say(
            f"{after:.0%} of the validation rows are of items that training has not seen. With "
            "--counts, the model would learn of new items from their first impressions and clicks"
        )
    return after - before


def _search(
    config: Config,
    recipes: list[Recipe],
    vocabulary: Vocabulary,
    parent_of: Ints,
    train: Spool,
    valid: Examples,
    group: ProcessGroup,
) -> list[Run]:
    def start() -> Trained:
        return untrained(config, vocabulary, train.click_rates, parent_of)

    runs, epochs, base = list[Run](), 0.0, None
    for trials, recipe in enumerate(recipes, 1):
        # Beside counts, ids may be left to learn little, and the model be poor once feedback stops.
        # So every other trial goes on from, and is held near, a model that learned without them.
        is_held = bool(config.data.counts) and trials % 2 == 0
        if is_held and not base:
            say("without the counts")
            blind = replace(recipe, hidden_items=0, without_counts=1)
            base = run(start(), blind, train, uncounted(valid, vocabulary.features), group).model
        say(f"trial {trials}")
        model = copied(base) if base and is_held else start()
        runs.append(tried := run(model, recipe, train, valid, group, anchored=is_held))
        epochs += len(tried.curve) / 2
        weights = sum(each.numel() for each in tried.model.tower.parameters())
        with_one_more = epochs * (trials + 1) / trials * len(train)
        if not can_afford(with_one_more, tried.model.embeddings.width, weights):
            break
    return runs
