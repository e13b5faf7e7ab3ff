"""A log's rows, split and encoded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from crossrank_service.features.batch import FeatureBatch
from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.inputs.columns import ColumnReader
from crossrank_service.inputs.labels import LabelReader, group_keys
from crossrank_service.model.config import Config, DataConfig
from crossrank_service.native.kernel import Floats, Mask
from crossrank_service.tables.reader import RowBatch, Source, Table

from ..progress import tracked
from .parity import ParityCheck
from .schema import open_log
from .split import Split, all_for
from .spool import BLOCK_ROWS, Examples, Spool


class LogBatch(NamedTuple):
    rows: RowBatch
    features: FeatureBatch
    labels: Floats
    is_valid: Mask
    """Which rows are for validation."""


@dataclass(frozen=True, eq=False)
class Log:
    table: Table
    data: DataConfig
    features: Sequence[Feature]
    """With the formats that these files are read by."""
    new_split: Callable[[], Split]

    @classmethod
    def for_validation(cls, source: Source, config: Config, features: Sequence[Feature]) -> Self:
        data = config.data.model_copy(update={"time": None})
        table = open_log(source, config.model_copy(update={"data": data}))
        return cls(table, data, features, all_for(validation=True))

    def read(self, title: str, also: Sequence[Feature] = ()) -> Iterator[LogBatch]:
        """`also` are other features whose columns the rows should have, if the log has them."""
        data, split = self.data, self.new_split()
        reader, labels = ColumnReader(self.features, as_logged=True), LabelReader(data.label)
        names = [
            data.label,
            data.group,
            *split.columns,
            *(each.name for each in (*self.features, *also)),
        ]
        for rows in tracked(
            self.table.batches([each for each in names if each in self.table.columns]), title
        ):
            features, clicks = reader.read(rows), labels.read(rows)
            yield LogBatch(rows, features, clicks, split.choose(rows, features, clicks))

    def spool(self, vocabulary: Vocabulary, train: Spool, valid: Spool) -> None:
        group, parity = self.data.group, ParityCheck(self.features)
        for rows, features, labels, is_valid in self.read("Encoding"):
            parity.check(rows, features)
            groups = group_keys(rows, group) if group else np.zeros(len(rows), np.int64)
            for spool, chosen in ((train, ~is_valid), (valid, is_valid)):
                places = np.flatnonzero(chosen)
                for start in range(0, len(places), BLOCK_ROWS):
                    some = places[start : start + BLOCK_ROWS]
                    spool.append(
                        Examples(vocabulary.codes(features.take(some)), labels[some], groups[some])
                    )
