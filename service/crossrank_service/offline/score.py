"""Scoring and evaluating whole tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..errors import ConfigError, DataError
from ..inputs.columns import ColumnReader
from ..inputs.labels import LabelReader, group_keys
from ..model.config import ConfigSource
from ..model.version import ModelVersion
from ..native.kernel import Doubles
from ..quality import measure
from ..tables.arrays import conformed
from ..tables.reader import RowBatch, Source, Table
from ..tables.writer import write_table

_BATCH_ROWS = 16_384


class _ScoredTable:
    """A table, read as a model's log was, unless `config` says otherwise."""

    def __init__(
        self,
        version: ModelVersion,
        data: Source,
        config: ConfigSource = None,
        as_logged: bool = False,
    ) -> None:
        manifest, self._predictor = version.manifest, version.predictor
        reading = manifest.config.data.unless(config)
        self.table = Table(data, reading, manifest.columns)
        self.needed = [
            each.name for each in manifest.features if as_logged or each.serve_as is None
        ]
        self.table.require(self.needed)
        features = reading.reformatted(manifest.features, manifest.config.data)
        self._reader = ColumnReader(features, as_logged)

    def batches(self, also: Sequence[str] = ()) -> Iterator[tuple[RowBatch, Doubles]]:
        for rows in self.table.batches([*also, *self.needed], _BATCH_ROWS):
            yield rows, self._predictor.predict(self._reader.read(rows))[self._predictor.label]


def score(version: ModelVersion, data: Source) -> Doubles:
    """Each row's probability, as it would be served."""
    return np.concatenate([scores for _, scores in _ScoredTable(version, data).batches()])


def score_file(version: ModelVersion, data: Source, out: Path, config: ConfigSource) -> None:
    """Write the rows of `data`, in order, with their `probability`."""
    scored = _ScoredTable(version, data, config)
    table = scored.table
    if out.exists() and any(map(out.samefile, table.files)):
        raise DataError(f"{out} is the input; give --out another name")
    if version.folder.parent.resolve() in out.resolve().parents:
        raise DataError(f"{out} is inside the model directory; give --out another place")
    if "probability" in table.columns:
        raise DataError("the input already has a column named 'probability'; rename it")
    schema = pa.schema(table.types())
    batches = (
        conformed(rows.columns, schema) | {"probability": pa.array(scores)}
        for rows, scores in scored.batches(table.columns)
    )
    write_table(out, batches)


def evaluate(
    version: ModelVersion, data: Source, negative_keep_rate: float, config: ConfigSource
) -> dict[str, float]:
    """Measure a model on labelled rows, with the values that they logged."""
    if not 0 < negative_keep_rate <= 1:
        raise ConfigError(
            f"the negative keep rate is above 0 and at most 1, not {negative_keep_rate}"
        )
    roles, scored = (
        version.manifest.config.data,
        _ScoredTable(version, data, config, as_logged=True),
    )
    group = [roles.group] if roles.group and roles.group in scored.table.columns else []
    reader = LabelReader(roles.label)
    labels, scores, groups = [], [], []
    for rows, probabilities in scored.batches([roles.label, *group]):
        labels.append(reader.read(rows))
        scores.append(probabilities)
        groups += [group_keys(rows, name) for name in group]
    reader.check_both_classes()
    return measure(
        np.concatenate(labels),
        np.concatenate(scores),
        negative_keep_rate,
        np.concatenate(groups) if groups else None,
    )
