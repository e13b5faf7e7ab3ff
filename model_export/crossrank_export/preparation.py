"""From a config and files to a log that is ready to encode, with its vocabulary."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from crossrank_service.catalog.builder import SideSources
from crossrank_service.errors import ConfigError, DataError
from crossrank_service.features.feature import Feature, FeatureType
from crossrank_service.features.keys import MISSING, key_numbers
from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.feedback.counts import COUNTS_FILE, Counts
from crossrank_service.inputs.packed import KeyMaker
from crossrank_service.inputs.signature import Signature
from crossrank_service.model.config import Config, ConfigSource
from crossrank_service.model.manifest import Manifest
from crossrank_service.tables.reader import Source

from .configuration import for_warm_start, resolve
from .dataset.counts import with_counts
from .dataset.fingerprints import Fingerprints, prints_of
from .dataset.fitting import FeatureFitter
from .dataset.log import Log
from .dataset.objective import LabelCounter
from .dataset.schema import LogSchema, infer_schema
from .dataset.sources import LogFiles, open_log
from .dataset.split import all_for, in_formats_of, inherited, make_split
from .progress import say
from .training.sizing import grown_vocabulary, new_vocabulary


@dataclass(frozen=True)
class Prepared:
    config: Config
    files: LogFiles
    schema: LogSchema
    log: Log
    held_out: Log
    """The log that has the validation rows, which may be the same one."""
    split_by: list[Feature] | None
    signature: Signature
    """With the formats that requests will be read by."""
    counts: Counts | None
    """As the log ends."""


def prepare(
    data: Source,
    valid: Source | None,
    sources: SideSources,
    config_source: ConfigSource,
    flags: Mapping[str, Any],
    live: Manifest | None,
    live_folder: Path | None,
    warm: bool,
) -> Prepared:
    config = resolve(config_source, flags, live, warm)
    from_sides = live.side_columns if live else {}
    files = open_log(data, config, sources, optional=list(from_sides))
    if is_joined := files.table.is_joined:
        config = resolve(config_source, flags, live, warm, is_joined)
    for name in (
        name for name in from_sides if name in config.features and name not in files.columns
    ):
        raise DataError(
            f"the live version had {name!r} from --{from_sides[name]}; give that, "
            f"or --ignore {name}"
        )
    if live and warm:
        config = for_warm_start(config, live.config, files.columns)
    schema = infer_schema(files, config, live.signature.fields if live and warm else ())
    _refuse_doubtful_columns(schema)
    _print_schema(schema)
    if live and warm:
        signature = in_formats_of(schema.signature, live.signature)._replace(
            labels=config.data.labels
        )
    else:
        config, signature = schema.config, schema.signature
    served = live.signature if live and (warm or is_joined) else None
    if served and not warm:
        # A history is still cut, although `join` has made it a column of the log.
        last = {each.name: each.last for each in served.features if each.last}
        signature = signature.mapped(
            lambda each: each.model_copy(update={"last": last.get(each.name, each.last)})
        )

    table, side_tables = files.table, sources.encoded(signature).side_tables
    split_by = inherited(live.split_by or live.features, signature, table) if live else None
    hashed = Signature(split_by) if split_by and split_by != list(signature.features) else None
    split = (
        make_split(table, schema.time, hashed, bool(config.data.impressions))
        if valid is None
        else all_for(validation=False)
    )
    log = held_out = Log(table, config.data, signature, split, side_tables, schema.mean_weight)
    if valid is not None:
        held_out = Log.for_validation(
            valid, config, signature, sources, side_tables, schema.mean_weight
        )
    counts = None
    if config.data.counts:
        continued = None
        if served and live_folder and _counts_alike(served, signature, config):
            continued = served, Counts.open(live_folder / COUNTS_FILE)
        logs, counts = with_counts(list(dict.fromkeys((log, held_out))), continued)
        log, held_out = logs[0], logs[-1]
    # Clients go on sending what they sent, whatever form `join` wrote it in.
    signature = in_formats_of(served, log.signature) if served else log.signature
    return Prepared(config, files, schema, log, held_out, split_by, signature, counts)


def _counts_alike(live: Signature, new: Signature, config: Config) -> bool:
    """Whether the live version's counts are those that the new one is to have."""
    if not live.counting or set(live.counting.keys) != set(config.data.counted_keys):
        return False
    parts = (
        {
            (each.name, each.type, each.matching, each.context)
            for each in features
            if each.name in live.key_names
        }
        for features in (live.features, new.features)
    )
    return next(parts) == next(parts) and len(live.labels) == len(new.labels)


def _refuse_doubtful_columns(schema: LogSchema) -> None:
    doubts = {name: each for name, each in schema.left_out.items() if each.remedy}
    lines = [f"column {name!r} {each.reason}. {each.remedy}" for name, each in doubts.items()]
    if len(lines) > 1:
        lines.append(f"To leave them all out, pass --ignore {shlex.quote(','.join(doubts))}")
    if lines:
        raise DataError(
            ".\n".join(lines) + ". A column that is listed under [features] is used as it is"
        )


def _print_schema(schema: LogSchema) -> None:
    for kind in get_args(FeatureType):
        if names := [each.name for each in schema.signature.features if each.type == kind]:
            say(f"{kind}: {', '.join(names)}")
    for name, verdict in schema.left_out.items():
        say(f"left out: {name} {verdict.reason}")
    for note in schema.notes:
        say(note)
    if (clock := schema.signature.clock) and not clock.timezone:
        say(
            f"{clock.name} names no zone, so requests must bring it; with --timezone, "
            "the server's clock can"
        )
    if schema.config.data.item is None and "id" not in schema.config.features:
        say('no --item was named, so a candidate\'s "id" is only echoed, and is not a feature')


def count(
    prepared: Prepared, previous: Vocabulary | None, seen: Fingerprints
) -> tuple[Vocabulary, LabelCounter]:
    """One pass over the training rows. It adds them to `seen`."""
    config, features = prepared.config, prepared.signature.features
    fitter = FeatureFitter(features, config.train.max_vocabulary)
    labels = LabelCounter(len(config.data.labels), config.data.negative_keep_rate)
    for batch in prepared.log.read("Counting"):
        labels.compare(batch.labels)
        if (rows := batch.train.weights > 0).any():
            trained_on, outcomes = batch.features.take(rows), batch.train.take(rows)
            fitter.add(trained_on, outcomes.weights)
            labels.add(outcomes)
            seen.add(prints_of(trained_on, prepared.signature))
    for name, clicks in zip(config.data.labels, labels.clicks, strict=True):
        if not clicks:
            raise DataError(
                f"no training row has the label {name!r}; give more rows, "
                "or validation rows with --valid"
            )
    vocabulary = (
        grown_vocabulary(fitter, previous, config)
        if previous
        else new_vocabulary(fitter, features, config)
    )
    _check_serve_as(vocabulary, prepared.schema)
    return vocabulary, labels


def _check_serve_as(vocabulary: Vocabulary, schema: LogSchema) -> None:
    """Or every request would be scored with a value that the model knows nothing of."""
    for at, key in KeyMaker(vocabulary.features, finite=True).fixed_keys().items():
        feature = vocabulary.features[at]
        if key == MISSING:
            continue
        if feature.type == "number":
            is_seen = (
                feature.knots[0] - 1e-9
                <= np.arcsinh(key_numbers(np.array([key]))[0])
                <= feature.knots[-1] + 1e-9
            )
            seen = (
                f"numbers from {np.sinh(feature.knots[0]):.6g} to {np.sinh(feature.knots[-1]):.6g}"
            )
        else:
            is_seen, counts = key in vocabulary.known(at), schema.columns[feature.name].counts
            seen = ", ".join(sorted(text for text, _ in counts.most_common(20))) + ", ..." * (
                len(counts) > 20
            )
        if not is_seen:
            raise ConfigError(
                f"features.{feature.name}.serve_as: training never saw {feature.serve_as!r}; "
                f"it saw {seen}"
            )
