"""Encoded rows on disk, read back in order or shuffled, in bounded memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from io import BytesIO
from tempfile import TemporaryFile, gettempdir
from typing import Self

import numpy as np

from crossrank_service.errors import DataError
from crossrank_service.features.vocabulary import Codes
from crossrank_service.native.kernel import Doubles, Floats, Ints
from crossrank_service.quality import Outcomes

BLOCK_ROWS = 8192
_WINDOW_BYTES = 128 << 20


@dataclass(frozen=True)
class Examples:
    """Labelled rows, as codes."""

    codes: Codes
    labels: Floats
    """[rows, labels]"""
    weights: Doubles
    """[rows]; or for training, [rows, labels], as `objective.py` gives them."""
    groups: Ints

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.labels, self.weights)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: slice | Ints) -> Examples:
        return Examples(
            self.codes.take(which), self.labels[which], self.weights[which], self.groups[which]
        )

    def chunks(self, size: int) -> Iterator[Examples]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))


def joined(parts: Sequence[Examples]) -> Examples:
    starts = np.cumsum([0, *(len(part.codes.rows) for part in parts)]).astype(np.int32)
    index = [
        part.codes.index + start * (part.codes.amount >= 1) if start else part.codes.index
        for part, start in zip(parts, starts, strict=False)
    ]
    others = (
        (part.codes.amount, part.codes.rows, part.labels, part.weights, part.groups)
        for part in parts
    )
    amount, rows, labels, weights, groups = map(np.concatenate, zip(*others, strict=True))
    return Examples(Codes(np.concatenate(index), amount, rows), labels, weights, groups)


class Spool:
    """Its file has no name, so not even a kill leaves it behind."""

    def __init__(self) -> None:
        self._file = TemporaryFile(buffering=0)  # noqa: SIM115
        self._ends = [0]
        self._rows = 0
        self.clicks = self.weights = np.zeros(1)
        """For each label, the sum of its weights where it is 1, and in all."""
        self._all: Examples | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._rows

    @property
    def _blocks(self) -> int:
        return len(self._ends) - 1

    @property
    def click_rates(self) -> Doubles:
        return (self.clicks + 0.5) / (self.weights + 1)

    @property
    def size_bytes(self) -> int:
        return self._ends[-1]

    def extend(self, blocks: Iterable[Examples]) -> None:
        for block in blocks:
            self.append(block)

    def append(self, rows: Examples) -> None:
        """Add a block of up to about `BLOCK_ROWS` rows."""
        block = BytesIO()
        for array in (*rows.codes, rows.labels, rows.weights, rows.groups):
            np.save(block, array)
        try:
            unwritten = block.getbuffer()
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise DataError(
                f"cannot keep the encoded rows in {gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from None
        self._ends.append(self._file.tell())
        self._rows += len(rows)
        weights = rows.weights.reshape(len(rows), -1)
        self.clicks, self.weights = (
            self.clicks + (rows.labels * weights).sum(0),
            self.weights + weights.sum(0),
        )

    def check(self, purpose: str) -> None:
        if not 0 < self.clicks[0] < self.weights[0] * (1 - 1e-9):
            raise DataError(
                f"the {self._rows:,} {purpose} rows hold {self.clicks[0]:,.0f} clicks, "
                "and need both "
                "clicks and non-clicks; give more rows, or validation rows with --valid"
            )

    def in_memory(self) -> Examples:
        """Every row, read once and then kept."""
        if self._all is None:
            self._all = joined(list(self))
        return self._all

    def with_rows(self, rows: Examples) -> Spool:
        """Other rows, in memory, for `shuffled` to give in place of its own."""
        other = copy(self)
        other._all, other._rows = rows, len(rows)
        other.weights = rows.weights.sum(axis=0)
        return other

    def _block(self, number: int) -> Examples:
        start, end = self._ends[number : number + 2]
        block = BytesIO(os.pread(self._file.fileno(), end - start, start))
        index, amount, rows, labels, weights, groups = (np.load(block) for _ in range(6))
        return Examples(Codes(index, amount, rows), labels, weights, groups)

    def __iter__(self) -> Iterator[Examples]:
        return map(self._block, range(self._blocks))

    def sample(self, rows: int) -> Examples:
        """About `rows` rows, or all, as whole blocks from all over the spool."""
        step = max(round(self._rows / rows), 1)
        return joined([self._block(number) for number in range(0, self._blocks, step)])

    def shuffled(self, batch_rows: int, random: np.random.Generator) -> Iterator[Examples]:
        """Every row once. Blocks from all over the log are mixed, a window at a time."""
        windows = 1 if self._all else min(-(-self._ends[-1] // _WINDOW_BYTES), self._blocks)
        for blocks in np.array_split(random.permutation(self._blocks), windows):
            window = self.in_memory() if windows == 1 else joined(list(map(self._block, blocks)))
            order = random.permutation(len(window))
            for some in np.array_split(order, max(round(len(window) / batch_rows), 1)):
                yield window.take(some)
