"""A model version together with all that a request to it needs."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from ..catalog.encoded import NO_TABLES, EncodedTables
from ..features.batch import concatenate
from ..inputs import tensors
from ..inputs.requests import NO_LIMIT, RequestReader
from ..model.version import ModelVersion


class Servable:
    """It never changes: a server swaps it whole, and a request keeps the one it began with."""

    def __init__(
        self,
        version: ModelVersion,
        tables: EncodedTables = NO_TABLES,
        unused: Iterable[str] = (),
        max_candidates: int = NO_LIMIT,
    ) -> None:
        self.version, self.tables, self.predictor = version, tables, version.predictor
        self.signature = version.manifest.signature
        self.reader = RequestReader(self.signature, tables.side_tables, unused, max_candidates)
        fields = {f"label_{at}": name for at, name in enumerate(self.signature.labels)}
        self.by_label: Any = msgspec.defstruct("ByLabel", fields, rename=fields, gc=False)
        """Makes a result's `probabilities`, several times as quickly as a dictionary would."""

    def warm_up(self) -> None:
        """Take every path once, so that no request waits for a kernel to be compiled or loaded."""
        features = self.signature.features
        # An integer past 64 bits takes the way that odd values do.
        fields = [self.signature.fields[at] for at in self.signature.places().values()]
        odd = {
            each.name: None if each.type == "vector" or each.is_date else 2**64 for each in fields
        }
        batch = self.reader.from_python({"candidates": [odd]}, traced=True).resolution.batch
        if len(batch):
            tile = concatenate([batch, batch]).take(slice(1))
            self.predictor.predict_tile(tile, np.zeros((2, len(features))))
        self.reader.from_python({"candidates": [{}]})
        tensors.compile_kernels()
