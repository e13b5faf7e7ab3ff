"""A log's rows, split and encoded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from crossrank_service.bundle.config import Config, DataConfig
from crossrank_service.encoder.columns import ColumnEncoder, LabelReader, group_keys
from crossrank_service.encoder.feature import Feature
from crossrank_service.encoder.jit import Floats
from crossrank_service.encoder.keys import Keys
from crossrank_service.encoder.vocabulary import Vocabulary
from crossrank_service.tables.reader import Batch, Source, Table

from ..progress import tracked
from .schema import open_log
from .split import Mask, Split
from .spool import BLOCK_ROWS, Rows, Spool


@dataclass(frozen=True, eq=False)
class Log:
    table: Table
    data: DataConfig
    new_split: Callable[[], Split]

    @classmethod
    def for_validation(cls, source: Source, config: Config) -> Self:
        data = config.data.model_copy(update={"time": None})
        return cls(open_log(source, config.model_copy(update={"data": data})), data, all_for(True))

    def read(
        self, features: Sequence[Feature], title: str, also: Sequence[Feature] = ()
    ) -> Iterator[tuple[Batch, Keys, Floats, Mask]]:
        """Each batch with its keys, its labels, and which of its rows are for validation."""
        data, split = self.data, self.new_split()
        encoder, labels = ColumnEncoder(features, data.formats), LabelReader(data.label)
        names = [data.label, data.group, data.time, *(each.name for each in (*features, *also))]
        for batch in tracked(
            self.table.batches([each for each in names if each in self.table.columns]), title
        ):
            keys, clicks = encoder.encode(batch), labels.read(batch)
            yield batch, keys, clicks, split(batch, keys, clicks)

    def spool(self, vocabulary: Vocabulary, train: Spool, valid: Spool) -> None:
        group = self.data.group
        for batch, keys, labels, is_valid in self.read(vocabulary.features, "Encoding"):
            groups = group_keys(batch, group) if group else np.zeros(len(batch), np.int64)
            for spool, chosen in ((train, ~is_valid), (valid, is_valid)):
                rows = np.flatnonzero(chosen)
                for start in range(0, len(rows), BLOCK_ROWS):
                    some = rows[start : start + BLOCK_ROWS]
                    spool.append(
                        Rows(vocabulary.look_up(keys.cells[some]), labels[some], groups[some])
                    )


def all_for(validation: bool) -> Callable[[], Split]:
    return lambda: lambda batch, *_: np.full(len(batch), validation)
