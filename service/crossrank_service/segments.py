"""Files of lines that are only ever appended to, and are rotated by age and size."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

ROTATION_SECONDS, _ROTATION_BYTES = 3600, 256 << 20
_STAMP = re.compile(r"(\d{8}T\d{6})\.jsonl$")
_FORM = "%Y%m%dT%H%M%S"
_BLOCK_BYTES = 1 << 20


def segment_name(began: float) -> str:
    """The end of the name of a file that was begun at this time."""
    return f"{datetime.fromtimestamp(began, UTC).strftime(_FORM)}.jsonl"


def began(name: str) -> int | None:
    """None for a name that is not a segment's."""
    with suppress(ValueError):
        if stamp := _STAMP.search(name):
            return int(datetime.fromisoformat(stamp[1] + "Z").timestamp())
    return None


def is_due(start: float, size_bytes: int, now: float, retention: float) -> bool:
    """A short `retention` rotates sooner, or a file that keeps growing would never expire."""
    return now - start >= min(ROTATION_SECONDS, retention / 4) or size_bytes >= _ROTATION_BYTES


def delete_older(folder: Path, than: float) -> None:
    """Segments that were last written before then, and no other file."""
    for path in folder.glob("*.jsonl"):
        with suppress(FileNotFoundError):  # another worker was first
            if began(path.name) is not None and path.stat().st_mtime < than:
                path.unlink()


def open_private(path: Path, flags: int) -> int:
    """A descriptor of a file that, if it is new, only its owner can read."""
    return os.open(path, flags | os.O_CREAT, 0o600)


def whole_lines(path: Path, offset: int = 0) -> Iterator[tuple[list[bytes], int]]:
    """Blocks of lines, each with where it ends. A last line that is unfinished is left out."""
    with suppress(FileNotFoundError), path.open("rb") as file:  # it may just have expired
        file.seek(offset)
        while lines := file.readlines(_BLOCK_BYTES):
            is_cut = not lines[-1].endswith(b"\n")
            del lines[len(lines) - is_cut :]
            offset += sum(map(len, lines))
            if lines:
                yield lines, offset
            if is_cut:
                return
