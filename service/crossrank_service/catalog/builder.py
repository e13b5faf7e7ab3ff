"""Reads an item catalogue and encodes it for one model version."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..features.index import sorted_index
from ..features.keys import MISSING
from ..inputs.columns import ColumnReader
from ..inputs.requests import RequestReader
from ..model.version import ModelVersion
from ..tables.arrays import conformed
from ..tables.reader import Source, Table
from .side_table import ITEMS, SUMMARY


def build(source: Source, version: ModelVersion, folder: Path) -> None:
    manifest, predictor = version.manifest, version.predictor
    item = manifest.config.data.item
    if item is None:
        raise DataError("a catalogue is keyed by the model's item: train with `--item COLUMN`")
    features = [feature for feature in manifest.features if not feature.context]
    names = [feature.name for feature in features]
    table = Table(source, expect=names)
    table.require([item])
    reader, schema = ColumnReader(features), pa.schema(table.types())

    nothing = RequestReader(features, names, None).from_python({"candidates": [{}]})
    no_item = predictor.item_vectors(nothing.resolution.batch)
    ids, states, vectors = [], [no_item.states], folder / "vectors.npy"
    # The header is written again once the rows are counted; NumPy leaves room in it for that.
    np.save(vectors, no_item.vectors)
    with (
        vectors.open("ab") as out,
        (folder / ITEMS).open("wb") as raw,
        pa.ipc.new_file(raw, schema) as as_read,
    ):
        for rows in table.batches(rows=8192):
            batch = reader.read(rows)
            ids.append(batch.keys[:, names.index(item)].copy())
            if (ids[-1] == MISSING).any():
                raise DataError(f"{rows.place(int(ids[-1].argmin()))}: {item!r} is missing")
            as_read.write(pa.record_batch(conformed(rows.columns, schema)))
            embedded = predictor.item_vectors(batch)
            out.write(embedded.vectors.data)
            states.append(embedded.states)

    hashes = np.concatenate(ids)
    order = np.argsort(hashes, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(hashes[order]) == 0)):
        first, second = order[repeats[0] : repeats[0] + 2] + 1
        raise DataError(f"the catalogue's rows {first} and {second} have the same {item!r}")
    with vectors.open("r+b") as out:
        header = np.lib.format.header_data_from_array_1_0(no_item.vectors)
        header["shape"] = (len(hashes) + 1, no_item.vectors.shape[1])
        np.lib.format.write_array_header_1_0(out, header)
    keys, buckets = sorted_index(hashes[order])
    np.save(folder / "keys", keys)
    np.save(folder / "buckets", buckets)
    np.save(folder / "places", (order + 1).astype(np.int32))
    np.save(folder / "states", np.concatenate(states))
    supplies = [name for name in names if name in table.columns]
    lacks = [name for name in names if name not in supplies]
    (folder / SUMMARY).write_text(json.dumps({"supplies": supplies, "lacks": lacks}))
