"""`train`, `evaluate` and `compare`, which the commands of those names call."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from crossrank_export.outcome import Outcome
from crossrank_service.catalog.builder import SideSources
from crossrank_service.errors import ConfigError
from crossrank_service.model.config import ConfigSource
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion, PrecisionChoice
from crossrank_service.offline import compare as comparing
from crossrank_service.offline import evaluate as evaluating
from crossrank_service.tables.reader import Source


def require_training_extra() -> None:
    if not all(map(find_spec, ("torch", "onnx", "safetensors", "sklearn"))):
        raise ConfigError(
            'this needs the `train` extra: run `pip install ".[train]"` in the crossrank checkout'
        )


def train(
    data: Source,
    out: str | Path,
    *,
    label: str | Sequence[str] | None = None,
    valid: Source | None = None,
    config: ConfigSource = None,
    context: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    item: str | None = None,
    group: str | None = None,
    time: str | None = None,
    timezone: str | None = None,
    user: str | None = None,
    impressions: str | None = None,
    weight: str | None = None,
    counts: bool | Sequence[Sequence[str]] | None = None,
    catalog: Source | None = None,
    users: Source | None = None,
    warm_start: bool = False,
    promote: bool = True,
    keep: int = 10,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> Outcome | None:
    """Train on a click log, and write a new version into the model directory `out`.

    Args:
        data: Paths, globs or folders, or a pandas, Polars or Arrow table.
        label: The column that says whether a row was clicked, or several, the main one first.
        valid: Validation rows. Without them, a tenth of `data` is held out.
        config: A TOML file, or a dictionary of the same shape. The arguments from `label`
            to `counts` override the keys of those names under `[data]`.
        catalog: A table of features by `item`.
        users: A table of context features by `user`.
        warm_start: Continue from the live version.
        promote: Make the new version live, unless it is worse than the live one.
        keep: Delete the oldest versions past this many.
        device: Where the network trains. "auto" takes a GPU, if there is one that works.

    Returns:
        The version's name and metrics, and whether it went live. Under `torchrun`, only the
        first process writes a version, and the others return None.

    Raises:
        CrossrankError: With what is wrong in the data or the config, and how to mend it.
    """
    require_training_extra()
    from crossrank_export import pipeline

    if keep < 1:
        raise ConfigError(f"keep must be 1 or more, not {keep}")
    flags = {
        "label": label,
        "context": context,
        "ignore": ignore,
        "item": item,
        "group": group,
        "time": time,
        "timezone": timezone,
        "user": user,
        "impressions": impressions,
        "weight": weight,
        "counts": counts,
    }
    return pipeline.train(
        data,
        Path(out),
        valid,
        SideSources(catalog, users),
        config,
        flags,
        warm_start,
        promote,
        keep,
        device,
    )


def evaluate(
    model: str | Path,
    data: Source,
    *,
    by: str | None = None,
    version: str | None = None,
    precision: PrecisionChoice = "auto",
    negative_keep_rate: float = 1.0,
    config: ConfigSource = None,
    catalog: Source | None = None,
    users: Source | None = None,
) -> dict[str, Any]:
    """Measure the live version of a model directory, or `version`, on labelled rows.

    Args:
        by: A column, for each of whose values `slices` gets the same metrics.
        negative_keep_rate: The share of non-clicks that `data` kept.
        config: Its `[data]` says how to read `data`, where that differs from the training log.

    Returns:
        `rows`, `clicks`, `logloss`, `auc` with `auc_low` and `auc_high`, `normalized_entropy` and
        `calibration` (predicted over observed clicks); with a group, `gauc` and `ndcg` too. They
        are the main label's. With several, `labels` has each one's.
    """
    opened = ModelVersion(ModelDirectory(model).bundle(version), precision=precision)
    tables = SideSources(catalog, users).encoded(opened.manifest.signature, opened.predictor)
    return evaluating.evaluate(opened, tables, data, negative_keep_rate, config, by)


def compare(
    model: str | Path,
    data: Source,
    *,
    versions: Sequence[str] | None = None,
    precision: PrecisionChoice = "auto",
    negative_keep_rate: float = 1.0,
    config: ConfigSource = None,
    catalog: Source | None = None,
    users: Source | None = None,
) -> dict[str, Any]:
    """Compare the versions that served the rows of `join`, or two `versions` on labelled rows.

    Returns:
        Under `versions`, each one's `click_rate`, `calibration`, `logloss` and `auc`. Under
        `differences`, how far each is from its `base` in the first three, from `low` to `high` with
        95% confidence. They are the main label's. With several, `labels` has each one's.
    """
    how = versions, precision, negative_keep_rate, config, SideSources(catalog, users)
    return comparing.compare(ModelDirectory(model), data, *how)
