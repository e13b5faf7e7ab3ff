"""Finds the context features of which it matters whether they hold a row's own item."""

from collections.abc import Sequence

import numpy as np

from crossrank_service.features.feature import Feature
from crossrank_service.features.hashing import hash_text
from crossrank_service.inputs.columns import ColumnReader
from crossrank_service.inputs.signature import Signature
from crossrank_service.model.config import DataConfig
from crossrank_service.tables.reader import RowBatch

from .sample import Sample

_FEWEST_ROWS, _SURE, _FEWEST_ITEMS = 50, 4, 20


def match_features(features: Sequence[Feature], sample: Sample, data: DataConfig) -> list[Feature]:
    """One for each whose matching rows have a click rate of their own, beyond doubt."""
    item, found = next((each for each in features if each.name == data.item), None), list[Feature]()
    for source in features:
        name = f"{source.name}:has_item"
        is_suited = source.context and source.type in ("category", "list") and not source.of_clock
        if not (item and is_suited) or source.serve_as is not None or name in data.ignore:
            continue
        match = Feature(name=name, type="category", item_in=source.name)
        size = min(len(sample.columns[each.name]) for each in (source, item))
        columns = {each.name: sample.columns[each.name][:size] for each in (source, item)}
        reader = ColumnReader(Signature([source, item, match], item=item.name), as_logged=True)
        items, matches = reader.read(RowBatch(columns, "the sample", np.arange(size))).keys.T
        labels, is_match = sample.labels[:size, 0], matches == hash_text("1")
        if len(np.unique(items[is_match])) >= _FEWEST_ITEMS and is_match.sum() >= _FEWEST_ROWS:
            error = labels.std() / np.sqrt(is_match.sum())
            found += [match] * bool(abs(labels[is_match].mean() - labels.mean()) > _SURE * error)
    return found
