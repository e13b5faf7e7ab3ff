"""Checks that rows read from a file have the keys that they would have as a request."""

import msgspec
import numpy as np

from crossrank_service.errors import BundleError
from crossrank_service.features.batch import FeatureBatch
from crossrank_service.features.feature import Feature
from crossrank_service.features.values import LARGEST, canonical
from crossrank_service.inputs.columns import cell_values
from crossrank_service.inputs.requests import RequestReader
from crossrank_service.inputs.side_table import SideTables
from crossrank_service.inputs.signature import Signature
from crossrank_service.tables.reader import RowBatch

_CELLS_A_BATCH = 2000


class ParityCheck:
    def __init__(self, signature: Signature, side_tables: SideTables) -> None:
        self._features = [each.model_copy(update={"serve_as": None}) for each in signature.features]
        signature = signature._replace(features=self._features)
        self._fields = list(signature.inputs().values())
        self._clock = [signature.clock.name] if signature.clock else []
        self._reader = RequestReader(signature, side_tables)
        self._random = np.random.default_rng(0)

    def check(self, rows: RowBatch, batch: FeatureBatch) -> None:
        """`batch` is `rows`, read as logged. A few of them are sent as JSON."""
        chosen = np.sort(
            self._random.choice(
                len(rows),
                min(len(rows), _CELLS_A_BATCH // max(len(self._fields), 40) + 1),
                replace=False,
            )
        )
        rows = rows.take(chosen)
        columns: dict[str, list[object]] = {name: [None] * len(rows) for name in self._clock}
        columns |= {
            each.name: _as_sent(rows, each) for each in self._fields if each.name in rows.columns
        }
        candidates = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        resolution = self._reader.from_json(
            msgspec.json.encode({"candidates": candidates})
        ).resolution
        if resolution.kept is not None:
            rows, chosen = rows.take(np.array(resolution.kept, int)), chosen[resolution.kept]
        filed, sent = batch.take(chosen), resolution.batch
        for feature, ours, theirs in zip(
            self._features, filed.by_row().T, sent.by_row().T, strict=True
        ):
            differs = ours != theirs
            if feature.is_bag:
                differs = [
                    not np.array_equal(filed.tokens_of(a), sent.tokens_of(b))
                    for a, b in zip(ours, theirs, strict=True)
                ]
            if any(differs) and not feature.counted:
                raise BundleError(
                    f"{rows.place(int(np.argmax(differs)))}, column {feature.name!r}: this value "
                    "would mean something else in a request; nothing was written. This is a fault "
                    "of crossrank's: please report it"
                )


def _as_sent(rows: RowBatch, feature: Feature) -> list[object]:
    """Each cell as it is, except NaN and infinity, which only a file may hold."""
    values = cell_values(rows.columns[feature.name], feature)
    if not (feature.is_numeric or feature.length):
        return values
    pairs = ((value, canonical(feature, value)) for value in values)
    return [read if read in (None, LARGEST, -LARGEST) else value for value, read in pairs]
