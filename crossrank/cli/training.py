"""Commands that make a version."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from .options import (
    FILES_HELP,
    Catalog,
    ConfigFile,
    Context,
    Counts,
    Data,
    Group,
    Ignore,
    Impressions,
    Item,
    Label,
    Model,
    Time,
    Timezone,
    User,
    Users,
    Version,
    Weight,
    labels_in,
    names_in,
    option,
)
from .printing import summary


def demo(
    port: Annotated[int, Option(help="Listen on this port.")] = 8000,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Keep the model here.")] = None,
    serve: Annotated[bool, Option(help="Serve it, or stop after training.")] = True,
) -> None:
    """Make a synthetic ad log, train on it, serve it and print a curl."""
    from ..demo import run_demo

    run_demo(port, out, serve)


def init(
    data: Data,
    label: Label = None,
    context: Context = None,
    ignore: Ignore = None,
    item: Item = None,
    group: Group = None,
    time: Time = None,
    timezone: Timezone = None,
    user: User = None,
    impressions: Impressions = None,
    weight: Weight = None,
    counts: Counts = None,
    catalog: Catalog = None,
    users: Users = None,
    config: ConfigFile = None,
) -> None:
    """Print the config that is inferred from a log, to edit and give to `train`."""
    from crossrank_export.configuration import as_toml, resolve
    from crossrank_export.dataset.schema import infer_schema
    from crossrank_export.dataset.sources import open_log
    from crossrank_service.catalog.builder import SideSources

    roles = {"item": item, "group": group, "time": time, "timezone": timezone, "user": user}
    roles |= {"impressions": impressions, "weight": weight}
    lists = {"label": labels_in(label), "context": names_in(context), "ignore": names_in(ignore)}
    resolved = resolve(config, roles | lists | {"counts": counts})
    print(
        as_toml(infer_schema(open_log(data, resolved, SideSources(catalog, users)), resolved)),
        end="",
    )


def train(
    data: Annotated[list[str], Argument(metavar="DATA...", help=FILES_HELP)],
    out: Annotated[Path, Option(metavar="MODEL", help="The model directory; new or existing.")],
    valid: Annotated[
        str | None, option("Validation rows, or else a tenth of DATA.", "DATA")
    ] = None,
    config: ConfigFile = None,
    label: Label = None,
    context: Context = None,
    ignore: Ignore = None,
    item: Item = None,
    group: Group = None,
    time: Time = None,
    timezone: Timezone = None,
    user: User = None,
    impressions: Impressions = None,
    weight: Weight = None,
    counts: Counts = None,
    catalog: Catalog = None,
    users: Users = None,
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
    from .. import api

    outcome = api.train(
        data,
        out,
        label=labels_in(label),
        valid=valid,
        config=config,
        context=names_in(context),
        ignore=names_in(ignore),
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


def export(
    model: Model,
    valid: Annotated[str, option("Labelled rows on which to check the graphs.", "DATA")],
    rank: Annotated[int | None, Option(help="Factorise a full cross to this rank.")] = None,
    version: Version = None,
    catalog: Catalog = None,
    users: Users = None,
) -> None:
    """Write a new version from stored weights, without promoting it, and print its name."""
    from ..api import require_training_extra

    require_training_extra()
    from crossrank_export.release import reexport
    from crossrank_service.catalog.builder import SideSources

    print(reexport.export(model, valid, rank, version, SideSources(catalog, users)).version)
