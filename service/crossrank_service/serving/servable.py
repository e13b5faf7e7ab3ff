"""A model version together with all that a request to it needs."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from ..catalog.encoded import NO_TABLES, EncodedTables
from ..features.batch import concatenate
from ..feedback.counter import Counter
from ..feedback.events import EventReader
from ..feedback.store import Post
from ..inputs import tensors
from ..inputs.requests import NO_LIMIT, RequestReader
from ..model import predictor
from ..model.explainer import Explainer
from ..model.version import ModelVersion


class Servable:
    """It never changes: a server swaps it whole, and a request keeps the one it began with."""

    def __init__(
        self,
        version: ModelVersion,
        tables: EncodedTables = NO_TABLES,
        unused: Collection[str] = (),
        max_candidates: int = NO_LIMIT,
        counter: Counter | None = None,
        versions: Sequence[str] | None = None,
    ) -> None:
        """Without `counter`, it has the version's own counts. A server gives its `versions`."""
        self.version, self.tables, self.predictor = version, tables, version.predictor
        self.signature = version.manifest.signature
        self.counter = counter or Counter.of_version(
            self.signature, version.folder, version.is_mapped
        )
        self.reader = RequestReader(
            self.signature, tables.side_tables, unused, max_candidates, self.counter
        )
        self.user_place = self.signature.places().get(self.signature.user or "", -1)
        """The user's column among the context's, or -1."""
        self.unused, self.versions, self._max_candidates = unused, versions, max_candidates
        fields = {f"label_{at}": name for at, name in enumerate(self.signature.labels)}
        self.by_label: Any = msgspec.defstruct("ByLabel", fields, rename=fields, gc=False)
        """Makes a result's `probabilities`, several times as quickly as a dictionary would."""

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.predictor)

    @cached_property
    def events(self) -> EventReader:
        return EventReader(
            self.signature,
            self.tables.side_tables,
            self.unused,
            self._max_candidates,
            (self.version.name, *(self.versions or ())),
            in_a_server=self.versions is not None,
        )

    def warm_up(self, with_events: bool = False) -> None:
        """Take every path once, so that no request waits for a kernel to be compiled or loaded."""
        features = self.signature.features
        # An integer past 64 bits takes the way that odd values do.
        fields = self.signature.inputs().values()
        odd = {
            each.name: None if each.type == "vector" or each.is_date else 2**64 for each in fields
        }
        batch = self.reader.from_python({"candidates": [odd]}, traced=True).resolution.batch
        if len(batch):
            tile = concatenate([batch, batch]).take(slice(1))
            self.predictor.predict_tile(tile, np.zeros((2, len(features))))
        self.reader.from_python({"candidates": [{}]})
        predictor.compile_kernels()
        tensors.compile_kernels()
        if with_events:
            body = b'{"request_id": 0, "event": "shown", "candidates": [{}, {}]}'
            spare = Counter(self.signature)
            spare.make_room(1000)
            spare.add(self.events.read([Post(0, body)], stored=True).events)
