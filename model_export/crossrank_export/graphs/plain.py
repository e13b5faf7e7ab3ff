"""`model.onnx`: embeddings and tower as they are defined, in standard operators."""

from itertools import groupby
from pathlib import Path

import numpy as np
import onnx

from crossrank_service.features.embedding import Embeddings
from crossrank_service.features.feature import Feature
from crossrank_service.model.device import INPUT_NAMES, input_kind
from crossrank_service.model.manifest import EMBEDDINGS
from crossrank_service.model.predictor import named

from ..networks.trained import Trained
from .builder import GraphBuilder
from .trace import Node, walk

_DOCS = {
    "category": "each category's row: 0 missing, 1 unknown, 2 and up in the vocabulary's order",
    "number": "each number's row: 0 missing, else 2 + its fractional place among the knots",
}


def plain_graph(logit: Node, model: Trained, folder: Path) -> onnx.ModelProto:
    """The tables are external data: the bundle's `embeddings.npy`, which must be in `folder`."""
    graph = _PlainBuilder(model.embeddings, folder)
    values: dict[Node, str] = {}
    for node in walk(logit):
        args = [values[each] for each in node.args]
        values[node] = graph.x0() if node.op == "input" else graph.apply(node, *args)
    chances, probabilities = graph.op("Sigmoid", values[logit]), list[str]()
    for label, parent in enumerate(model.parent_of):
        own = graph.op("Gather", chances, np.int64(label), axis=1)
        probabilities.append(own if parent < 0 else graph.op("Mul", own, probabilities[parent]))
    return graph.finish(
        named(dict(zip(model.config.data.labels, probabilities, strict=True))), ["rows"]
    )


class _PlainBuilder(GraphBuilder):
    def __init__(self, embeddings: Embeddings, folder: Path) -> None:
        super().__init__()
        self._embeddings = embeddings
        self._header_bytes = (folder / EMBEDDINGS).stat().st_size - embeddings.table.nbytes

    def x0(self) -> str:
        features = self._embeddings.features
        for kind, name in INPUT_NAMES.items():
            if names := [feature.name for feature in features if input_kind(feature) == kind]:
                dtype = np.int64 if kind == "category" else np.float64
                self.input(name, dtype, ["rows", len(names)], f"{_DOCS[kind]}; columns: {names}")

        def alike(column: int) -> object:
            return (
                column
                if features[column].is_bag
                else (input_kind(features[column]), features[column].dim)
            )

        runs = [list(run) for _, run in groupby(range(len(features)), alike)]
        return self.op("Concat", *map(self._embed, runs), axis=1)

    def _embed(self, columns: list[int]) -> str:
        """Neighbouring features of one type and width are one table, and take one gather."""
        features = self._embeddings.features
        feature, sizes = features[columns[0]], [features[column].rows for column in columns]
        table = self._table(columns[0], sum(sizes))
        if feature.length:
            doc = f"{feature.name}: its share of each row of its table"
            return self.op(
                "MatMul",
                self.input(f"weights_{columns[0]}", np.float32, ["rows", feature.rows], doc),
                table,
            )
        if feature.is_bag:
            return self._pooled(table, columns[0], feature)
        first = sum(input_kind(each) == input_kind(feature) for each in features[: columns[0]])
        bounds = [np.array([each]) for each in (first, first + len(columns), 1)]
        place = self.op("Slice", INPUT_NAMES[input_kind(feature)], *bounds)

        def gather(rows: str) -> str:
            return self.op("Gather", table, self.op("Add", rows, np.cumsum(sizes) - sizes))

        if feature.type == "category":
            return self.op("Flatten", gather(place))
        low, high = (
            gather(self.op("Cast", self.op(end, place), to=onnx.TensorProto.INT64))
            for end in ("Floor", "Ceil")
        )
        share = self.op(
            "Cast", self.op("Sub", place, self.op("Floor", place)), to=onnx.TensorProto.FLOAT
        )
        step = self.op("Mul", self.op("Sub", high, low), self.op("Unsqueeze", share, np.array([2])))
        return self.op("Flatten", self.op("Add", low, step))

    def _pooled(self, table: str, column: int, feature: Feature) -> str:
        doc = f"{feature.name}: its known tokens' rows, or else 0 or 1, padded with -1"
        rows = self.input(f"tokens_{column}", np.int64, ["rows", f"longest_{column}"], doc)
        present = self.op("GreaterOrEqual", rows, np.int64(0))
        present = self.op("Cast", present, to=onnx.TensorProto.FLOAT)
        weights = self.op(
            "Div", present, self.op("Sqrt", self.op("ReduceSum", present, np.array([1])))
        )
        weights = self.op("Unsqueeze", weights, np.array([1]))
        return self.op("Flatten", self.op("MatMul", weights, self.op("Gather", table, rows)))

    def _table(self, column: int, rows: int) -> str:
        start, dim, _ = map(int, self._embeddings.plan[column])
        table = onnx.TensorProto(
            name=f"table_{column}",
            data_type=onnx.TensorProto.FLOAT,
            dims=[rows, dim],
            data_location=onnx.TensorProto.EXTERNAL,
        )
        where = {
            "location": EMBEDDINGS,
            "offset": self._header_bytes + 4 * start,
            "length": 4 * rows * dim,
        }
        for key, value in where.items():
            table.external_data.add(key=key, value=str(value))
        self.constants.append(table)
        return table.name
