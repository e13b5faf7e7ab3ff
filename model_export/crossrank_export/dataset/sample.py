"""A bounded sample that is spread evenly over a stream of rows."""

import numpy as np
import pyarrow as pa

from crossrank_service.inputs.labels import LabelReader
from crossrank_service.native.kernel import Floats
from crossrank_service.tables.arrays import JSON, as_json
from crossrank_service.tables.reader import Table

from ..progress import tracked

SAMPLE_ROWS = 120_000


class Sampler:
    """Gives each row a random ticket, and lowers the bar for keeping it as rows pile up."""

    def __init__(self, limit: int = SAMPLE_ROWS) -> None:
        self._limit, self._bar = limit, 1.0
        self._random = np.random.default_rng(0)
        self._kept: list[tuple[np.ndarray, dict[str, pa.Array]]] = []
        self.rows = 0

    def add(self, columns: dict[str, pa.Array], rows: int) -> None:
        self.rows += rows
        self._kept.append(self._thin(self._random.random(rows), columns))
        if self.rows * self._bar > 2 * self._limit:
            self._lower_the_bar()

    def parts(self) -> list[dict[str, pa.Array]]:
        """The rows kept, in order. They do not depend on how the stream was cut into batches."""
        self._lower_the_bar()
        return [columns for _, columns in self._kept]

    def _lower_the_bar(self) -> None:
        self._bar = self._limit / max(self.rows, self._limit)
        self._kept = [self._thin(*each) for each in self._kept]

    def _thin(
        self, tickets: np.ndarray, columns: dict[str, pa.Array]
    ) -> tuple[np.ndarray, dict[str, pa.Array]]:
        keep = np.flatnonzero(tickets < self._bar)
        return tickets[keep], {name: column.take(keep) for name, column in columns.items()}


class Sample:
    """Some rows from all over a log, for deciding what its columns are."""

    def __init__(self, table: Table, label: str, names: list[str]) -> None:
        sampler, reader = Sampler(), LabelReader(label)
        for batch in tracked(table.batches([label, *names]), "Reading"):
            sampler.add(batch.columns | {label: pa.array(reader.read(batch))}, len(batch))
        reader.check_both_classes()
        parts = sampler.parts()
        self.is_whole = sampler.rows <= SAMPLE_ROWS
        self.columns = {name: _joined([part[name] for part in parts]) for name in parts[0]}
        self.labels: Floats = self.columns.pop(label).to_numpy()


def _joined(pieces: list[pa.Array]) -> pa.Array:
    """Files may differ in a column's type; JSON is what they then have in common."""
    if len({piece.type for piece in pieces}) > 1:
        pieces = [pa.ExtensionArray.from_storage(JSON, as_json(piece)) for piece in pieces]
    return pa.concat_arrays(pieces)
