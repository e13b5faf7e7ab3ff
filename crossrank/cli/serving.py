"""Commands that run a server, or load one."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from .options import (
    MODEL_HELP,
    AsJson,
    LayoutFile,
    option,
)
from .printing import summary


def _setting(about: str, default: object = None) -> Any:
    return Option(help=about if default is None else f"{about}  [default: {default}]")


def serve(
    model: Annotated[Path, Argument(metavar="MODEL", envvar="CROSSRANK_MODEL", help=MODEL_HELP)],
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
    ignore: Annotated[str | None, option("More names to accept and leave unused.", "A,B")] = None,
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
        str | None, option("Take POST /feedback, and keep it in a folder or in Redis.", "STORE")
    ] = None,
    counts_memory_mb: Annotated[int | None, _setting("For all workers' counts.", 2048)] = None,
    retention: Annotated[
        str | None, _setting("How long to keep events and requests; 0 is for ever.", "7d")
    ] = None,
    read_timeout_s: Annotated[float | None, _setting("For a client to send a request.", 10)] = None,
    idle_timeout_s: Annotated[float | None, _setting("Before closing a connection.", 620)] = None,
    root_path: Annotated[str | None, option("The path prefix behind a proxy.", "/PREFIX")] = None,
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


def bench(
    url: Annotated[str, Argument(metavar="URL", help="A running server: http://127.0.0.1:8000")],
    data: Annotated[str, Argument(metavar="DATA", help="Rows from which to make requests.")],
    candidates: Annotated[int, Option(min=1, help="In each request.")] = 100,
    rate: Annotated[
        float | None, Option(min=0.1, help="Requests a second, or else as many as it answers.")
    ] = None,
    connections: Annotated[int, Option(min=1, help="Clients, when there is no --rate.")] = 32,
    seconds: Annotated[float, Option(min=0.1, help="How long to run.")] = 10,
    config: LayoutFile = None,
    as_json: AsJson = False,
) -> None:
    """Measure a running server's capacity, or its latency at a fixed --rate.

    At a fixed rate, latency counts from when each request was due, so a stall is not hidden.
    """
    from crossrank_service.offline.bench import bench as run

    found = run(url, data, config, candidates, rate, connections, seconds)
    print(json.dumps(found) if as_json else summary(found, "\n"))
