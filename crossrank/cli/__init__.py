"""The command line. Each command imports what it needs, so that `--help` is quick."""

import os
import sys

import typer

from crossrank_service.errors import CrossrankError

from . import files, rollouts, serving, training

app = typer.Typer(
    help="Turn a click log into a ranking service. Start with `crossrank demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(training.demo, training.init, training.train, training.export),
    *(files.evaluate, files.compare, files.score, files.join),
    *(rollouts.versions, rollouts.promote, rollouts.rollback),
    *(serving.serve, serving.bench),
):
    app.command()(_command)


def main() -> None:
    # Names and messages are in any script, whatever the locale.
    if sys.getfilesystemencoding() == "ascii":
        os.execve(
            sys.executable,
            [sys.executable, "-X", "utf8", *sys.orig_argv[1:]],
            os.environ | {"PYTHONUTF8": "1"},
        )
    try:
        app(prog_name="crossrank")
    except (CrossrankError, OSError) as error:
        sys.exit(f"crossrank: {error}")
