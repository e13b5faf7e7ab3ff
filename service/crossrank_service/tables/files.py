"""Finding the files that a path stands for, and opening them."""

import glob
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import unquote

import pyarrow as pa

from ..errors import DataError
from .layout import Layout

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd": "zstd", rb"BZh[1-9]": "bz2"}
BLOCK_CHARACTERS = 8 << 20
"""Text is parsed this much at a time, which bounds memory whatever the file's size."""


def find(source: str | Path) -> list[Path]:
    """The data files of a file, folder or glob, by name, with `day_2` before `day_10`."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        matches = list(path.iterdir())
    elif path.exists():
        raise DataError(f"{path} is not a regular file; save the data to a file first")
    elif not (matches := [Path(each) for each in glob.glob(str(path), recursive=True)]):  # noqa: PTH207
        raise DataError(f"{path}: no such file or folder")
    visible = (each for each in matches if not re.fullmatch(r"\..*|_[^=]*", each.name))
    return sorted({file for each in visible for file in find(each)}, key=_natural_order)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)) + str(path)


def partitions(path: Path) -> dict[str, str | None]:
    """The columns that Hive and Spark keep in the `name=value` folders right above a file."""
    folders = list(takewhile(lambda name: "=" in name[1:], reversed(path.parent.parts)))
    pairs = (unquote(os.fsencode(name)).split("=", 1) for name in reversed(folders))
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def magic(path: Path) -> bytes:
    """The first bytes of a file, which tell its format more surely than its name does."""
    with path.open("rb") as file:
        return file.read(4)


def open_binary(path: Path) -> pa.NativeFile:
    """By the name's own bytes, which Arrow would otherwise take to be UTF-8."""
    return pa.OSFile(os.fsencode(path))


def _unpacked(path: Path) -> Any:
    start = magic(path)
    if start != b"PK\x03\x04":
        compression = next(
            (name for mark, name in _COMPRESSIONS.items() if re.match(mark, start)), None
        )
        return pa.input_stream(open_binary(path), compression)
    with zipfile.ZipFile(path) as archive:  # a member that is open keeps the file open
        names = [
            name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX/)|/$", name)
        ]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise DataError(f"{path} is a workbook; save it as CSV")
        if len(names) != 1 or names[0].endswith(".parquet"):
            raise DataError(f"{path} is a zip archive, and not of one text file; unpack it")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise zipfile.BadZipFile(error) from None


@contextmanager
def open_text(path: Path, layout: Layout) -> Iterator[TextIO]:
    """The text of a file, compressed or not, after any byte-order mark, with its own line ends."""
    encoding = layout.encoding or "utf-8"
    codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    try:
        with io.TextIOWrapper(_unpacked(path), codec, newline="") as text:
            yield text
    except UnicodeError as error:
        line = 1
        with suppress(UnicodeError), io.TextIOWrapper(_unpacked(path), codec, "replace") as text:
            line = next((number for number, each in enumerate(text, 1) if "\ufffd" in each), line)
        raise DataError(
            f"{path} is not {encoding} text, at line {line}. Save it as CSV in UTF-8, or name its "
            'encoding under [data], such as encoding = "cp1252" or encoding = "utf-16"'
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"cannot unpack {path}: {error}") from error


def blocks(text: TextIO) -> Iterator[str]:
    """The rest of `text`, in blocks of whole lines."""
    while block := text.read(BLOCK_CHARACTERS):
        yield block + text.readline()
