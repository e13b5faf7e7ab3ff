"""JSON Lines, as columns of JSON."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from . import files
from .arrays import JSON
from .cells import json_value
from .layout import Layout

_Record = dict[str, msgspec.Raw]
_decode = msgspec.json.Decoder(_Record).decode
_encode_lines = msgspec.json.Encoder().encode_lines
_DEEP = 500


class JsonLinesFile:
    """Opening one reads it through, since any line may bring a new key."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path, self._layout = path, layout
        records = chain.from_iterable(block.values() for block in self._blocks())
        self.names = list(dict.fromkeys(chain.from_iterable(records)))
        self.types = [JSON] * len(self.names)

    def read(self, positions: Sequence[int], rows: int) -> Iterator[tuple[pa.Table, np.ndarray]]:
        names = [self.names[position] for position in positions]
        for block in self._blocks():
            columns = {name: _column([each.get(name) for each in block.values()]) for name in names}
            yield pa.table(columns), np.array(list(block))

    def _blocks(self) -> Iterator[dict[int, _Record]]:
        """Records by their line number."""
        number = 0
        with files.open_text(self._path, self._layout) as text:
            while lines := text.readlines(files.BLOCK_CHARACTERS // 4):
                block = {}
                for line in lines:
                    number += 1
                    try:
                        if not line.isspace():
                            block[number] = _decode(line)
                        if len(line) > _DEEP and line.count("[") + line.count("{") > _DEEP:
                            json_value(msgspec.json.decode(line))  # as its cells will be walked
                    except (msgspec.DecodeError, RecursionError) as error:
                        raise DataError(
                            f"{self._path}, row {number}: {error}. Each line must be one JSON "
                            "object, with null (not NaN) for a missing value"
                        ) from error
                yield block


def _column(values: list[msgspec.Raw | None]) -> pa.Array:
    # One buffer for the whole column spares a Python string for each value.
    lines = pa.array([_encode_lines(values)], pa.string())
    raw = pc.split_pattern(lines, "\n").flatten()[:-1]
    return pa.ExtensionArray.from_storage(JSON, pc.if_else(pc.equal(raw, "null"), None, raw))
