"""`Logged`: what `join` must know of a version to read its request log. The store keeps it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import msgspec

from ..features.feature import Feature, Frozen
from ..inputs.request_types import REQUEST_ID
from ..model.manifest import Manifest

SHADOW_PREFIX = "shadow-"
"""Of the request log's files whose scores nobody was given."""


class Logged(Frozen):
    features: tuple[Feature, ...]
    """Those that have a column."""
    labels: tuple[str, ...]
    clock: Feature | None
    item: str | None
    time: str | None
    group: str | None
    counted_once: tuple[str, ...]
    """The log's column of impressions or weights, which is 1 for every joined row."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        signature, data = manifest.signature, manifest.config.data
        counted = (each for each in signature.features if each.counted)
        features = (*signature.inputs(as_logged=True).values(), *counted)
        return cls(
            features=tuple(each.model_copy(update={"knots": ()}) for each in features),
            labels=data.labels,
            clock=signature.clock,
            item=data.item,
            time=data.time,
            group=data.group,
            counted_once=tuple(filter(None, (data.impressions, data.weight))),
        )

    @staticmethod
    def file_name(version: str) -> str:
        return f"version-{version}"

    @cached_property
    def decode_head(self) -> Callable[[bytes], Any]:
        """Reads of a line only what says which candidate of which request it is, and when."""
        fields = [("request", str), ("served_at", float), ("served_index", int)]
        optional = [(name, Any, None) for name in ("served_id", "item", "time")]
        names = {
            "request": REQUEST_ID,
            "item": self.item or "served_item",
            "time": self.clock.name if self.clock else "served_time",
        }
        head = msgspec.defstruct("Head", [*fields, *optional], rename=names, gc=False)
        return msgspec.json.Decoder(head).decode
