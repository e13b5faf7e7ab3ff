"""Checks that rows read from a file have the keys that they would have as a request."""

from collections.abc import Sequence

import msgspec
import numpy as np

from crossrank_service.errors import BundleError
from crossrank_service.features.batch import FeatureBatch
from crossrank_service.features.feature import Feature
from crossrank_service.features.values import LARGEST, number
from crossrank_service.inputs.columns import cell_values
from crossrank_service.inputs.requests import RequestReader
from crossrank_service.tables.reader import RowBatch

_ROWS_A_BATCH = 48


class ParityCheck:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = [each.model_copy(update={"serve_as": None}) for each in features]
        self._reader = RequestReader(self._features, [each.name for each in features], None)
        self._random = np.random.default_rng(0)

    def check(self, rows: RowBatch, batch: FeatureBatch) -> None:
        """`batch` is `rows`, read as logged. A few of them are sent as JSON."""
        chosen = np.sort(
            self._random.choice(len(rows), min(len(rows), _ROWS_A_BATCH), replace=False)
        )
        rows, filed = rows.take(chosen), batch.take(chosen)
        columns = {each.name: _as_sent(rows, each) for each in self._features}
        candidates = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        sent = self._reader.from_json(
            msgspec.json.encode({"candidates": candidates})
        ).resolution.batch
        for feature, ours, theirs in zip(
            self._features, filed.by_row().T, sent.by_row().T, strict=True
        ):
            differs = ours != theirs
            if feature.is_bag:
                differs = [
                    not np.array_equal(filed.tokens_of(a), sent.tokens_of(b))
                    for a, b in zip(ours, theirs, strict=True)
                ]
            if any(differs):
                raise BundleError(
                    f"{rows.place(int(np.argmax(differs)))}, column {feature.name!r}: this value "
                    "would mean something else in a request; nothing was written. This is a fault "
                    "of crossrank's: please report it"
                )


def _as_sent(rows: RowBatch, feature: Feature) -> list[object]:
    """Each cell as it is, except NaN and infinity, which only a file may hold."""
    values = cell_values(rows.columns[feature.name], feature)
    if feature.type != "number":
        return values
    pairs = ((value, number(feature, value) if value is not None else None) for value in values)
    return [read if read is None or abs(read) == LARGEST else value for value, read in pairs]
