"""Sorting more records than fit in memory."""

import os
import weakref
from collections.abc import Iterator
from tempfile import TemporaryFile, gettempdir

import numpy as np

from ..errors import DataError

_MEMORY_BYTES = 32 << 20


class Sorter:
    """An external merge sort by one field. Its file has no name, so a kill leaves none behind."""

    def __init__(self, dtype: np.dtype, by: str, memory_bytes: int = _MEMORY_BYTES) -> None:
        self.dtype, self._by, self._most = dtype, by, max(memory_bytes // dtype.itemsize, 1)
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._unsorted: list[np.ndarray] = []
        self._run_ends, self._added = [0], 0

    def __len__(self) -> int:
        return self._added

    def add(self, records: np.ndarray) -> None:
        self._unsorted.append(records)
        self._added += len(records)
        if self._added - self._run_ends[-1] >= self._most:
            self._end_run()

    def _sorted(self, parts: list[np.ndarray]) -> np.ndarray:
        records = np.concatenate(parts)
        return records.take(np.argsort(records[self._by], kind="stable"))

    def _end_run(self) -> None:
        if self._unsorted:
            try:
                self._file.write(self._sorted(self._unsorted).view(np.uint8).data)
                self._file.flush()
            except OSError as error:
                raise DataError(
                    f"cannot sort the rows in {gettempdir()}: {error.strerror}; "
                    "set TMPDIR to a folder with more room"
                ) from None
            self._unsorted = []
            self._run_ends.append(self._added)

    def chunks(self, most_rows: int) -> Iterator[np.ndarray]:
        """Every record, in order. Several of these may be read at once."""
        self._end_run()
        at, ends, size = self._run_ends[:-1], self._run_ends[1:], self.dtype.itemsize
        share = max(self._most // max(len(ends), 1), 1)
        heads = [np.empty(0, self.dtype) for _ in ends]
        while True:
            for run, head in enumerate(heads):
                if 2 * len(head) <= share and (more := min(share - len(head), ends[run] - at[run])):
                    read = os.pread(self._file.fileno(), more * size, at[run] * size)
                    heads[run] = np.concatenate([head, np.frombuffer(read, self.dtype)])
                    at[run] += more
            if not any(map(len, heads)):
                return
            # No record that is still on the disk is below the least of these.
            lasts = [heads[run][self._by][-1] for run in range(len(ends)) if at[run] < ends[run]]
            cuts = [
                np.searchsorted(h[self._by], min(lasts, default=np.inf), "right") for h in heads
            ]
            merged = self._sorted([head[:cut] for head, cut in zip(heads, cuts, strict=True)])
            heads = [head[cut:] for head, cut in zip(heads, cuts, strict=True)]
            for start in range(0, len(merged), most_rows):
                yield merged[start : start + most_rows]
