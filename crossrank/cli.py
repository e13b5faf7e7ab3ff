"""The command line. Each command imports what it needs, so that `--help` is quick."""

import json
import math
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from crossrank_service.errors import ConfigError, CrossrankError
from crossrank_service.storage.addresses import is_within, spelled

from .printing import comparison, slices, summary

app = typer.Typer(
    help="Turn a click log into a ranking service. Start with `crossrank demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_FILES = "CSV, TSV, JSON Lines or Parquet: a file, a glob or a folder, local or s3://."
_MODEL = "The model directory: a folder, or s3://BUCKET/KEY."
_Model = Annotated[Path, Argument(metavar="MODEL", help=_MODEL)]
_Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
_KeepRate = Annotated[float, Option(help="The share of non-clicks that DATA kept.")]
_Data = Annotated[str, Argument(metavar="DATA", help=_FILES)]
_Version = Annotated[str | None, Option(help="A version other than the live one.")]
_Precision = Annotated[
    Literal["auto", "fp32", "int8"], Option(help="auto is int8, the fast graph, if there is one.")
]
_Layout = Annotated[
    Path | None, Option(help="A config whose [data] says how to read DATA, if unlike the log.")
]


def _column(about: str, metavar: str = "COL") -> Any:
    return Option(help=about, metavar=metavar)


_Label = Annotated[
    str | None, _column("Whether the row was clicked; or several, the main one first.", "A,B")
]
_Context = Annotated[str | None, _column("Features that a request's candidates share.", "A,B")]
_Ignore = Annotated[str | None, _column("Columns that are not features.", "A,B")]
_Item = Annotated[str | None, _column('The feature that a candidate\'s "id" supplies.')]
_Group = Annotated[str | None, _column("The request's id: its rows stay together in splits.")]
_Time = Annotated[str | None, _column("When the row was logged: the latest rows validate.")]
_Timezone = Annotated[str | None, _column("Of times that name none: Europe/Copenhagen.", "ZONE")]
_User = Annotated[str | None, _column("The context feature that keys --users.")]
_Impressions = Annotated[
    str | None, _column("How many each row stands for; a label is then a count.")
]
_Weight = Annotated[str | None, _column("How much each row counts.")]
_Counts = Annotated[
    bool | None,
    Option("--counts/--no-counts", help="Learn from recent events by item, user and pair."),
]
_Catalog = Annotated[str | None, _column("A table of features by the item.", "FILE")]
_Users = Annotated[str | None, _column("A table of context features by the user.", "FILE")]
_Config = Annotated[Path | None, Option(help="A TOML config; flags override its [data].")]


def _names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]


def _labels(listed: str | None) -> str | list[str] | None:
    return listed if listed is None or "," not in listed else _names(listed)


@app.command()
def demo(
    port: Annotated[int, Option(help="Listen on this port.")] = 8000,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Keep the model here.")] = None,
    serve: Annotated[bool, Option(help="Serve it, or stop after training.")] = True,
) -> None:
    """Make a synthetic ad log, train on it, serve it and print a curl."""
    from .demo import run_demo

    run_demo(port, out, serve)


@app.command()
def init(
    data: _Data,
    label: _Label = None,
    context: _Context = None,
    ignore: _Ignore = None,
    item: _Item = None,
    group: _Group = None,
    time: _Time = None,
    timezone: _Timezone = None,
    user: _User = None,
    impressions: _Impressions = None,
    weight: _Weight = None,
    counts: _Counts = None,
    catalog: _Catalog = None,
    users: _Users = None,
    config: _Config = None,
) -> None:
    """Print the config that is inferred from a log, to edit and give to `train`."""
    from crossrank_export.configuration import as_toml, resolve
    from crossrank_export.dataset.schema import infer_schema
    from crossrank_export.dataset.sources import open_log
    from crossrank_service.catalog.builder import SideSources

    roles = {"item": item, "group": group, "time": time, "timezone": timezone, "user": user}
    roles |= {"impressions": impressions, "weight": weight}
    lists = {"label": _labels(label), "context": _names(context), "ignore": _names(ignore)}
    resolved = resolve(config, roles | lists | {"counts": counts})
    print(
        as_toml(infer_schema(open_log(data, resolved, SideSources(catalog, users)), resolved)),
        end="",
    )


@app.command()
def train(
    data: Annotated[list[str], Argument(metavar="DATA...", help=_FILES)],
    out: Annotated[Path, Option(metavar="MODEL", help="The model directory; new or existing.")],
    valid: Annotated[
        str | None, _column("Validation rows, or else a tenth of DATA.", "DATA")
    ] = None,
    config: _Config = None,
    label: _Label = None,
    context: _Context = None,
    ignore: _Ignore = None,
    item: _Item = None,
    group: _Group = None,
    time: _Time = None,
    timezone: _Timezone = None,
    user: _User = None,
    impressions: _Impressions = None,
    weight: _Weight = None,
    counts: _Counts = None,
    catalog: _Catalog = None,
    users: _Users = None,
    warm_start: Annotated[
        bool, Option("--warm-start", help="Continue from the live version.")
    ] = False,
    promote: Annotated[bool, Option(help="Make it live, if it is no worse.")] = True,
    keep: Annotated[int, Option(min=1, help="Delete the oldest versions past this many.")] = 10,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], Option(help="auto is a GPU, if there is one that works.")
    ] = "auto",
) -> None:
    """Train a model, and print the new version's name.

    Exits with status 3 if it is worse than the live version, or far from it, which then stays live.
    """
    from . import api

    outcome = api.train(
        data,
        out,
        label=_labels(label),
        valid=valid,
        config=config,
        context=_names(context),
        ignore=_names(ignore),
        item=item,
        group=group,
        time=time,
        timezone=timezone,
        user=user,
        impressions=impressions,
        weight=weight,
        counts=counts,
        catalog=catalog,
        users=users,
        warm_start=warm_start,
        promote=promote,
        keep=keep,
        device=device,
    )
    if outcome is None:
        return
    print(f"validation: {summary(outcome.metrics)}", file=sys.stderr)
    print(outcome.version)
    if outcome.refusal:
        print(f"not promoted: {outcome.refusal}", file=sys.stderr)
        raise typer.Exit(3)


@app.command()
def export(
    model: _Model,
    valid: Annotated[str, _column("Labelled rows on which to check the graphs.", "DATA")],
    rank: Annotated[int | None, Option(help="Factorise a full cross to this rank.")] = None,
    version: _Version = None,
    catalog: _Catalog = None,
    users: _Users = None,
) -> None:
    """Write a new version from stored weights, without promoting it, and print its name."""
    from .api import require_training_extra

    require_training_extra()
    from crossrank_export.release import reexport
    from crossrank_service.catalog.builder import SideSources

    print(reexport.export(model, valid, rank, version, SideSources(catalog, users)).version)


@app.command()
def evaluate(
    model: _Model,
    data: _Data,
    as_json: _Json = False,
    precision: _Precision = "auto",
    by: Annotated[str | None, _column("Measure for each value of this column too.")] = None,
    negative_keep_rate: _KeepRate = 1,
    version: _Version = None,
    config: _Layout = None,
    catalog: _Catalog = None,
    users: _Users = None,
) -> None:
    """Measure a model on labelled rows: AUC, log loss, calibration and more."""
    from . import api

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


@app.command()
def compare(
    model: _Model,
    data: _Data,
    versions: Annotated[
        str | None, _column("Score any labelled DATA with these two, the base first.", "A,B")
    ] = None,
    as_json: _Json = False,
    precision: _Precision = "auto",
    negative_keep_rate: _KeepRate = 1,
    config: _Layout = None,
    catalog: _Catalog = None,
    users: _Users = None,
) -> None:
    """Compare the versions that served the rows of `join`: click rate, calibration and log loss."""
    from . import api

    found = api.compare(
        model,
        data,
        versions=_names(versions),
        precision=precision,
        negative_keep_rate=negative_keep_rate,
        config=config,
        catalog=catalog,
        users=users,
    )
    print(json.dumps(found) if as_json else comparison(found))


@app.command()
def score(
    model: _Model,
    data: _Data,
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .csv, .tsv, .jsonl or .parquet.")],
    precision: _Precision = "auto",
    version: _Version = None,
    config: _Layout = None,
    catalog: _Catalog = None,
    users: _Users = None,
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


def _setting(about: str, default: object = None) -> Any:
    return Option(help=about if default is None else f"{about}  [default: {default}]")


@app.command()
def serve(
    model: Annotated[Path, Argument(metavar="MODEL", envvar="CROSSRANK_MODEL", help=_MODEL)],
    version: Annotated[str | None, _setting("Serve only this one, whichever is live.")] = None,
    host: Annotated[str | None, _setting("The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _setting("The port to listen on.", 8000)] = None,
    workers: Annotated[int | None, _setting("Processes.", "one for each usable core")] = None,
    provider: Annotated[
        Literal["auto", "cpu", "cuda"] | None, _setting("cuda exits unless CUDA works.", "auto")
    ] = None,
    precision: Annotated[
        Literal["auto", "fp32", "int8"] | None, _setting("auto is int8, the fast graph.", "auto")
    ] = None,
    catalog: Annotated[Path | None, _setting("Item features, so that ids are enough.")] = None,
    users: Annotated[Path | None, _setting("Context features, by the user.")] = None,
    ignore: Annotated[str | None, _column("More names to accept and leave unused.", "A,B")] = None,
    max_candidates: Annotated[int | None, _setting("In one request.", 10_000)] = None,
    max_body_bytes: Annotated[int | None, _setting("In one request.", "16 MiB")] = None,
    max_queue_candidates: Annotated[int | None, _setting("A worker's, before 429.", 50_000)] = None,
    max_buffered_bytes: Annotated[
        int | None, _setting("A worker's, for unfinished uploads and unread answers.", "128 MiB")
    ] = None,
    batch_wait_ms: Annotated[float | None, _setting("Wait to fill a batch, for GPUs.", 0)] = None,
    request_log: Annotated[Path | None, _setting("A folder for requests and their scores.")] = None,
    request_log_sample: Annotated[
        float | None, _setting("The share of requests to log.", 1)
    ] = None,
    feedback: Annotated[
        str | None, _column("Take POST /feedback, and keep it in a folder or in Redis.", "STORE")
    ] = None,
    counts_memory_mb: Annotated[int | None, _setting("For all workers' counts.", 2048)] = None,
    retention: Annotated[
        str | None, _setting("How long to keep events and requests; 0 is for ever.", "7d")
    ] = None,
    read_timeout_s: Annotated[float | None, _setting("For a client to send a request.", 10)] = None,
    idle_timeout_s: Annotated[float | None, _setting("Before closing a connection.", 620)] = None,
    root_path: Annotated[str | None, _column("The path prefix behind a proxy.", "/PREFIX")] = None,
    drain_s: Annotated[int | None, _setting("Serve on, unready, after SIGTERM.", 1)] = None,
) -> None:
    """Serve POST /rank, following MODEL's live version, canary and shadow.

    Each option is also a variable, such as CROSSRANK_PORT. With CROSSRANK_API_KEY set, clients
    must send it as a bearer token.
    """
    flags = dict(locals())
    from crossrank_service.http.workers import listen
    from crossrank_service.http.workers import serve as run
    from crossrank_service.serving.settings import Settings

    settings = Settings.read(**flags)
    run(settings, listen(settings))


@app.command()
def join(
    requests: Annotated[Path, Argument(metavar="REQUESTS", help="The folder of --request-log.")],
    feedback: Annotated[
        str, Option(metavar="STORE", envvar="CROSSRANK_FEEDBACK", help="As `serve` had it.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .parquet, .csv, .tsv or .jsonl.")],
    window: Annotated[str, Option(help="How long a request waits for its clicks.")] = "1h",
    since: Annotated[str | None, _column("Only requests served from then on.", "TIME")] = None,
    until: Annotated[str | None, _column("And before then: ISO, UTC by default.", "TIME")] = None,
    as_json: _Json = False,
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


@app.command()
def versions(model: _Model) -> None:
    """List a model's versions, oldest first, with their validation metrics. * is the live one."""
    from crossrank_service.model.directory import ModelDirectory
    from crossrank_service.model.manifest import Manifest

    directory = ModelDirectory(model)
    trials = directory.trials()
    roles = {trials.canary: f"  (canary, {100 * trials.share:g}%)", trials.shadow: "  (shadow)"}
    for version in directory.versions() or [directory.bundle().name]:
        try:
            about = summary(Manifest.read(directory.path / version).metrics)
        except CrossrankError as error:
            about = str(error)
        mark = "*" if version == directory.live() else " "
        print(f"{version} {mark} {about}{roles.get(version, '')}")


@app.command()
def promote(
    model: _Model,
    version: Annotated[str, Argument(metavar="VERSION", help="As `versions` lists it.")],
    share: Annotated[
        float | None, Option(help="Only as the canary, for this share of users. 0 ends its trial.")
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Only as the shadow: scored and logged, but never answered.")
    ] = False,
) -> None:
    """Make a version live, or try it beside the live one. Running servers follow."""
    from crossrank_service.model.directory import ModelDirectory

    if shadow and share:
        raise ConfigError("a version is the shadow or the canary: give --shadow or --share")
    directory = ModelDirectory(model)
    directory.bundle(version)
    with directory.lock():
        if shadow or share is not None:
            directory.try_out(version, share or 0, as_shadow=share is None)
        else:
            directory.promote(version)
    print(version)


@app.command()
def rollback(model: _Model) -> None:
    """Go back to the version that was live before, end the canary, and print the version's name."""
    from crossrank_service.model.directory import ModelDirectory

    directory = ModelDirectory(model)
    if not directory.versions():
        directory.bundle()
    with directory.lock():
        version = directory.rollback()
    print(version)


@app.command()
def bench(
    url: Annotated[str, Argument(metavar="URL", help="A running server: http://127.0.0.1:8000")],
    data: Annotated[str, Argument(metavar="DATA", help="Rows from which to make requests.")],
    candidates: Annotated[int, Option(min=1, help="In each request.")] = 100,
    rate: Annotated[
        float | None, Option(min=0.1, help="Requests a second, or else as many as it answers.")
    ] = None,
    connections: Annotated[int, Option(min=1, help="Clients, when there is no --rate.")] = 32,
    seconds: Annotated[float, Option(min=0.1, help="How long to run.")] = 10,
    config: _Layout = None,
    as_json: _Json = False,
) -> None:
    """Measure a running server's capacity, or its latency at a fixed --rate.

    At a fixed rate, latency counts from when each request was due, so a stall is not hidden.
    """
    from crossrank_service.offline.bench import bench as run

    found = run(url, data, config, candidates, rate, connections, seconds)
    print(json.dumps(found) if as_json else summary(found, "\n"))


def main() -> None:
    if (
        sys.getfilesystemencoding() == "ascii"
    ):  # names and messages are in any script, whatever the locale
        os.execve(
            sys.executable,
            [sys.executable, "-X", "utf8", *sys.orig_argv[1:]],
            os.environ | {"PYTHONUTF8": "1"},
        )
    try:
        app(prog_name="crossrank")
    except (CrossrankError, OSError) as error:
        sys.exit(f"crossrank: {error}")
