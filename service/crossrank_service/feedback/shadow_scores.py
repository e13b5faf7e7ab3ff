"""What a shadow version gave each candidate, to be set beside the row that was served."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ..inputs.request_types import REQUEST_ID
from ..segments import whole_lines


class ShadowScores:
    """They are held in memory, as some twenty bytes a candidate."""

    def __init__(self, files: Sequence[Path], names: Sequence[str], span: tuple[float, float]):
        """`names` are the log's columns of probabilities, and `span` the times that matter."""
        self._names, self._versions = names, dict[str, int]()
        fields = [(REQUEST_ID, str), ("served_index", int), ("served_version", str)]
        scores = {f"score_{at}": name for at, name in enumerate(names)}
        optional = [(each, float, np.nan) for each in scores]
        line = msgspec.defstruct("Line", [*fields, ("served_at", float), *optional], rename=scores)
        decode, keys, values = msgspec.json.Decoder(line).decode, array("q"), array("d")
        for text in (each for file in files for lines, _ in whole_lines(file) for each in lines):
            with suppress(msgspec.DecodeError):
                request, index, version, at, *own = msgspec.structs.astuple(decode(text))
                if span[0] <= at < span[1] + 60:  # it is scored a moment after the answer
                    keys.append(hash((request, index)))
                    values.extend((self._versions.setdefault(version, len(self._versions)), *own))
        order = np.argsort(keys)
        self._keys = np.asarray(keys)[order]
        self._values = np.asarray(values).reshape(len(keys), 1 + len(names))[order]

    def columns(self, rows: Sequence[dict[str, Any]]) -> dict[str, pa.Array]:
        """None, if there was no shadow. They are null where it did not score the row."""
        if not len(self._keys):
            return {}
        keys = np.array([hash((row[REQUEST_ID], row["served_index"])) for row in rows], np.int64)
        places = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        (version, *scores), lacks = self._values[places].T, self._keys[places] != keys
        versions = pa.array(list(self._versions)).take(pa.array(version.astype(int), mask=lacks))
        return {as_shadows("served_version"): versions} | {
            as_shadows(name): pa.array(each, mask=lacks | np.isnan(each))
            for name, each in zip(self._names, scores, strict=True)
        }


def as_shadows(column: str) -> str:
    return column.replace("served_", "served_shadow_", 1)
