"""A log's rows, split and encoded."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from crossrank_service.catalog.builder import SideSources
from crossrank_service.features.batch import FeatureBatch
from crossrank_service.features.vocabulary import Vocabulary
from crossrank_service.feedback.replay import Replayed, replayed
from crossrank_service.inputs.columns import ColumnReader
from crossrank_service.inputs.labels import OutcomeReader
from crossrank_service.inputs.log_table import LogTable
from crossrank_service.inputs.side_table import NO_SIDE_TABLES, SideTables
from crossrank_service.inputs.signature import Signature
from crossrank_service.model.config import Config, DataConfig
from crossrank_service.native.kernel import Floats, Ints
from crossrank_service.quality import Outcomes
from crossrank_service.tables.reader import RowBatch, Source

from ..progress import tracked
from .parity import ParityCheck
from .sources import open_log
from .split import Split, all_for
from .spool import BLOCK_ROWS, Examples


class LogBatch(NamedTuple):
    rows: RowBatch
    features: FeatureBatch
    labels: Floats
    train: Outcomes
    valid: Outcomes
    """What each row counts for in each, which may be nothing."""


@dataclass(frozen=True, eq=False)
class Log:
    table: LogTable
    data: DataConfig
    signature: Signature
    """With the formats that these files are read by."""
    new_split: Callable[[], Split]
    side_tables: SideTables = NO_SIDE_TABLES
    weight_unit: float = 1.0
    """The `weight` that counts as one row."""
    counts: Replayed | None = None
    """The rows' counts, where the model has any and the files do not."""

    @classmethod
    def for_validation(
        cls,
        source: Source,
        config: Config,
        signature: Signature,
        sources: SideSources,
        side_tables: SideTables,
        weight_unit: float = 1.0,
    ) -> Self:
        """Its files may lack the time, and have one row for each impression."""
        data = config.data
        table = open_log(source, config, sources, [data.time, data.impressions, data.weight]).table
        counting = {
            role: None
            for role in ("impressions", "weight")
            if getattr(data, role) not in table.columns
        }
        return cls(
            table,
            data.model_copy(update=counting),
            signature,
            all_for(validation=True),
            side_tables,
            weight_unit,
        )

    def outcome_reader(self) -> OutcomeReader:
        data = self.data
        return OutcomeReader(data.labels, data.impressions, data.weight, data.decimal)

    def replayed(
        self, signature: Signature, side_tables: SideTables, version: Path
    ) -> Replayed | None:
        """The rows' counts for a trained version."""
        data = self.data
        if not (shared := [name for name in data.labels if name in signature.labels]):
            shared = [data.labels[0]]  # with no name in common, the main label was renamed
            signature = signature._replace(labels=[*shared, *signature.labels[1:]])
        reader = OutcomeReader(shared, data.impressions, data.weight, data.decimal)
        return replayed(
            self.table, signature, side_tables, reader, data.negative_keep_rate, version
        )

    def read(self, title: str, also: Iterable[str] = ()) -> Iterator[LogBatch]:
        """`also` are other columns that the rows should have, if the log has them."""
        data, split, own = self.data, self.new_split(), set(self.table.columns)
        reader = ColumnReader(self.signature, self.side_tables, as_logged=True)
        outcome_reader, attach = (
            self.outcome_reader(),
            self.counts.cursor() if self.counts else None,
        )
        names = [
            *outcome_reader.columns,
            *self.table.group_columns,
            *split.columns,
            *reader.places,
            *also,
        ]
        size = self.table.batch_rows(
            sum(each.length or each.last or 1 for each in self.signature.fields)
        )
        for rows in tracked(
            self.table.batches([each for each in names if each in own], size), title
        ):
            rows = attach(rows) if attach else rows
            features, (labels, weights) = reader.read(rows), outcome_reader.read(rows)
            outcomes = Outcomes(labels, weights / self.weight_unit if data.weight else weights)
            yield LogBatch(rows, features, labels, *split.divide(rows, features, outcomes))

    def examples(
        self, vocabulary: Vocabulary
    ) -> Iterator[tuple[Iterator[Examples], Iterator[Examples]]]:
        """For each batch, its training rows and its validation rows, in blocks."""
        parity = ParityCheck(self.signature, self.side_tables)
        for rows, features, _, train, valid in self.read("Encoding"):
            parity.check(rows, features)
            groups = self.table.groups(rows)
            yield (
                _blocks(vocabulary, features, train, groups),
                _blocks(vocabulary, features, valid, groups),
            )


def _blocks(
    vocabulary: Vocabulary, features: FeatureBatch, outcomes: Outcomes, groups: Ints
) -> Iterator[Examples]:
    places = np.flatnonzero(outcomes.weights)
    for start in range(0, len(places), BLOCK_ROWS):
        some = places[start : start + BLOCK_ROWS]
        yield Examples(vocabulary.codes(features.take(some)), *outcomes.take(some), groups[some])
