"""The gate that a new version passes before it goes live."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crossrank_service.catalog.builder import SideSources
from crossrank_service.errors import BundleError
from crossrank_service.inputs.columns import ColumnReader
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion
from crossrank_service.native.kernel import Doubles, Mask
from crossrank_service.quality import Outcomes, joined, log_loss

from ..dataset.fingerprints import Fingerprints, prints_of
from ..dataset.log import Log
from ..dataset.split import in_formats_of
from ..outcome import Outcome
from ..progress import say

_ALLOWED_RISE, _ALLOWED_MOVE, _FEWEST_ROWS, _SURE = 0.01, 1.5, 100, 2


class _Scored(NamedTuple):
    """The new version's validation rows, as both versions score them."""

    outcomes: Outcomes
    new: Doubles
    live: Doubles
    """[labels, rows], each for its own version's labels."""
    is_fair: Mask
    """Which rows to compare them on."""


def promote_if_good(
    directory: ModelDirectory, new: Outcome, held_out: Log, sources: SideSources
) -> Outcome:
    while True:
        live = directory.live()
        if live and (refusal := _refusal(directory, live, new.version, held_out, sources)):
            return replace(new, refusal=refusal)
        with directory.lock():
            if directory.live() == live:  # or another training got in first, and is the one to beat
                directory.promote(new.version)
                return replace(new, promoted=True)


def _refusal(
    directory: ModelDirectory, live_name: str, new_name: str, held_out: Log, sources: SideSources
) -> str | None:
    try:
        live = ModelVersion(directory.bundle(live_name), "cpu", "fp32")
    except BundleError as error:
        say(f"there is nothing to compare with: {error}")
        return None
    new = ModelVersion(directory.bundle(new_name), "cpu", "fp32")
    ours, theirs = new.predictor.labels, live.predictor.labels
    # With no name in common, the main label was renamed.
    pairs = [(ours.index(each), theirs.index(each)) for each in ours if each in theirs] or [(0, 0)]
    scored = _score(new, live, held_out, sources)
    if not scored.is_fair.any():
        say(
            f"the log loss is not compared: the live version {live_name} was trained on these "
            "validation rows"
        )
    for label, live_label in pairs:
        counts = scored.outcomes.counts(label, held_out.data.negative_keep_rate)
        both = scored.new[label], scored.live[live_label]
        problem = (
            _worse(counts, *both, scored.is_fair)
            or _moved_rate(new, label, live, live_label)
            or _moved("mean prediction", *(np.average(each, weights=sum(counts)) for each in both))
        )
        if problem:
            return f"{f'for {ours[label]}, ' * (len(ours) > 1)}{problem.format(live=live_name)}"
    return None


def _score(new: ModelVersion, live: ModelVersion, held_out: Log, sources: SideSources) -> _Scored:
    signature = in_formats_of(held_out.signature, live.manifest.signature)
    usable = SideSources(
        *(
            each if key else None
            for each, key in zip(sources, (signature.item, signature.user), strict=True)
        )
    )
    side_tables = usable.encoded(signature).side_tables
    reader = ColumnReader(signature, side_tables, as_logged=True)
    counts = held_out.replayed(signature, side_tables, live.folder)
    parts, attach = [], counts.cursor() if counts else None
    for batch in held_out.read("Comparing", also=reader.places):
        of_live = attach(batch.rows) if attach else batch.rows
        if (rows := batch.valid.weights > 0).any():
            as_live = reader.read(of_live).take(rows)
            outputs = (
                new.predictor.predict(batch.features.take(rows)),
                live.predictor.predict(as_live),
            )
            parts.append(
                (
                    batch.valid.take(rows),
                    *(list(each.values()) for each in outputs),
                    prints_of(as_live, signature),
                )
            )
    outcomes, *scores, by_batch = zip(*parts, strict=True)
    prints = np.concatenate(by_batch)
    is_fair = Fingerprints.load(live.folder).are_new(prints)
    # Where rows recur anyway, as a report's do, an equal row is not the same impression.
    if held_out.data.impressions or len(np.unique(prints)) < 0.9 * len(prints):
        is_fair[:] = True
    elif is_fair.sum() < min(_FEWEST_ROWS, len(prints) / 2):
        is_fair[:] = False
    return _Scored(joined(outcomes), np.hstack(scores[0]), np.hstack(scores[1]), is_fair)


def _worse(counts: tuple[Doubles, Doubles], new: Doubles, live: Doubles, rows: Mask) -> str | None:
    if not rows.any():
        return None
    positive, negative = (each[rows] for each in counts)
    loss, live_loss = (log_loss(positive, negative, each[rows]) for each in (new, live))
    allowed = _ALLOWED_RISE * live_loss
    if rows.mean() < 0.5:  # few rows are left, so a rise must also stand out from their noise
        rises = positive * np.log(live[rows] / new[rows]) + negative * (
            np.log1p(-live[rows]) - np.log1p(-new[rows])
        )
        allowed = max(
            allowed, _SURE * rises.std() * math.sqrt(len(rises)) / (positive + negative).sum()
        )
    if loss <= live_loss + allowed:
        return None
    return (
        f"its log loss on the validation rows, {loss:.4f}, is over {_ALLOWED_RISE:.0%} above "
        f"the {live_loss:.4f} of the live version {{live}}"
    )


def _moved_rate(new: ModelVersion, label: int, live: ModelVersion, live_label: int) -> str | None:
    ours, theirs = new.manifest.training, live.manifest.training
    if "click_rates" not in theirs:  # a version of format 1
        return None
    noise = math.sqrt(1 / ours["clicks"][label] + 1 / theirs["clicks"][live_label])
    return _moved(
        "log's click rate", ours["click_rates"][label], theirs["click_rates"][live_label], noise
    )


def _moved(what: str, new: float, live: float, noise: float = 0) -> str | None:
    if abs(math.log(new / live)) <= math.log(_ALLOWED_MOVE) + _SURE * noise:
        return None
    return (
        f"its {what}, {new:.4g}, is far from the {live:.4g} of the live version {{live}}. "
        "Check the "
        "log for lost or doubled clicks; if it is right, run `crossrank promote`"
    )
