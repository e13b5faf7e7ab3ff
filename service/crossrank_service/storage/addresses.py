"""Telling a local path from an `s3://` address, and refusing any other."""

import re
from pathlib import Path

from ..errors import ConfigError

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+):/+(.*)", re.IGNORECASE | re.DOTALL)
"""With any number of slashes, as a `Path` makes one of two."""


def in_a_bucket(place: str | Path) -> str | None:
    """`BUCKET/KEY` for an `s3://` address, and None for a local path."""
    if not (found := _SCHEME.fullmatch(str(place).strip())):
        return None
    if found[1].lower() != "s3":
        raise ConfigError(f"{found[1]}:// is not supported; give a local path or s3://BUCKET/KEY")
    if not found[2]:
        raise ConfigError("s3:// names no bucket; give s3://BUCKET/KEY")
    return found[2].rstrip("/")


def is_within(place: str | Path, folder: str | Path) -> bool:
    """Whether it is that file or folder, or inside it."""
    inner, outer = (
        Path("s3:", remote) if (remote := in_a_bucket(each)) else Path(each).resolve()
        for each in (place, folder)
    )
    return inner.is_relative_to(outer)


def spelled(place: str | Path) -> str:
    """As its user wrote it."""
    return f"s3://{remote}" if (remote := in_a_bucket(place)) else str(place)
