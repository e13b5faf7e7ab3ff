"""Decides which columns of a log are features, and of what type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from crossrank_service.errors import ConfigError, DataError
from crossrank_service.features.feature import Feature, FeatureConfig
from crossrank_service.features.formats import PLAIN
from crossrank_service.features.values import UnreadableError, canonical
from crossrank_service.inputs.columns import column_keys, located
from crossrank_service.inputs.packed import KeyMaker
from crossrank_service.inputs.request_types import is_valid_name
from crossrank_service.model.config import Config
from crossrank_service.tables.reader import Source, Table

from ..progress import tracked
from .column_types import Column, implied_formats
from .formats import choose_format
from .sample import Sample

LEAK = "gives the label away"


def open_log(source: Source, config: Config) -> Table:
    data = config.data
    roles = [name for name in (data.label, data.group, data.time, data.item) if name]
    required = [*roles, *data.context, *config.features]
    table = Table(source, data, [*required, *data.ignore])
    table.require(required)
    return table


@dataclass(frozen=True)
class LogSchema:
    config: Config
    """With every feature listed, and every column that was left out ignored."""
    features: list[Feature]
    """Not yet fitted. Context features first, then by type and name, whatever the log's order."""
    left_out: dict[str, str]
    """With the reason."""
    columns: dict[str, Column]
    time: Feature | None
    """How to read the config's `time`."""


def infer_schema(table: Table, config: Config, known: Sequence[Feature] = ()) -> LogSchema:
    """Where the log leaves a format open, that of the `known` feature of that name settles it."""
    data = config.data
    roles = dict.fromkeys(data.ignore, "ignored") | {data.label: "the label"}
    for name in (*config.features, *data.context, data.item):
        if name in roles:
            raise ConfigError(f"{name!r} is {roles[name]}, so it cannot be a feature too")
    # The group and the time are features only if the config uses them as such.
    wanted = {*config.features, *data.context, data.item}
    unused = {*roles, *({data.group, data.time} - wanted)}
    names = [name for name in table.columns if name not in unused]
    sampled = [*names, *([data.time] if data.time else [])]
    sample = Sample(table, data.label, sampled)
    named = [form for is_date in (False, True) if (form := data.format_for(is_date))]
    columns = {name: Column(name, sample.columns[name], sample.labels, named) for name in sampled}

    configs, left_out = {}, {}
    for name in names:
        column = columns[name]
        if name in wanted and not column.is_readable:
            raise DataError(
                f"column {name!r} is of type {column.values.type}, which no feature takes"
            )
        if name in config.features:
            configs[name] = config.features[name]
        elif reason := _reason_to_leave_out(column, name == data.item):
            left_out[name] = reason
        else:
            kind = "category" if name == data.item else column.type
            separator = column.separator if kind == "list" else None
            configs[name] = FeatureConfig(type=kind, separator=separator)
    configs = {name: _with_case(each, columns[name], data.item) for name, each in configs.items()}
    guessed = [name for name, each in configs.items() if each.type == "number" and not each.format]
    timed = [data.time] if data.time else []
    implied = implied_formats(columns[name] for name in sampled if name not in left_out)
    stored = {each.name: [each.format] for each in known if each.format != PLAIN}
    stored |= {name: [each.format] for name, each in configs.items() if each.format}
    prefer = {name: [*named, *stored.get(name, ()), *implied] for name in (*guessed, *timed)}
    formats = _formats(table, columns, prefer, sample.is_whole)
    features = [
        _feature(config, each, columns[name], formats.get(name, PLAIN))
        for name, each in configs.items()
    ]
    features.sort(
        key=lambda each: (not each.context, each.type != "number", each.type, each.name.casefold())
    )
    _check(features, data.item, left_out)

    context = tuple(name for name in data.context if name in configs)
    data = data.model_copy(update={"ignore": (*data.ignore, *left_out), "context": context})
    time = next(
        (each for each in features if each.name == data.time and each.type == "number"), None
    )
    if data.time and not time:
        time = Feature(name=data.time, type="number", format=formats[data.time])
    config = config.model_copy(update={"data": data, "features": configs})
    return LogSchema(config, features, left_out, columns, time)


def _reason_to_leave_out(column: Column, is_item: bool) -> str | None:
    if is_item:
        return None
    if not column.is_readable:
        return f"is of type {column.values.type}, which no feature takes"
    return LEAK if column.counts and column.gives_label_away() else column.useless_as()


def _with_case(given: FeatureConfig, column: Column, item: str | None) -> FeatureConfig:
    if given.type not in ("category", "list") or given.case_sensitive is not None:
        return given
    is_id = column.name == item or column.holds_ids(_separator(given, column))
    return given.model_copy(update={"case_sensitive": is_id})


def _separator(given: FeatureConfig, column: Column) -> str | None:
    return (given.separator or column.separator or "|") if given.type == "list" else None


def _formats(
    table: Table, columns: Mapping[str, Column], prefer: Mapping[str, list[str]], is_whole: bool
) -> dict[str, str]:
    """The sample's format for each name in `prefer`, unless a value elsewhere rules that out."""
    texts = {name: list(columns[name].filled) for name in prefer}
    formats = {name: choose_format(table, name, texts[name], prefer[name]) for name in prefer}
    unsure = [name for name in prefer if columns[name].is_text and not is_whole]
    for rows in tracked(table.batches(unsure), "Checking formats") if unsure else ():
        for name in unsure:
            feature = Feature(name=name, type="number", format=formats[name])
            with located(rows, feature) as values:
                try:
                    column_keys(KeyMaker([feature], finite=False), 0, values)
                except UnreadableError as error:
                    texts[name].append(str(error.value).strip())
                    formats[name] = choose_format(table, name, texts[name], prefer[name])
    return formats


def _feature(config: Config, given: FeatureConfig, column: Column, form: str) -> Feature:
    if not is_valid_name(column.name):
        raise DataError(
            f"rename or ignore column {column.name!r}: it has a quote, backslash or break"
        )
    separator, is_caseless = (
        _separator(given, column),
        given.type != "number" and not given.case_sensitive,
    )
    missing = column.missing_in_any_case(separator) if is_caseless else column.missing
    feature = Feature(
        name=column.name,
        type=given.type,
        # A value that is fixed for serving is the same for all candidates.
        context=column.name in config.data.context or given.serve_as is not None,
        serve_as=given.serve_as,
        separator=separator or "|",
        format=given.format or (form if given.type == "number" else PLAIN),
        missing=missing if given.missing is None else given.missing,
        boolean=given.type == "category" and column.is_boolean,
        matching="caseless" if is_caseless else "exact",
    )
    try:
        canonical(feature, given.serve_as, finite=True)
    except UnreadableError as error:
        raise ConfigError(f"features.{feature.name}.serve_as: {error}") from None
    return feature


def _check(features: list[Feature], item: str | None, left_out: dict[str, str]) -> None:
    if all(feature.context for feature in features) and LEAK not in left_out.values():
        why = "".join(f"; {name!r} {reason}" for name, reason in left_out.items())
        raise DataError(f"no column is left to tell one candidate from another{why}")
    for feature in features:
        if feature.name == item and (feature.type != "category" or feature.context):
            raise ConfigError(f"the item {item!r} must be a category, and not in the context")
        if feature.name == "id" and item and feature.type != "category":
            raise ConfigError("with an item, a feature named 'id' must be a category")
