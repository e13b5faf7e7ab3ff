"""Decides which columns of a log are features, and of what type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from crossrank_service.catalog.encoded import TITLES
from crossrank_service.errors import ConfigError, DataError
from crossrank_service.features.feature import Feature, FeatureConfig
from crossrank_service.features.formats import PLAIN
from crossrank_service.features.times import DAY
from crossrank_service.features.values import MAX_VECTOR_LENGTH, UnreadableError, canonical
from crossrank_service.inputs.columns import numbers_of
from crossrank_service.inputs.request_types import is_valid_name
from crossrank_service.inputs.signature import Signature
from crossrank_service.model.config import Config, DataConfig
from crossrank_service.native.kernel import Ints
from crossrank_service.tables.reader import RowBatch

from . import event_time
from .column_types import Column, implied_formats
from .format_guess import FormatGuess, check_whole_tables
from .item_matches import match_features
from .sample import Sample
from .screening import Verdict, request_ids, screened, top_position
from .sources import LogFiles

HISTORY_ITEMS = 100
_A_TIME = FeatureConfig(type="time")


@dataclass(frozen=True)
class LogSchema:
    config: Config
    """With every feature listed, and every column that was left out ignored."""
    signature: Signature
    """Not yet fitted. Context features first, then by type and name, whatever the log's order."""
    left_out: dict[str, Verdict]
    columns: dict[str, Column]
    time: Feature | None
    """How to read the config's `time`, which may be any number that grows."""
    last_day: float
    """Noon of the sample's last day, in seconds, if it has times."""
    mean_weight: float
    notes: list[str]
    """What was decided, or done to the rows, that the user should know."""


def infer_schema(files: LogFiles, config: Config, known: Sequence[Feature] = ()) -> LogSchema:
    """`known` are a warm start's features. They settle formats that the log leaves open."""
    return _Inference(files, config, known).schema()


class _Inference:
    def __init__(self, files: LogFiles, config: Config, known: Sequence[Feature]) -> None:
        self._files, self._known = files, known
        self._listed, self._data = config.features, config.data
        self._config, self._names = config, _candidates(files, config)
        sampled = list(dict.fromkeys([*self._names, *filter(None, [config.data.time])]))
        self._sample = sample = Sample(files, config.data, sampled)
        self._named = [
            form for is_date in (False, True) if (form := config.data.format_for(is_date))
        ]
        self._columns = {
            name: Column(name, sample.columns[name], sample.labels[:, 0], self._named)
            for name in sampled
        }
        self._side_columns = files.side_columns
        own = (self._columns[name] for name in self._names if name not in self._side_columns)
        self._in_log = [each for each in own if each.is_readable]
        self._notes = _notes_on_rows(files, sample)
        self._left_out: dict[str, Verdict] = {}

    def schema(self) -> LogSchema:
        has_clock = self._find_the_time()
        configs = self._feature_configs(has_clock)
        data = self._data.model_copy(
            update={
                "ignore": (*self._data.ignore, *self._left_out),
                "context": self._context(configs),
                "per_request": self._files.table.per_request,
            }
        )
        features = [
            _feature(
                each,
                self._columns[name],
                name in data.context,
                self._side_columns.get(name) == "user",
            )
            for name, each in configs.items()
        ]
        time, clock, last_day = None, None, 0.0
        if data.time:
            column = self._columns[data.time]
            unread = _feature(
                FeatureConfig(type="time" if _is_a_time(column) else "number"), column, True
            )
            *features, time = self._with_formats([*features, unread])
        else:
            features = self._with_formats(features)
        if time and has_clock:
            rows = RowBatch({time.name: column.values}, "the sample", np.arange(len(column.values)))
            seconds = numbers_of(rows, time)
            features += event_time.clock_features(time, seconds)
            last_day = (np.nanmax(seconds) // DAY + 0.5) * DAY
            is_needed = data.counts or any(
                each.of_clock or each.type == "time" for each in features
            )
            clock = time if is_needed else None
        if data.counts and not clock:
            raise ConfigError(
                "counts need each row's time: name its column with --time, and do not list it "
                "under [features] as another type"
            )
        if not self._known:
            features += match_features(features, self._sample, data)
        features.sort(
            key=lambda each: (
                not each.context,
                each.type != "number",
                each.type,
                each.name.casefold(),
            )
        )
        _check(features, data, self._left_out)
        signature = Signature(
            features, self._files.columns, data.item, data.user, clock, data.labels
        )
        config = self._config.model_copy(update={"data": data, "features": configs})
        return LogSchema(
            config,
            signature,
            self._left_out,
            self._columns,
            time,
            last_day,
            self._sample.mean_weight,
            self._notes,
        )

    def _find_the_time(self) -> bool:
        """Whether features may depend on it. Listed as another type, it is just that."""
        free = [
            each for each in self._in_log if self._listed.get(each.name, _A_TIME).type == "time"
        ]
        # A model needs something besides the time, to tell candidates apart.
        if (
            not (self._data.time or self._known)
            and len(self._names) > 1
            and (found := event_time.evident(free))
        ):
            self._data = self._data.model_copy(update={"time": found})
            self._notes.append(f"{found} is taken for each row's time, so the latest rows validate")
        return any(each.name == self._data.time and _is_a_time(each) for each in free)

    def _feature_configs(self, has_clock: bool) -> dict[str, FeatureConfig]:
        data, sample, configs = self._data, self._sample, {}
        groups = sample.groups if self._files.table.has_groups else request_ids(self._in_log)
        counted = set().union(*data.counted_keys)
        for name in self._names:
            column, config = self._columns[name], self._listed.get(name)
            if name == data.time and (has_clock or not (config or name in data.context)):
                continue
            if not column.is_readable and (config or name in (*data.context, data.item, data.user)):
                raise DataError(
                    f"column {name!r} is of type {column.values.type}, which no feature takes"
                )
            if config and config.type == "time" and not has_clock:
                raise ConfigError(
                    f"{name!r} is a time, whose age needs each row's own: name that with --time"
                )
            if not config and name in (data.item, data.user):
                config = FeatureConfig(type="category")
            if (
                not config
                and name not in counted
                and (verdict := screened(column, data, sample.labels))
            ):
                self._left_out[name] = verdict
            else:
                configs[name] = _with_case(
                    config or self._inferred(column, groups, has_clock), column, data
                )
        return configs

    def _inferred(self, column: Column, groups: Ints | None, has_clock: bool) -> FeatureConfig:
        is_own = column.name not in self._side_columns and column.name not in self._data.context
        if is_own and groups is not None and (top := top_position(column, groups)) is not None:
            self._notes.append(
                f"{column.name} numbers each request's candidates, so all are scored at {top}"
            )
            return FeatureConfig(type="category", serve_as=top)
        if event_time.is_time(column):
            if has_clock:
                return _A_TIME
            self._notes.append(
                f"{column.name} is a plain number; with each row's --time, it would be an age"
            )
            return FeatureConfig(type="number")
        return FeatureConfig(
            type=column.type, separator=column.separator if column.type == "list" else None
        )

    def _context(self, configs: Mapping[str, FeatureConfig]) -> tuple[str, ...]:
        data, table = self._data, self._files.table
        of_users = [name for name, role in self._side_columns.items() if role == "user"]
        of_requests = [name for name in table.columns if table.per_request and name != data.item]
        shared = dict.fromkeys([*data.context, *filter(None, [data.user]), *of_requests, *of_users])
        return tuple(name for name in shared if name in configs)

    def _with_formats(self, features: list[Feature]) -> list[Feature]:
        """The last is the row's time, if there is one, whose zone every time shares."""
        implied = implied_formats(
            each for name, each in self._columns.items() if name not in self._left_out
        )
        known = {each.name: [each.format] for each in self._known if each.format != PLAIN}
        guesses = {}
        for at, feature in enumerate(features):
            column, role = self._columns[feature.name], self._side_columns.get(feature.name)
            given = self._listed.get(feature.name, _A_TIME).format
            if feature.type == "time":
                given = given or event_time.number_format(column, is_named_as_time=True)
            if feature.is_numeric:
                prefer = [*self._named, *known.get(feature.name, ()), *implied]
                table = self._files.sides[role] if role else self._files.table
                guesses[at] = FormatGuess(table, feature, column.filled, prefer, given)
                guesses[at].is_sure |= not column.is_text or (self._sample.is_whole and not role)
        check_whole_tables(list(guesses.values()))
        features = [
            guesses[at].feature if at in guesses else each for at, each in enumerate(features)
        ]
        self._notes += dict.fromkeys(
            f"{each.feature.name}: cells that hold {', '.join(map(repr, each.strays))} count as "
            "missing"
            for each in guesses.values()
            if each.strays
        )
        zone = self._data.timezone
        if self._data.time and not zone:
            zone = event_time.zone_of(self._columns[self._data.time], features[-1].format)
        return [
            each.model_copy(update={"timezone": zone}) if each.type == "time" else each
            for each in features
        ]


def _candidates(files: LogFiles, config: Config) -> list[str]:
    """The columns that may be features."""
    data = config.data
    roles = dict.fromkeys(data.ignore, "ignored") | dict.fromkeys(data.labels, "the label")
    roles |= {
        name: f"the {role}"
        for role, name in (("impressions", data.impressions), ("weight", data.weight))
        if name
    }
    wanted = {*config.features, *data.context, data.item, data.user}.union(*data.counted_keys)
    for name in filter(wanted.__contains__, roles):
        raise ConfigError(f"{name!r} is {roles[name]}, so it cannot be a feature too")
    # The group is a feature only if the config uses it as one.
    unused = {*roles, *({data.group} - wanted)}
    return [name for name in files.columns if name not in unused]


def _notes_on_rows(files: LogFiles, sample: Sample) -> list[str]:
    notes = [f"{place} is a total, and is left out" for place in files.table.totals[:20]]
    if sample.capped_rows:
        notes.append(
            f"{sample.capped_rows:,} rows have more clicks than impressions, "
            "and count as all clicked"
        )
    for role, share in sample.listed_shares.items():
        if not share:
            raise DataError(
                f"the {TITLES[role]} has none of the log's {role}s; "
                "check that both spell the ids alike"
            )
        if share < 0.99:
            notes.append(
                f"the {TITLES[role]} lacks the {role} of {1 - share:.0%} of the rows, "
                "whose values are missing"
            )
    return notes


def _is_a_time(column: Column) -> bool:
    return column.is_date or event_time.number_format(column, is_named_as_time=True) is not None


def _with_case(given: FeatureConfig, column: Column, data: DataConfig) -> FeatureConfig:
    if given.type not in ("category", "list") or given.case_sensitive is not None:
        return given
    is_id = column.name in (data.item, data.user) or column.holds_ids(_separator(given, column))
    return given.model_copy(update={"case_sensitive": is_id})


def _separator(given: FeatureConfig, column: Column) -> str | None:
    return (given.separator or column.separator or "|") if given.type == "list" else None


def _feature(
    given: FeatureConfig, column: Column, is_context: bool, is_of_user: bool = False
) -> Feature:
    name, separator = column.name, _separator(given, column)
    if not is_valid_name(name):
        raise DataError(f"rename or ignore column {name!r}: it has a quote, backslash or break")
    length = column.usual_length if given.type == "vector" else 0
    if given.type == "vector" and not 0 < length <= MAX_VECTOR_LENGTH:
        raise DataError(
            f"column {name!r} does not hold vectors of 1 to {MAX_VECTOR_LENGTH:,} numbers"
        )
    is_caseless = given.type in ("category", "list", "text") and not given.case_sensitive
    missing = column.missing_in_any_case(separator) if is_caseless else column.missing
    return Feature(
        name=name,
        type=given.type,
        # A value that is fixed for serving is the same for all candidates.
        context=is_context or given.serve_as is not None,
        serve_as=given.serve_as,
        separator=separator or "|",
        missing=missing if given.missing is None else given.missing,
        boolean=given.type == "category" and column.is_boolean,
        matching="caseless" if is_caseless else "exact",
        length=length,
        last=HISTORY_ITEMS if is_of_user and separator else None,
    )


def _check(features: list[Feature], data: DataConfig, left_out: dict[str, Verdict]) -> None:
    if all(each.context for each in features) and not any(
        each.remedy for each in left_out.values()
    ):
        why = "".join(f"; {name!r} {each.reason}" for name, each in left_out.items())
        raise DataError(f"no column is left to tell one candidate from another{why}")
    for feature in features:
        if feature.name == data.item and (feature.type != "category" or feature.context):
            raise ConfigError(f"the item {data.item!r} must be a category, and not in the context")
        if feature.name == data.user and feature.type != "category":
            raise ConfigError(f"the user {data.user!r} must be a category")
        if feature.name == "id" and data.item and feature.type != "category":
            raise ConfigError("with an item, a feature named 'id' must be a category")
        try:
            canonical(feature, feature.serve_as, finite=True)
        except UnreadableError as error:
            raise ConfigError(f"features.{feature.name}.serve_as: {error}") from None
    parts = {each.name for each in features if each.serve_as is None and each.type != "time"}
    for name in set().union(*data.counted_keys) - parts:
        raise ConfigError(f"{name!r} is a time, or has `serve_as`, so it cannot be counted by")
    if len(data.labels) > 1 and not all(map(is_valid_name, data.labels)):
        raise ConfigError(
            "with several labels, their names cannot hold a quote, backslash or break"
        )
