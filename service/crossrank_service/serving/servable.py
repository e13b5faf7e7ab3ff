"""A model version together with all that a request to it needs."""

from collections.abc import Iterable

import numpy as np

from ..catalog.side_table import Catalog
from ..features.batch import concatenate
from ..inputs import tensors
from ..inputs.requests import NO_LIMIT, RequestReader
from ..model.version import ModelVersion


class Servable:
    """It never changes: a server swaps it whole, and a request keeps the one it began with."""

    def __init__(
        self,
        version: ModelVersion,
        catalog: Catalog | None = None,
        unused: Iterable[str] = (),
        max_candidates: int = NO_LIMIT,
    ) -> None:
        manifest, side_table = version.manifest, catalog.side_table if catalog else None
        self.version, self.catalog, self.predictor = version, catalog, version.predictor
        item = manifest.config.data.item
        self.reader = RequestReader(
            manifest.features, manifest.columns, item, side_table, unused, max_candidates
        )

    def warm_up(self) -> None:
        """Take every path once, so that no request waits for a kernel to be compiled or loaded."""
        features = self.reader.features
        # An integer past 64 bits takes the way that odd values do.
        odd = {each.name: None if each.is_date else 2**64 for each in features}
        batch = self.reader.from_python({"candidates": [odd]}, with_sources=True).resolution.batch
        if len(batch):
            tile = concatenate([batch, batch]).take(slice(1))
            self.predictor.predict_tile(tile, np.zeros((2, len(features))))
        self.reader.from_python({"candidates": [{}]})
        tensors.compile_kernels()
