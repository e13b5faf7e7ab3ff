"""`train`: a log in, a new version out. Follow a log file through the exporter from here."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from crossrank_service.catalog.builder import SideSources
from crossrank_service.errors import BundleError
from crossrank_service.features.formats import iso
from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.feedback.decay import LATEST
from crossrank_service.model.config import ConfigSource
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest, no_pause
from crossrank_service.tables.reader import Source

from .dataset.example_requests import make_requests
from .dataset.fingerprints import Fingerprints
from .dataset.objective import LabelCounter, Objective, evened
from .dataset.sources import FLAGS
from .dataset.spool import BLOCK_ROWS, Spool
from .networks.trained import Trained
from .outcome import Outcome
from .preparation import Prepared, count, prepare
from .progress import say
from .release.bundle import Provenance, add_version, write_bundle
from .release.promotion import promote_if_good
from .training.fit import fit
from .training.process_group import choose_device, join_process_group

_EARLY_STOPPING_ROWS = 200_000


def train(
    data: Source,
    out: Path,
    valid: Source | None,
    sources: SideSources,
    config_source: ConfigSource,
    flags: Mapping[str, Any],
    warm_start: bool = False,
    promote: bool = True,
    keep: int = 10,
    device_choice: str = "auto",
    example: dict[str, Any] | None = None,
) -> Outcome | None:
    """Under `torchrun`, all processes but the first return None.

    `example` is a request for the version to show, in place of one that is drawn from the log.
    """
    directory, device = ModelDirectory(out), choose_device(device_choice)
    directory.check_usable()
    live, previous, seen = _live(directory, warm_start)
    folder = directory.bundle() if live else None
    prepared = prepare(data, valid, sources, config_source, flags, live, folder, warm_start)
    config = prepared.config
    vocabulary, labels = count(prepared, previous.vocabulary if previous else None, seen)
    parent_of = previous.parent_of if previous else labels.parents()
    objective = Objective(parent_of, config.data.negative_keep_rate)

    with Spool() as train_rows, Spool() as valid_rows:
        _spool(prepared, vocabulary, objective, labels, train_rows, valid_rows)
        with join_process_group(device) as group:
            began, stop_on = (
                time.perf_counter(),
                objective.of(valid_rows.sample(_EARLY_STOPPING_ROWS)),
            )
            run = fit(config, vocabulary, previous, parent_of, train_rows, stop_on, group)
        if group.rank:
            return None
        training = {
            "rows": labels.rows,
            "clicks": labels.clicks,
            "click_rates": labels.click_rates,
            "seconds": round(time.perf_counter() - began, 1),
            "curve": run.curve,
        }
        with directory.draft() as draft:
            provenance = _provenance(prepared, vocabulary, training, seen, example)
            manifest = write_bundle(draft, run.model, valid_rows, provenance)
            version = add_version(directory, draft)

    outcome = Outcome(version, manifest.metrics)
    if manifest.metrics["normalized_entropy"] >= 1 or manifest.metrics["auc_low"] <= 0.5:
        say("on its validation rows, this model is no better than always predicting the click rate")
    if promote:
        outcome = promote_if_good(directory, outcome, prepared.held_out, sources)
    with directory.lock():
        directory.prune(keep)
    return outcome


def _live(
    directory: ModelDirectory, warm_start: bool
) -> tuple[Manifest | None, Trained | None, Fingerprints]:
    """The live version's manifest; and for a warm start, its model and the rows it has seen."""
    if warm_start:
        folder = directory.bundle()
        manifest = Manifest.read(folder, verify=no_pause)
        return manifest, Trained.load(folder, manifest), Fingerprints.load(folder)
    with suppress(BundleError):
        return Manifest.read(directory.bundle()), None, Fingerprints()
    return None, None, Fingerprints()


def _spool(
    prepared: Prepared,
    vocabulary: Vocabulary,
    objective: Objective,
    labels: LabelCounter,
    train: Spool,
    valid: Spool,
) -> None:
    data = prepared.config.data
    # Weights are scaled to a mean of 1, and those of up to twice that do no harm.
    heaviest = labels.heaviest_row() if data.impressions else 2 * labels.weight / labels.rows
    for log in dict.fromkeys((prepared.log, prepared.held_out)):
        for trained_on, held_out in log.examples(vocabulary):
            for block in trained_on:
                train.extend(objective.of(evened(block, heaviest)).chunks(BLOCK_ROWS))
            valid.extend(held_out)
    train.check("training")
    valid.check("validation")
    say(f"{labels.rows:,} rows to train on, {len(valid):,} to validate on")
    if data.impressions:
        say(f"they stand for {labels.weight:,.0f} and {valid.weights[0]:,.0f} impressions")


def _provenance(
    prepared: Prepared,
    vocabulary: Vocabulary,
    training: dict[str, Any],
    seen: Fingerprints,
    example: dict[str, Any] | None,
) -> Provenance:
    files, schema = prepared.files, prepared.schema
    signature = prepared.signature._replace(features=vocabulary.features)
    from_sides = {
        name: FLAGS[role]
        for name, role in files.side_columns.items()
        if name in prepared.config.features
    }
    requests = make_requests(signature, schema.columns, schema.last_day)
    requests[0] = example or requests[0]
    if prepared.counts and signature.clock:  # the example is of a time for which there are counts
        requests[0]["context"][signature.clock.name] = iso(prepared.counts.feed[LATEST])
    about = {
        "columns": files.columns,
        "side_columns": from_sides,
        "clock": signature.clock,
        "counting": signature.counting,
        "is_joined": files.table.is_joined,
        "split_by": prepared.split_by or (),
    }
    return Provenance(about, training, requests, seen, prepared.counts)
