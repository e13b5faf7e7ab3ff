"""Where a training's config comes from: flags, over a file, over the live version's."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from crossrank_service.errors import ConfigError
from crossrank_service.features.feature import FeatureConfig
from crossrank_service.model.config import Config, ConfigSource, read_config, usual_keys
from crossrank_service.model.manifest import Manifest

from .dataset.schema import LogSchema
from .progress import say


def resolve(
    source: ConfigSource,
    flags: Mapping[str, Any],
    manifest: Manifest | None = None,
    warm: bool = False,
    is_joined: bool = False,
) -> Config:
    """`flags` are keys of `[data]`; those that are None were not given.

    `manifest` is the live version's. `is_joined` says that the log came from `join`.
    """
    given, live = read_config(source), manifest.config if manifest else None
    flags = {name: value for name, value in flags.items() if value is not None}
    kept = live.model_dump(include={"data", "features", *["model"] * warm}) if live else {}
    raw = kept | given
    if not isinstance(data := raw.get("data", {}), Mapping):
        raise ConfigError("in the config, `data` must be a table: [data]")
    listed = data.get("counts")
    raw["data"] = data = {**data, **flags}
    if flags.get("counts") is True and isinstance(listed, list | tuple):
        data["counts"] = [*listed, *usual_keys(data.get("item"), data.get("user"))]
    if "label" not in data:
        raise ConfigError("name the label's column: --label COLUMN, or `label` under [data]")
    # What is inherited gives way to what is given.
    if "data" not in given:
        if is_joined:  # it has every impression, whatever the first log kept
            data["negative_keep_rate"] = 1.0
        wanted = {
            *given.get("features", ()),
            *flags.get("context", ()),
            *map(flags.get, ("item", "user", "time")),
        }
        ignored = [name for name in data.get("ignore", ()) if name not in wanted]
        data["ignore"] = flags.get("ignore", ignored)
        unwanted = flags.get("ignore", ())
        if flags.keys() & {"impressions", "weight"}:
            data |= {role: flags.get(role) for role in ("impressions", "weight")}
        data |= {role: flags.get(role) for role in ("time", "user") if data.get(role) in unwanted}
        data["context"] = flags.get(
            "context", [c for c in data.get("context", ()) if c not in unwanted]
        )
    if manifest and live and "features" not in given:
        roles = {data.get(role) for role in ("group", "time")} - {live.data.group, live.data.time}
        labels = [data["label"]] if isinstance(data["label"], str) else data["label"]
        # A date that was a plain number is judged anew, as it may now be the row's time or an age.
        dates = [
            each.name
            for each in manifest.features
            if each.type == "number"
            and each.is_date
            and not warm
            and not live.features[each.name].format
        ]
        unwanted = {
            *labels,
            data.get("impressions"),
            data.get("weight"),
            *data.get("ignore", ()),
            *roles,
            *dates,
        }
        raw["features"] = {
            name: each for name, each in live.features.items() if name not in unwanted
        }
        if data.get("item") != live.data.item:
            raw["features"].pop(data.get("item"), None)
    return Config.parse(raw)


def for_warm_start(config: Config, live: Config, columns: Sequence[str]) -> Config:
    """With the live version's features, provided that `config` says nothing against them."""
    data = config.data
    if (
        config.model != live.model
        or any(
            _contradicts(each, live.features.get(name)) for name, each in config.features.items()
        )
        or live.features.keys() & data.context != set(live.data.context)
        or live.features.keys() & data.ignore
        or len(data.labels) != len(live.data.labels)
        or set(data.counted_keys) != set(live.data.counted_keys)
    ):
        raise ConfigError(
            "--warm-start needs the live version's [model], [features], "
            "context, counts and number of labels"
        )
    known = {
        *live.features,
        *data.ignore,
        *data.labels,
        data.impressions,
        data.weight,
        data.group,
        data.time,
    }
    if new := [name for name in columns if name not in known]:
        say(f"left out, as a warm start adds no features: {', '.join(new)}")
    data = data.model_copy(update={"ignore": (*data.ignore, *new), "context": live.data.context})
    return config.model_copy(update={"data": data, "features": live.features})


def _contradicts(given: FeatureConfig, live: FeatureConfig | None) -> bool:
    """An option that is not given contradicts nothing."""
    if live is None:
        return True
    ours, theirs = given.model_dump(exclude_none=True), live.model_dump(exclude_none=True)
    # A version of format 1 has no choice of case.
    return any(
        theirs.get(key) != ours[key] for key in ours if key in theirs or key != "case_sensitive"
    )


def as_toml(schema: LogSchema) -> str:
    """The config that spells out what was inferred."""

    def value(item: object) -> str:
        return json.dumps(item, ensure_ascii=False)

    def key(name: str) -> str:
        return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else value(name)

    config = schema.config.model_dump(exclude_defaults=True)
    lines = ["[data]", *(f"{name} = {value(each)}" for name, each in config["data"].items())]
    lines += [
        f"# {value(name)} is ignored: it {each.reason}" for name, each in schema.left_out.items()
    ]
    lines += [f"# {' '.join(note.split())}" for note in schema.notes]
    lines += ["", "[features]"]
    for name, options in config.get("features", {}).items():
        inner = ", ".join(f"{option} = {value(each)}" for option, each in options.items())
        lines.append(f"{key(name)} = {{ {inner} }}")
    return "\n".join(lines) + "\n"
