"""Progress, on stderr."""

import os
from collections.abc import Iterable, Iterator, Sized

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_console = Console(stderr=True, quiet=os.environ.get("RANK", "0") != "0", highlight=False)


def say(message: str) -> None:
    _console.print(message, markup=False, emoji=False, soft_wrap=True)


def tracked[Rows: Sized](
    batches: Iterable[Rows], title: str, total: int | None = None
) -> Iterator[Rows]:
    """Show a bar of the rows in `batches` as they pass, where stderr is a terminal."""
    if not _console.is_terminal:
        yield from batches
        return
    columns = TextColumn(title), BarColumn(), TextColumn("{task.completed:,.0f} rows")
    with Progress(*columns, TimeElapsedColumn(), console=_console, transient=True) as bar:
        task = bar.add_task(title, total=total)
        for batch in batches:
            yield batch
            bar.advance(task, len(batch))
