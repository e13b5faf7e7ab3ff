"""The gate that a new version passes before it goes live."""

from dataclasses import replace

from crossrank_service.errors import BundleError
from crossrank_service.inputs.columns import ColumnReader
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion
from crossrank_service.quality import log_loss, weights_of

from ..dataset.log import Log
from ..dataset.split import in_formats_of
from ..outcome import Outcome
from ..progress import say

_ALLOWED_RISE = 0.01


def promote_if_good(directory: ModelDirectory, new: Outcome, held_out: Log) -> Outcome:
    while True:
        live = directory.live()
        if live and (refusal := _refusal(directory, live, new, held_out)):
            return replace(new, refusal=refusal)
        with directory.lock():
            if directory.live() == live:  # or another training got in first, and is the one to beat
                directory.promote(new.version)
                return replace(new, promoted=True)


def _refusal(directory: ModelDirectory, live: str, new: Outcome, held_out: Log) -> str | None:
    try:
        version = ModelVersion(directory.bundle(live), "cpu", "fp32")
    except BundleError as error:
        say(f"there is nothing to compare with: {error}")
        return None
    features, predictor = (
        in_formats_of(held_out.features, version.manifest.features),
        version.predictor,
    )
    reader = ColumnReader(features, as_logged=True)
    total = weight = 0.0
    for batch in held_out.read("Comparing", also=features):
        if batch.is_valid.any():
            labels = batch.labels[batch.is_valid]
            weights = weights_of(labels, held_out.data.negative_keep_rate)
            scores = predictor.predict(reader.read(batch.rows).take(batch.is_valid))[
                predictor.label
            ]
            total += log_loss(labels, scores, weights) * weights.sum()
            weight += weights.sum()
    loss, live_loss = new.metrics["logloss"], total / weight
    if loss <= live_loss * (1 + _ALLOWED_RISE):
        return None
    return (
        f"its log loss on the validation rows, {loss:.4f}, is over {_ALLOWED_RISE:.0%} above "
        f"the {live_loss:.4f} of the live version {live}"
    )
