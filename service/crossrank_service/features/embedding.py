"""Codes to vectors. Training and serving both read the embedding tables through this."""

import math
from collections.abc import Sequence

import numpy as np

from ..native.kernel import Floats, Indices, Ints, kernel
from ..native.memory import LANES, address, blend_lanes, prefetch
from .feature import Feature
from .vocabulary import FIRST_ROW, NO_ROW, Codes

_BLOCK_ROWS = 8


@kernel
def blend(
    out: Floats, to: int, dim: int, a: Floats, i: int, wa: float, b: Floats, j: int, wb: float
) -> None:
    """out[to:] = a[i:] * wa + b[j:] * wb, for `dim` floats that all three flat arrays have.

    It is written in lanes because the compiler does not vectorise loops this short.
    """
    whole = dim & -LANES
    for k in range(0, whole, LANES):
        blend_lanes(
            address(out) + 4 * (to + k), address(a) + 4 * (i + k), wa, address(b) + 4 * (j + k), wb
        )
    for k in range(whole, dim):
        out[to + k] = a[i + k] * np.float32(wa) + b[j + k] * np.float32(wb)


@kernel
def part_of(at: int, share: float, part: int, rows: Indices, is_vector: bool) -> tuple[int, float]:
    """One of the table rows that a code names, and its weight."""
    if share < 1:
        return at + part, share if part else 1 - share
    if is_vector:
        return FIRST_ROW + part, np.int32(rows[at + part]).view(np.float32) / math.sqrt(share)  # type: ignore[return-value]
    return rows[at + part], 1 / math.sqrt(share)


@kernel
def _embed_vectors(
    index: Indices, amount: Floats, rows: Indices, table: Floats, dim: int, out: Floats, width: int
) -> None:
    """As `_embed_column`, for a vector feature."""
    for row in range(len(index)):
        for part in range(max(int(amount[row]), 1) if index[row] != NO_ROW else 0):
            at, weight = part_of(index[row], amount[row], part, rows, True)
            if part:
                blend(out, row * width, dim, out, row * width, 1.0, table, at * dim, weight)
            else:
                blend(out, row * width, dim, table, at * dim, weight, table, at * dim, 0.0)


@kernel
def _embed_column(
    index: Indices, amount: Floats, rows: Indices, table: Floats, dim: int, out: Floats, width: int
) -> None:
    """One feature's codes, [rows], to `dim` floats at every `width` of `out`.

    `table` is that feature's, flat. The codes come from its vocabulary, so their rows are in it.
    """
    for row in range(len(index)):
        at, share, to = index[row], amount[row], row * width
        if share >= 1:
            weight, first = 1 / math.sqrt(share), rows[at] * dim
            blend(out, to, dim, table, first, weight, table, first, 0.0)
            for token in range(at + 1, at + int(share)):
                blend(out, to, dim, out, to, 1.0, table, rows[token] * dim, weight)
        elif at != NO_ROW:
            second = (at + (share > 0)) * dim
            blend(out, to, dim, table, at * dim, np.float32(1) - share, table, second, share)


@kernel
def _embed_block(
    index: Indices, amount: Floats, rows: Indices, plan: Ints, table: Floats, out: Floats
) -> None:
    """As `_embed`, for one row or more."""
    to, width = 0, len(out) // len(index)
    for feature in range(len(plan)):
        own, dim = table[plan[feature, 0] :], plan[feature, 1]
        if plan[feature, 2]:
            _embed_vectors(index[:, feature], amount[:, feature], rows, own, dim, out[to:], width)
        elif dim == 16:  # the usual width, as a constant: its loops unroll, which halves the time
            _embed_column(index[:, feature], amount[:, feature], rows, own, 16, out[to:], width)
        else:
            _embed_column(index[:, feature], amount[:, feature], rows, own, dim, out[to:], width)
        to += dim


@kernel
def _embed(
    index: Indices, amount: Floats, rows: Indices, plan: Ints, table: Floats, out: Floats
) -> None:
    """The codes have a column for each row of `plan`. `out` is [rows, their widths], flat.

    Half of the time would go on waiting for table rows, so each block's are asked for a block
    ahead. A bag's `index` is no table row, but to prefetch a wrong address is harmless.
    """
    width = len(out) // max(len(index), 1)
    for start in range(0, len(index), _BLOCK_ROWS):
        end = min(start + _BLOCK_ROWS, len(index))
        for row in range(end, min(end + _BLOCK_ROWS, len(index))):
            for feature in range(len(plan)):
                at = plan[feature, 0] + index[row, feature] * plan[feature, 1]
                prefetch(address(table) + 4 * at)
        own = out[start * width : end * width]
        _embed_block(index[start:end], amount[start:end], rows, plan, table, own)


class Embeddings:
    """Every feature's table, end to end in one flat array."""

    def __init__(self, features: Sequence[Feature], table: Floats | None = None) -> None:
        dims = np.array([feature.dim for feature in features], np.int64)
        sizes = dims * [feature.rows for feature in features]
        self.features, size = features, int(sizes.sum())
        self.table = np.zeros(size, np.float32) if table is None else table.view(np.ndarray)
        is_vector = [feature.type == "vector" for feature in features]
        self.plan = np.stack([np.cumsum(sizes) - sizes, dims, is_vector], axis=1)
        """For each feature, where its table starts, its width, and whether it is a vector."""
        self.width = int(dims.sum())

    def of(self, column: int) -> Floats:
        """One feature's table, as a view."""
        start, dim, _ = self.plan[column]
        return self.table[start : start + self.features[column].rows * dim].reshape(-1, dim)

    def fill(self, out: Floats, codes: Codes, columns: slice = slice(None)) -> Floats:
        """Write the vectors of `codes` into `out`, which keeps what it has for absent values."""
        _embed(*codes, self.plan[columns], self.table, out.reshape(-1))
        return out

    def vectors(self, codes: Codes) -> Floats:
        return self.fill(np.empty((len(codes.index), self.width), np.float32), codes)
