"""Scoring whole tables."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..catalog.encoded import EncodedTables
from ..cores import in_parallel
from ..errors import ConfigError, DataError
from ..feedback.counter import Counter
from ..feedback.replay import Replayed
from ..inputs.columns import ColumnReader
from ..inputs.log_table import LogTable
from ..model.config import ConfigSource
from ..model.predictor import Outputs, named
from ..model.version import ModelVersion
from ..native.kernel import Doubles
from ..storage.addresses import spelled
from ..tables.arrays import conformed
from ..tables.reader import RowBatch, Source
from ..tables.writer import write_table

_BATCH_ROWS = 16_384


class ScoredTable:
    """A table, read as a model's log was, unless `config` says otherwise."""

    def __init__(
        self,
        version: ModelVersion,
        tables: EncodedTables,
        data: Source,
        config: ConfigSource = None,
        as_logged: bool = False,
        counter: Counter | None = None,
    ) -> None:
        """`counter` gives the counts of rows that do not have them as columns."""
        manifest, self._predictor = version.manifest, version.predictor
        trained = manifest.config.data
        self.reading = trained.unless(config)
        self.table = LogTable(data, self.reading, trained, manifest.columns)
        self.signature = signature = self.reading.reformatted(manifest.signature, trained)
        has_counts = signature.counted.keys() <= set(self.table.columns)
        counts = None if has_counts else counter
        self._reader = ColumnReader(signature, tables.side_tables, as_logged, counts)
        optional = {name for each in tables.side_tables if each for name in each.supplies}
        optional -= {signature.item, signature.user}
        if (clock := signature.clock) and clock.name not in self.table.columns:
            optional.add(clock.name)
            taken = "as of now" if clock.timezone and not as_logged else "with their time missing"
            logging.getLogger("crossrank").warning(
                "without the column %r, rows are scored %s", clock.name, taken
            )
        names = signature.places(as_logged)
        self._read = [name for name in names if name not in optional or name in self.table.columns]
        for name in self._read:
            if name not in self.table.columns and (flag := manifest.side_columns.get(name)):
                raise DataError(
                    f"the rows have no column {name!r}; training had it from --{flag}, "
                    "so give that too"
                )
        self._read += list(signature.counted) * has_counts
        self.table.require(self._read)

    def batches(
        self, also: Sequence[str] = (), counts: Replayed | None = None
    ) -> Iterator[tuple[RowBatch, Outputs]]:
        names, attach = [*also, *self._read], counts.cursor() if counts else None
        batches = self.table.batches(names, min(_BATCH_ROWS, self.table.batch_rows(len(names))))
        return in_parallel(
            lambda rows: (rows, self._predictor.predict(self._reader.read(rows))),
            map(attach, batches) if attach else batches,
        )


def score(
    version: ModelVersion, tables: EncodedTables, counter: Counter, data: Source, label: str | None
) -> Doubles:
    """Each row's probability, as it would be served."""
    label, labels = label or version.predictor.label, version.predictor.labels
    if label not in labels:
        raise ConfigError(f"the model's labels are {', '.join(labels)}, and not {label!r}")
    scored = ScoredTable(version, tables, data, counter=counter)
    return np.concatenate([outputs[label] for _, outputs in scored.batches()])


def score_file(
    version: ModelVersion, tables: EncodedTables, data: Source, out: Path, config: ConfigSource
) -> None:
    """Write the rows of `data`, in order, with their probabilities."""
    counter = Counter.of_version(version.manifest.signature, version.folder)
    scored = ScoredTable(version, tables, data, config, counter=counter)
    table = scored.table
    if table.reads(out):
        raise DataError(f"{spelled(out)} is the input; give --out another name")
    for name in named(dict.fromkeys(version.predictor.labels)):
        if name in table.columns:
            raise DataError(f"the input already has a column named {name!r}; rename it")
    schema = pa.schema(table.types())
    batches = (
        conformed(rows.columns, schema)
        | {name: pa.array(each) for name, each in named(outputs).items()}
        for rows, outputs in scored.batches(table.columns)
    )
    write_table(out, batches)
