"""Scoring and evaluating whole tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from .bundle.config import ConfigSource
from .encoder.columns import ColumnEncoder, LabelReader, group_keys
from .encoder.keys import Keys
from .errors import ConfigError, DataError
from .model import Engine, Model
from .quality import measure
from .scorer import Probabilities
from .tables.reader import Batch, Source, Table
from .tables.writer import write_table

_BATCH_ROWS = 16_384


class Rows:
    """A table, read as a model's log was, unless `config` says otherwise."""

    def __init__(self, model: Model, data: Source, config: ConfigSource = None) -> None:
        manifest = model.manifest
        reading = manifest.config.data.unless(config)
        self.table = Table(data, reading, manifest.columns)
        self.served = [each.name for each in manifest.features if each.serve_as is None]
        self.table.require(self.served)
        self._encoder = ColumnEncoder(manifest.features, reading.formats)

    def encoded(self, columns: Sequence[str]) -> Iterator[tuple[Batch, Keys]]:
        for batch in self.table.batches(columns, _BATCH_ROWS):
            yield batch, self._encoder.encode(batch)


def score(engine: Engine, data: Source) -> Probabilities:
    """Each row's probability, as it would be served."""
    rows = Rows(engine.model, data)
    return np.concatenate([engine.score_all(keys.cells) for _, keys in rows.encoded(rows.served)])


def score_file(model: Model, data: Source, out: Path, config: ConfigSource) -> None:
    """Write the rows of `data`, in order, with their `probability`."""
    rows, engine = Rows(model, data, config), Engine(model)
    table = rows.table
    if out.exists() and any(map(out.samefile, table.files)):
        raise DataError(f"{out} is the input; give --out another name")
    if model.folder.parent.resolve() in out.resolve().parents:
        raise DataError(f"{out} is inside the model directory; give --out another place")
    if "probability" in table.columns:
        raise DataError("the input already has a column named 'probability'; rename it")
    scored = (
        batch.columns | {"probability": pa.array(engine.score_all(keys.cells))}
        for batch, keys in rows.encoded(table.columns)
    )
    write_table(out, scored)


def evaluate(
    model: Model, data: Source, negative_keep_rate: float, config: ConfigSource
) -> dict[str, float]:
    """Measure a model on labelled rows, with the values that they logged."""
    if not 0 < negative_keep_rate <= 1:
        raise ConfigError(
            f"the negative keep rate is above 0 and at most 1, not {negative_keep_rate}"
        )
    roles, rows = model.manifest.config.data, Rows(model, data, config)
    group = [roles.group] if roles.group and roles.group in rows.table.columns else []
    columns = [roles.label, *group, *(feature.name for feature in model.manifest.features)]
    reader = LabelReader(roles.label)
    labels, scores, groups = [], [], []
    for batch, keys in rows.encoded(columns):
        labels.append(reader.read(batch))
        scores.append(model.scorer.score_all(keys.cells))
        groups += [group_keys(batch, name) for name in group]
    reader.check_both_classes()
    return measure(
        np.concatenate(labels),
        np.concatenate(scores),
        negative_keep_rate,
        np.concatenate(groups) if groups else None,
    )
