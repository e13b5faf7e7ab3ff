"""Short hashes of the rows that a version was trained on, so that it is not judged on them."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crossrank_service.features.batch import FeatureBatch
from crossrank_service.inputs.signature import Signature
from crossrank_service.native.kernel import Mask

from .split import among, row_hashes

_FILE, _MOST = "trained-on.npy", 1 << 20
Prints = NDArray[np.uint32]


def prints_of(batch: FeatureBatch, signature: Signature) -> Prints:
    """Without the counts, which depend on the log that a row is in."""
    seeds, counted = np.zeros(len(batch), np.int64), list(signature.counted.values())
    return row_hashes(batch, seeds, counted).astype(np.uint32)


class Fingerprints:
    """Of a large log, only the smallest are kept, which are an even sample of it."""

    def __init__(self, kept: Prints | None = None) -> None:
        self._kept = np.zeros(0, np.uint32) if kept is None else kept

    @classmethod
    def load(cls, folder: Path) -> Self:
        """A version of format 1 has none."""
        return cls(np.load(folder / _FILE) if (folder / _FILE).exists() else None)

    def save(self, folder: Path) -> None:
        np.save(folder / _FILE, self._kept)

    def add(self, prints: Prints) -> None:
        merged = np.sort(
            np.concatenate([self._kept, prints[self._is_covered(prints)]]), kind="stable"
        )
        self._kept = merged[np.r_[True, merged[1:] != merged[:-1]][: len(merged)]][:_MOST]

    def _is_covered(self, prints: Prints) -> Mask:
        return prints <= (self._kept[-1] if len(self._kept) == _MOST else np.iinfo(np.uint32).max)

    def are_new(self, prints: Prints) -> Mask:
        """Which rows it surely was not trained on."""
        return (
            self._is_covered(prints) & ~among(prints, self._kept)
            if len(self._kept)
            else np.ones(len(prints), np.bool_)
        )
