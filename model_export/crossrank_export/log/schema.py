"""Decides which columns of a log are features, and of what type."""

from dataclasses import dataclass

from crossrank_service.bundle.config import Config
from crossrank_service.encoder.columns import as_numbers, located
from crossrank_service.encoder.feature import PLAIN, Feature, FeatureConfig
from crossrank_service.encoder.spelling import SpellingError, respell
from crossrank_service.errors import ConfigError, DataError
from crossrank_service.request.schema import is_valid_name
from crossrank_service.tables.reader import Source, Table

from .inference import Column, choose_format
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
    sample: Sample
    columns: dict[str, Column]
    time_formats: list[str]


def infer_schema(table: Table, config: Config) -> LogSchema:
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
    columns = {}
    for name in sampled:
        columns[name] = Column(name, sample.columns[name], sample.labels, data.formats)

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
    readable = [columns[name] for name in sampled if name not in left_out]
    features = [
        _feature(table, config, each, columns[name], readable) for name, each in configs.items()
    ]
    features.sort(
        key=lambda each: (not each.context, each.type != "number", each.type, each.name.casefold())
    )
    _check(features, data.item, left_out)

    context = tuple(name for name in data.context if name in configs)
    data = data.model_copy(update={"ignore": (*data.ignore, *left_out), "context": context})
    time_formats = [_format(table, columns[data.time], readable)] if data.time else []
    config = config.model_copy(update={"data": data, "features": configs})
    return LogSchema(config, features, left_out, sample, columns, time_formats)


def _reason_to_leave_out(column: Column, is_item: bool) -> str | None:
    if is_item:
        return None
    if not column.is_readable:
        return f"is of type {column.values.type}, which no feature takes"
    return LEAK if column.counts and column.gives_label_away() else column.useless_as()


def _feature(
    table: Table, config: Config, given: FeatureConfig, column: Column, others: list[Column]
) -> Feature:
    if not is_valid_name(column.name):
        raise DataError(
            f"rename or ignore column {column.name!r}: it has a quote, backslash or break"
        )
    number = given.type == "number"
    feature = Feature(
        name=column.name,
        type=given.type,
        # A value that is fixed for serving is the same for all candidates.
        context=column.name in config.data.context or given.serve_as is not None,
        serve_as=given.serve_as,
        separator=given.separator or (given.type == "list" and column.separator) or "|",
        format=given.format or (_format(table, column, others) if number else PLAIN),
        missing=column.missing if given.missing is None else given.missing,
        boolean=given.type == "category" and column.is_boolean,
    )
    try:
        respell(feature, given.serve_as)
    except SpellingError as error:
        raise ConfigError(f"features.{feature.name}.serve_as: {error}") from None
    return feature


def _format(table: Table, column: Column, others: list[Column]) -> str:
    if form := choose_format(column, others):
        return form
    # Reading the column itself names the row that is ambiguous, or is not a number.
    for batch in table.batches([column.name]):
        with located(batch, column.name) as values:
            as_numbers(values, column.named_formats)
    return PLAIN


def _check(features: list[Feature], item: str | None, left_out: dict[str, str]) -> None:
    if all(feature.context for feature in features) and LEAK not in left_out.values():
        why = "".join(f"; {name!r} {reason}" for name, reason in left_out.items())
        raise DataError(f"no column is left to tell one candidate from another{why}")
    for feature in features:
        if feature.name == item and (feature.type != "category" or feature.context):
            raise ConfigError(f"the item {item!r} must be a category, and not in the context")
        if feature.name == "id" and item and feature.type != "category":
            raise ConfigError("with an item, a feature named 'id' must be a category")
