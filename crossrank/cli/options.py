"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

FILES_HELP = "CSV, TSV, JSON Lines or Parquet: a file, a glob or a folder, local or s3://."
MODEL_HELP = "The model directory: a folder, or s3://BUCKET/KEY."
Model = Annotated[Path, Argument(metavar="MODEL", help=MODEL_HELP)]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
KeepRate = Annotated[float, Option(help="The share of non-clicks that DATA kept.")]
Data = Annotated[str, Argument(metavar="DATA", help=FILES_HELP)]
Version = Annotated[str | None, Option(help="A version other than the live one.")]
Precision = Annotated[
    Literal["auto", "fp32", "int8"], Option(help="auto is int8, the fast graph, if there is one.")
]
LayoutFile = Annotated[
    Path | None, Option(help="A config whose [data] says how to read DATA, if unlike the log.")
]


def option(about: str, metavar: str = "COL") -> Any:
    return Option(help=about, metavar=metavar)


Label = Annotated[
    str | None, option("Whether the row was clicked; or several, the main one first.", "A,B")
]
Context = Annotated[str | None, option("Features that a request's candidates share.", "A,B")]
Ignore = Annotated[str | None, option("Columns that are not features.", "A,B")]
Item = Annotated[str | None, option('The feature that a candidate\'s "id" supplies.')]
Group = Annotated[str | None, option("The request's id: its rows stay together in splits.")]
Time = Annotated[str | None, option("When the row was logged: the latest rows validate.")]
Timezone = Annotated[str | None, option("Of times that name none: Europe/Copenhagen.", "ZONE")]
User = Annotated[str | None, option("The context feature that keys --users.")]
Impressions = Annotated[
    str | None, option("How many each row stands for; a label is then a count.")
]
Weight = Annotated[str | None, option("How much each row counts.")]
Counts = Annotated[
    bool | None,
    Option("--counts/--no-counts", help="Learn from recent events by item, user and pair."),
]
Catalog = Annotated[str | None, option("A table of features by the item.", "FILE")]
Users = Annotated[str | None, option("A table of context features by the user.", "FILE")]
ConfigFile = Annotated[Path | None, Option(help="A TOML config; flags override its [data].")]


def names_in(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]


def labels_in(listed: str | None) -> str | list[str] | None:
    return listed if listed is None or "," not in listed else names_in(listed)
