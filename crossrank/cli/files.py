"""Commands that read rows and give figures, or other rows."""

import json
import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crossrank_service.errors import ConfigError
from crossrank_service.storage.addresses import is_within, spelled

from .options import (
    AsJson,
    Catalog,
    Data,
    KeepRate,
    LayoutFile,
    Model,
    Precision,
    Users,
    Version,
    names_in,
    option,
)
from .printing import comparison, slices, summary


def evaluate(
    model: Model,
    data: Data,
    as_json: AsJson = False,
    precision: Precision = "auto",
    by: Annotated[str | None, option("Measure for each value of this column too.")] = None,
    negative_keep_rate: KeepRate = 1,
    version: Version = None,
    config: LayoutFile = None,
    catalog: Catalog = None,
    users: Users = None,
) -> None:
    """Measure a model on labelled rows: AUC, log loss, calibration and more."""
    from .. import api

    found = api.evaluate(
        model,
        data,
        by=by,
        version=version,
        precision=precision,
        negative_keep_rate=negative_keep_rate,
        config=config,
        catalog=catalog,
        users=users,
    )
    print(json.dumps(found) if as_json else summary(found, "\n"))
    if by and not as_json:
        print(f"\n{slices(by, found['slices'])}")


def compare(
    model: Model,
    data: Data,
    versions: Annotated[
        str | None, option("Score any labelled DATA with these two, the base first.", "A,B")
    ] = None,
    as_json: AsJson = False,
    precision: Precision = "auto",
    negative_keep_rate: KeepRate = 1,
    config: LayoutFile = None,
    catalog: Catalog = None,
    users: Users = None,
) -> None:
    """Compare the versions that served the rows of `join`: click rate, calibration and log loss."""
    from .. import api

    found = api.compare(
        model,
        data,
        versions=names_in(versions),
        precision=precision,
        negative_keep_rate=negative_keep_rate,
        config=config,
        catalog=catalog,
        users=users,
    )
    print(json.dumps(found) if as_json else comparison(found))


def score(
    model: Model,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .csv, .tsv, .jsonl or .parquet.")],
    precision: Precision = "auto",
    version: Version = None,
    config: LayoutFile = None,
    catalog: Catalog = None,
    users: Users = None,
) -> None:
    """Write the rows of DATA, in order, each with its `probability`."""
    from crossrank_service.catalog.builder import SideSources
    from crossrank_service.model.directory import ModelDirectory
    from crossrank_service.model.version import ModelVersion
    from crossrank_service.offline.score import score_file

    if is_within(out, model):
        raise ConfigError(f"{spelled(out)} is inside the model directory; give --out another place")
    opened = ModelVersion(ModelDirectory(model).bundle(version), precision=precision)
    tables = SideSources(catalog, users).encoded(opened.manifest.signature, opened.predictor)
    score_file(opened, tables, data, out, config)


def join(
    requests: Annotated[Path, Argument(metavar="REQUESTS", help="The folder of --request-log.")],
    feedback: Annotated[
        str, Option(metavar="STORE", envvar="CROSSRANK_FEEDBACK", help="As `serve` had it.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .parquet, .csv, .tsv or .jsonl.")],
    window: Annotated[str, Option(help="How long a request waits for its clicks.")] = "1h",
    since: Annotated[str | None, option("Only requests served from then on.", "TIME")] = None,
    until: Annotated[str | None, option("And before then: ISO, UTC by default.", "TIME")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a log to train on: each candidate that was shown, with its features and labels."""
    from crossrank_service.features.formats import ISO, duration, reader
    from crossrank_service.feedback.join import join as run
    from crossrank_service.feedback.store import open_store

    try:
        span = [reader(ISO)(text) if text else end for text, end in ((since, 0), (until, math.inf))]
        wait = duration(window)
    except ValueError as error:
        raise ConfigError(f"in --window, --since or --until: {error}") from None
    found = run(requests, open_store(feedback), wait, out, *span)
    print(json.dumps(found) if as_json else summary(found, "\n"))
