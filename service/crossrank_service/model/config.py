"""The training config. A bundle stores the one that it was trained with."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PositiveInt, ValidationError, model_validator

from ..errors import ConfigError, suggest
from ..features.counted import SHOWN
from ..features.feature import Feature, FeatureConfig, Frozen
from ..features.formats import BY_DECIMAL_MARK, duration
from ..inputs.signature import Signature
from ..tables.layout import Layout

ConfigSource = str | Path | Mapping[str, Any] | None
"""A TOML file, or a dictionary of the same shape."""
_MOST_KEYS = 16


def read_config(source: ConfigSource) -> dict[str, Any]:
    if not isinstance(source, str | Path):
        return dict(source or {})
    try:
        return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read the config {source}, as TOML in UTF-8: {error}") from None


def _checked_duration(text: str) -> str:
    duration(text)
    return text


Duration = Annotated[str, AfterValidator(_checked_duration)]


def usual_keys(item: str | None, user: str | None) -> list[tuple[str, ...]]:
    """What `--counts` counts by: the item, the user and the pair, as far as they are named."""
    keys = [(item,), (user,), (user, item)]
    return [tuple(filter(None, key)) for key in keys if all(key)]


class Reading(Layout):
    """The keys of `[data]` that say how a file is read."""

    date_format: str | None = None

    def format_for(self, is_date: bool) -> str | None:
        """The format that the user named for dates, or for other numbers."""
        return self.date_format if is_date else BY_DECIMAL_MARK.get(self.decimal or "")

    def reformatted(self, signature: Signature, trained: Reading) -> Signature:
        """For files whose formats this names otherwise than the config of their model's log did."""

        def anew(feature: Feature) -> Feature:
            named = self.format_for(feature.is_date)
            is_news = (
                feature.is_numeric
                and not feature.counted
                and named
                not in (
                    None,
                    trained.format_for(feature.is_date),
                )
            )
            return feature.model_copy(update={"format": named}) if is_news else feature

        return signature.mapped(anew)

    def unless(self, source: ConfigSource) -> Reading:
        """This, or else what another config says."""
        if source is None:
            return self
        raw = read_config(source)
        data = raw.get("data", {})
        return Config.parse(
            raw | {"data": {"label": "", **data} if isinstance(data, dict) else data}
        ).data


class DataConfig(Reading):
    label: str | Annotated[tuple[str, ...], Field(min_length=1, max_length=16)]
    impressions: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    timezone: str | None = None
    item: str | None = None
    user: str | None = None
    context: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    counts: bool | tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...] = False
    counts_delay: Duration = "1m"
    negative_keep_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    synthetic: bool = False
    per_request: bool = False
    """Whether the log had one row for each request. Training finds that out."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The main one first."""
        return (self.label,) if isinstance(self.label, str) else self.label

    @property
    def counted_keys(self) -> list[tuple[str, ...]]:
        keys = usual_keys(self.item, self.user) if self.counts is True else self.counts or ()
        by_parts = {frozenset(key): tuple(dict.fromkeys(key)) for key in keys}
        return list(by_parts.values())

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.counts and not 0 < len(self.counted_keys) <= _MOST_KEYS:
            raise ValueError(
                f"counts need from 1 to {_MOST_KEYS} keys: name an --item or a --user, "
                'or list them as counts = [["advertiser"]]'
            )
        if self.counts and SHOWN in self.labels:
            raise ValueError(f"with counts, no label may be named {SHOWN!r}, as an impression is")
        if self.impressions and self.weight:
            raise ValueError("give `impressions` or `weight`, not both")
        outcomes = [*self.labels, *filter(None, (self.impressions, self.weight))]
        if len(set(outcomes)) < len(outcomes):
            raise ValueError("a column is named twice among the labels, impressions and weight")
        try:
            ZoneInfo(self.timezone or "UTC")
        except ValueError, LookupError, OSError:
            raise ValueError(
                f'{self.timezone!r} is not a time zone such as "Europe/Copenhagen"'
            ) from None
        return self


class ModelConfig(Frozen):
    kind: Literal["dcn-v2", "deep-crossing"] = "dcn-v2"
    cross: Literal["low-rank", "full", "mixture"] = "low-rank"
    structure: Literal["parallel", "stacked"] = "parallel"
    cross_layers: PositiveInt = 2
    rank: PositiveInt = 32
    experts: PositiveInt = 4
    embedding_dim: PositiveInt | None = None
    hidden: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (128, 64)
    layer_norm: bool = False

    @model_validator(mode="after")
    def _suits_the_kind(self) -> Self:
        if self.layer_norm and self.kind != "deep-crossing":
            raise ValueError('`layer_norm` applies only to kind = "deep-crossing"')
        return self


class TrainConfig(Frozen):
    max_epochs: PositiveInt = 20
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    trials: Annotated[int, Field(ge=1, le=4)] = 4
    batch_size: PositiveInt | None = None
    max_vocabulary: PositiveInt = 10_000_000
    min_count: PositiveInt | None = None


class Config(Frozen):
    data: DataConfig
    features: dict[str, FeatureConfig] = Field(default_factory=dict)
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()

    @classmethod
    def parse(cls, raw: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            keys = [
                key
                for section in (cls, DataConfig, FeatureConfig, ModelConfig, TrainConfig)
                for key in section.model_fields
            ]
            raise ConfigError(f"in the config, {describe(error, keys)}") from None


def describe(error: ValidationError, keys: list[str]) -> str:
    """Pydantic's findings as one line that names each place."""
    lines = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            lines.append(f"{place} is not a known key{suggest(str(problem['loc'][-1]), keys)}")
        else:
            lines.append(f"{place}: {problem['msg'].removeprefix('Value error, ')}")
    return "; ".join(lines)
