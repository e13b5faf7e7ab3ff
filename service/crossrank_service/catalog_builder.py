"""Reads an item catalogue and encodes it for one model version."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from .catalog import ITEMS, SUMMARY
from .encoder.columns import ColumnEncoder
from .encoder.keys import MISSING
from .encoder.vocabulary import sorted_index
from .errors import DataError
from .model import Model
from .tables.reader import Source, Table


def build(source: Source, model: Model, folder: Path) -> None:
    features, item = model.manifest.features, model.manifest.config.data.item
    if item is None:
        raise DataError("a catalogue is keyed by the model's item: train with `--item COLUMN`")
    names = [feature.name for feature in features]
    wanted = [each.name for each in features if not each.context and each.serve_as is None]
    table = Table(source, expect=wanted)
    table.require([item])
    supplies = [name for name in wanted if name in table.columns]
    encoder, column = ColumnEncoder(features), names.index(item)

    ids, states = [], [model.scorer.empty_stock.states]
    vectors, writer = folder / "vectors.npy", None
    # The header is written again once the rows are counted; NumPy leaves room in it for that.
    empty = model.scorer.empty_stock.vectors
    np.save(vectors, empty)
    with vectors.open("ab") as out:
        for batch in table.batches(rows=8192):
            raw = pa.record_batch(batch.columns)
            writer = writer or pa.ipc.new_file(str(folder / ITEMS), raw.schema)
            writer.write(raw)
            keys = encoder.encode(batch)
            ids.append(keys.cells[:, column].copy())
            if (ids[-1] == MISSING).any():
                raise DataError(f"{batch.place(int(ids[-1].argmin()))}: {item!r} is missing")
            stock = model.scorer.stock_of(keys.cells)
            out.write(stock.vectors.data)
            states.append(stock.states)
    assert writer is not None
    writer.close()

    hashes = np.concatenate(ids)
    order = np.argsort(hashes, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(hashes[order]) == 0)):
        first, second = order[repeats[0] : repeats[0] + 2] + 1
        raise DataError(f"the catalogue's rows {first} and {second} have the same {item!r}")
    with vectors.open("r+b") as out:
        header = np.lib.format.header_data_from_array_1_0(empty)
        header["shape"] = (len(hashes) + 1, empty.shape[1])
        np.lib.format.write_array_header_1_0(out, header)
    keys_, buckets = sorted_index(hashes[order])
    arrays: dict[str, np.ndarray] = {
        "keys": keys_,
        "buckets": buckets,
        "places": (order + 1).astype(np.int32),
    }
    for name, array in (arrays | {"states": np.concatenate(states)}).items():
        np.save(folder / name, array)
    lacks = [name for name in wanted if name not in supplies]
    (folder / SUMMARY).write_text(
        json.dumps({"item": column, "supplies": supplies, "lacks": lacks})
    )
