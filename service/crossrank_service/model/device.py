"""Scoring on a GPU: `model.onnx`, whose tables stay on the device, and which takes their rows.

A row is 8 bytes a feature, where its vector would be 64.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnxruntime as ort

from ..features.batch import FeatureBatch
from ..features.coverage import count_coverage
from ..features.embedding import Embeddings
from ..features.feature import Feature
from ..features.vocabulary import Codes, Vocabulary
from ..native.kernel import Doubles
from .predictor import Outputs, Predictor

INPUT_NAMES = {"category": "categories", "number": "numbers"}
_MOST_PADDED_FLOATS = 1 << 26
"""Lists are padded to the tile's longest, so a tile with a long one is scored in parts."""


def input_kind(feature: Feature) -> str:
    return "number" if feature.is_numeric else feature.type


def plain_inputs(embeddings: Embeddings, codes: Codes) -> dict[str, np.ndarray]:
    features, inputs = embeddings.features, {}
    for kind, name in INPUT_NAMES.items():
        if columns := [at for at, feature in enumerate(features) if input_kind(feature) == kind]:
            index, amount = codes.index[:, columns], codes.amount[:, columns]
            inputs[name] = (
                index.astype(np.int64) if kind == "category" else index + amount.astype(float)
            )
    for at, feature in enumerate(features):
        if feature.length:
            inputs[f"weights_{at}"] = codes.weights(at, feature.length)
        elif feature.is_bag:
            inputs[f"tokens_{at}"] = codes.padded(at)
    return inputs


class DevicePredictor(Predictor):
    tile_rows, is_on_device = 4096, True

    def __init__(
        self,
        vocabulary: Vocabulary,
        embeddings: Embeddings,
        session: ort.InferenceSession,
        labels: Sequence[str],
        parents: Mapping[str, str],
    ) -> None:
        super().__init__(vocabulary, embeddings, session, labels, parents)
        self._run = session.run
        self._outputs = [each.name for each in session.get_outputs()][-len(labels) :]

    def predict_tile(self, batch: FeatureBatch, coverage: Doubles | None = None) -> Outputs:
        context = self.vocabulary.look_up(batch.contexts, batch.tokens, self._context)
        own = self.vocabulary.look_up(batch.keys, batch.tokens, self._candidate)
        if coverage is not None:
            count_coverage(batch, context, own, coverage)
        shared = context.take(batch.context_of)
        index = own.index + np.int32(len(context.rows)) * (own.amount >= 1)
        codes = Codes(
            np.hstack([shared.index, index]),
            np.hstack([shared.amount, own.amount]),
            np.concatenate([context.rows, own.rows]),
        )
        padded = max(int(codes.amount.max(axis=0) @ self.embeddings.plan[:, 1]), 1)
        step = max(_MOST_PADDED_FLOATS // padded, 1)
        parts = (codes.take(slice(at, at + step)) for at in range(0, len(batch), step))
        found = [self._run(self._outputs, plain_inputs(self.embeddings, each)) for each in parts]
        return dict(zip(self.labels, np.hstack(found).astype(np.float64), strict=True))
