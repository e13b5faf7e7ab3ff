"""Reads bundles of format 1 as today's. Their files are never rewritten."""

from collections.abc import Sequence
from typing import Any

from ..features.embedding import Embeddings
from ..features.feature import Feature
from ..features.formats import BY_DECIMAL_MARK, COMMA_FORMATS, POINT_FORMATS, iso
from .envelope import Bounds

_FORMATS = {".": POINT_FORMATS, ",": COMMA_FORMATS}


def manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Its vocabularies hold values as they were stored, and its `[data]` had a say in formats."""
    decimal, features = content["config"]["data"]["decimal"], []
    for feature in content["features"]:
        if decimal and feature["type"] == "number" and feature["format"] in _FORMATS[decimal]:
            feature = feature | {"format": BY_DECIMAL_MARK[decimal]}
        features.append(Feature(**feature, matching="verbatim"))
    return content | {"features": features, "example": request(content["example"], features)}


def request(sent: dict[str, Any], features: Sequence[Feature]) -> dict[str, Any]:
    """Its example and probes give a date as any number of seconds, however unlikely."""
    dates = {feature.name for feature in features if feature.is_date}

    def spelled(row: dict[str, Any]) -> dict[str, Any]:
        return row | {
            name: iso(row[name]) for name in dates if isinstance(row.get(name), int | float)
        }

    return {
        "context": spelled(sent["context"]),
        "candidates": list(map(spelled, sent["candidates"])),
    }


def envelope(embeddings: Embeddings) -> dict[str, Bounds]:
    """Its int8 graph clips a list or a text at the extremes of the tables on that side of x0."""
    features, bounds = embeddings.features, {}
    for context in {feature.context for feature in features if feature.is_bag}:
        side = [at for at, feature in enumerate(features) if feature.context == context]
        low = min(float(embeddings.of(at).min()) for at in side)
        high = max(float(embeddings.of(at).max()) for at in side)
        for at in side:
            if features[at].is_bag:
                bounds[features[at].name] = Bounds(low, high, float("inf"))
    return bounds
