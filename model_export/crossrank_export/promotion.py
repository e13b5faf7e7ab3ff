"""The gate that a new version passes before it goes live."""

from collections.abc import Sequence
from dataclasses import replace

from crossrank_service.bundle.directory import ModelDirectory
from crossrank_service.encoder.columns import ColumnEncoder
from crossrank_service.encoder.feature import Feature
from crossrank_service.errors import BundleError
from crossrank_service.model import Model
from crossrank_service.quality import log_loss, weights_of

from .log.dataset import Log
from .outcome import Outcome
from .progress import say

_ALLOWED_RISE = 0.01


def promote_if_good(
    directory: ModelDirectory, new: Outcome, held_out: Log, features: Sequence[Feature]
) -> Outcome:
    while True:
        live = directory.live()
        if live and (refusal := _refusal(directory, live, new, held_out, features)):
            return replace(new, refusal=refusal)
        with directory.lock():
            if directory.live() == live:  # or another training got in first, and is the one to beat
                directory.promote(new.version)
                return replace(new, promoted=True)


def _refusal(
    directory: ModelDirectory, live: str, new: Outcome, held_out: Log, features: Sequence[Feature]
) -> str | None:
    try:
        model = Model(directory.bundle(live), "cpu", "fp32")
    except BundleError as error:
        say(f"there is nothing to compare with: {error}")
        return None
    old_features, data = model.manifest.features, held_out.data
    encoder = ColumnEncoder(old_features, data.formats)
    total = weight = 0.0
    for batch, _, labels, is_valid in held_out.read(features, "Comparing", also=old_features):
        if is_valid.any():
            keys, labels = encoder.encode(batch), labels[is_valid]
            weights = weights_of(labels, data.negative_keep_rate)
            scores = model.scorer.score_all(keys.cells[is_valid])
            total += log_loss(labels, scores, weights) * weights.sum()
            weight += weights.sum()
    loss, live_loss = new.metrics["logloss"], total / weight
    if loss <= live_loss * (1 + _ALLOWED_RISE):
        return None
    return (
        f"its log loss on the validation rows, {loss:.4f}, is over {_ALLOWED_RISE:.0%} above "
        f"the {live_loss:.4f} of the live version {live}"
    )
