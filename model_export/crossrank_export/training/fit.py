"""From spooled rows to a calibrated model: a short search, then perhaps a teacher."""

from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.model.config import Config
from crossrank_service.native.kernel import Ints

from ..dataset.spool import Examples, Spool
from ..networks.towers import heads
from ..networks.trained import Trained
from ..progress import say
from .calibration import by_label, calibrate
from .process_group import ProcessGroup
from .recipe import can_afford, recipes_for
from .start import continued, untrained
from .teaching.distil import taught
from .trainer import Run, logits_of, run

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
    if live:
        recipe = recipes_for(config, len(train), train.weights[0])[0].warm()
        best = run(continued(config, vocabulary, live), recipe, train, valid, group, anchored=True)
    else:
        trials = _search(config, vocabulary, parent_of, train, valid, group)
        best = taught(trials, train, valid, group)
    samples = valid, train.sample(_CALIBRATION_ROWS)
    scored = [by_label(logits_of(best.model, each.codes), each) for each in samples]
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
) -> list[Run]:
    runs = []
    epochs = 0.0
    for trials, recipe in enumerate(recipes_for(config, len(train), train.weights[0]), 1):
        say(f"trial {trials}")
        tried = run(
            untrained(config, vocabulary, train.click_rates, parent_of), recipe, train, valid, group
        )
        runs.append(tried)
        epochs += len(tried.curve) / 2
        weights = sum(each.numel() for each in tried.model.tower.parameters())
        with_one_more = epochs * (trials + 1) / trials * len(train)
        if not can_afford(with_one_more, tried.model.embeddings.width, weights):
            break
    return runs
