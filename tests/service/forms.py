"""One feature's values, brought in each form that the service takes."""

import json

import numpy as np
import pyarrow as pa

from crossrank_service.features.keys import MISSING
from crossrank_service.inputs.columns import ColumnReader
from crossrank_service.inputs.requests import RequestReader
from crossrank_service.inputs.signature import Signature
from crossrank_service.inputs.tensors import Tensor, read_tensors
from crossrank_service.tables.reader import Table


def meaning(batch):
    """Each row's key or, for a list or a text, its tokens."""
    keys = batch.by_row()[:, 0]
    if not batch.is_bag[0]:
        return keys.tolist()
    return [MISSING if key == MISSING else batch.tokens_of(key).tolist() for key in keys]


def request_batch(feature, values, form="objects"):
    reader = RequestReader(Signature([feature]))
    request = {
        "candidates": {"x": values} if form == "columns" else [{"x": each} for each in values]
    }
    if form == "context":
        request = {"context": {"x": values[0]}, "candidates": [{}]}
    query = (
        reader.from_python(request)
        if form == "python"
        else reader.from_json(json.dumps(request).encode())
    )
    return query.resolution.batch


def sent(feature, *values, form="objects"):
    return meaning(request_batch(feature, list(values), form))


def as_tensor(feature, datatype, data, raw=b"", shape=None):
    tensor = Tensor(
        "x", shape or [len(data)], datatype, None if raw else data, np.frombuffer(raw, np.uint8)
    )
    return meaning(
        read_tensors(RequestReader(Signature([feature])), [tensor], False).resolution.batch
    )


def read(feature, source):
    reader = ColumnReader(Signature([feature]))
    return [
        key for rows in Table(source, expect=["x"]).batches() for key in meaning(reader.read(rows))
    ]


def filed(feature, *values):
    return read(feature, pa.table({"x": list(values)}))
