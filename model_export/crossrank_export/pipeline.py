"""`train`: a log in, a new version out. Follow a log file through the exporter from here."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from crossrank_service.errors import BundleError, DataError
from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.model.config import Config, ConfigSource
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest, no_pause
from crossrank_service.tables.reader import Source

from .configuration import for_warm_start, resolve
from .dataset.counting import FeatureFitter
from .dataset.log import Log
from .dataset.requests import make_requests
from .dataset.schema import LEAK, LogSchema, infer_schema, open_log
from .dataset.split import all_for, in_formats_of, inherited, make_split
from .dataset.spool import Spool
from .networks.trained import Trained
from .outcome import Outcome
from .progress import say
from .release.bundle import Provenance, write_bundle
from .release.promotion import promote_if_good
from .training.fit import fit
from .training.process_group import join_process_group
from .training.sizing import grown_vocabulary, new_vocabulary

_EARLY_STOPPING_ROWS = 200_000


def train(
    data: Source,
    out: Path,
    valid: Source | None,
    config_source: ConfigSource,
    flags: Mapping[str, Any],
    warm_start: bool,
    promote: bool,
    keep: int,
) -> Outcome | None:
    """Under `torchrun`, all processes but the first return None."""
    directory = ModelDirectory(out)
    directory.check_usable()
    live, previous = _live(directory, warm_start)
    config = resolve(config_source, flags, live.config if live else None, warm_start)
    table = open_log(data, config)
    if previous:
        config = for_warm_start(config, previous.config, table.columns)
    schema = infer_schema(table, config, previous.vocabulary.features if previous else ())
    _refuse_leaks(schema)
    _print_schema(schema)
    if previous:
        features = in_formats_of(schema.features, previous.vocabulary.features)
    else:
        config, features = schema.config, schema.features

    split_by = inherited(live.split_by or live.features, features, table) if live else None
    if valid is None:
        split = make_split(
            table, config.data.group, schema.time, None if split_by == features else split_by
        )
        log = held_out = Log(table, config.data, features, split)
    else:
        log = Log(table, config.data, features, all_for(validation=False))
        held_out = Log.for_validation(valid, config, features)
    vocabulary = _fit_vocabulary(log, config, previous)

    with Spool() as train_rows, Spool() as valid_rows:
        for each in {log, held_out}:
            each.spool(vocabulary, train_rows, valid_rows)
        train_rows.check("training")
        valid_rows.check("validation")
        say(f"{len(train_rows):,} rows to train on, {len(valid_rows):,} to validate on")

        with join_process_group() as group:
            began = time.perf_counter()
            run = fit(
                config,
                vocabulary,
                previous,
                train_rows,
                valid_rows.sample(_EARLY_STOPPING_ROWS),
                group,
            )
        if group.rank:
            return None
        requests = make_requests(vocabulary.features, schema.columns, config.data.item)
        training = {
            "rows": len(train_rows),
            "seconds": round(time.perf_counter() - began, 1),
            "curve": run.curve,
        }
        provenance = Provenance(table.columns, split_by or (), training, requests)
        with directory.draft() as draft:
            manifest = write_bundle(draft, run.model, valid_rows, provenance)
            with directory.lock():
                version = directory.add(draft)

    outcome = Outcome(version, manifest.metrics)
    if promote:
        outcome = promote_if_good(directory, outcome, held_out)
    with directory.lock():
        directory.prune(keep)
    return outcome


def _live(directory: ModelDirectory, warm_start: bool) -> tuple[Manifest | None, Trained | None]:
    if warm_start:
        folder = directory.bundle()
        manifest = Manifest.read(folder, verify=no_pause)
        return manifest, Trained.load(folder, manifest)
    with suppress(BundleError):
        return Manifest.read(directory.bundle()), None
    return None, None


def _refuse_leaks(schema: LogSchema) -> None:
    if leaks := [name for name, reason in schema.left_out.items() if reason == LEAK]:
        raise DataError(
            f"column {', '.join(map(repr, leaks))} {LEAK}, so it is probably not known before the "
            f"click. Pass --ignore {','.join(leaks)}, or list it under [features] to use it"
        )


def _print_schema(schema: LogSchema) -> None:
    for kind in ("category", "number", "list", "text"):
        if names := [feature.name for feature in schema.features if feature.type == kind]:
            say(f"{kind}: {', '.join(names)}")
    for name, reason in schema.left_out.items():
        say(f"left out: {name} {reason}")
    if schema.config.data.item is None and "id" not in schema.config.features:
        say('no --item was named, so a candidate\'s "id" is only echoed, and is not a feature')


def _fit_vocabulary(log: Log, config: Config, previous: Trained | None) -> Vocabulary:
    fitter = FeatureFitter(log.features, config.train.max_vocabulary)
    for batch in log.read("Counting"):
        fitter.add(batch.features.take(~batch.is_valid))
    if previous:
        return grown_vocabulary(fitter, previous.vocabulary, config)
    return new_vocabulary(fitter, log.features, config)
