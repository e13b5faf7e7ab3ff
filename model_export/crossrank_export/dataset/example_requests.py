"""Requests for a bundle to carry. No row of the log is among them: each feature's value is drawn
apart from the others', and only from values that many rows share."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from crossrank_service.features.feature import Feature
from crossrank_service.features.formats import iso
from crossrank_service.features.values import UnreadableError, plain_value
from crossrank_service.inputs.signature import Signature

from .column_types import Column

_FREQUENT_ROWS, _CHOICES = 5, 12
_UNSEEN = "\N{SNOWMAN} never seen"


def frequent_values(feature: Feature, column: Column, now: float) -> list[Any]:
    """Never empty."""
    if feature.type == "vector":
        centres, scales = np.reshape(feature.knots, (2, -1))
        drawn = np.random.default_rng(0).normal(size=(3, feature.length))
        vectors = centres + np.divide(drawn, scales, np.zeros_like(drawn), where=scales > 0)
        return [[float(f"{each:.3g}") for each in vector] for vector in vectors]
    if feature.type == "time":
        ages = np.sinh(np.quantile(feature.knots or [0], np.linspace(0.1, 0.9, _CHOICES)))
        return [iso(round(now - age)) for age in ages]
    if feature.type == "number":
        numbers = np.sinh(np.quantile(feature.knots, np.linspace(0.1, 0.9, _CHOICES)))
        if feature.is_date:
            return [iso(round(seconds)) for seconds in numbers]
        return [
            float(f"{number:.3g}") if abs(number) < 100 else round(number) for number in numbers
        ]
    if feature.type == "category":
        return _frequent(column.counts) or [None]
    parts: Counter[str] = Counter()
    for text, count in column.counts.most_common(2000):
        try:
            spelled = (
                feature.separator.join(plain_value(feature, text))
                if feature.type == "list"
                else text
            )
        except UnreadableError:
            continue
        for part in spelled.split(feature.separator if feature.type == "list" else None):
            parts[part.strip()] += count
    del parts[""]
    common = _frequent(parts)
    pairs: list[Any] = [common[at : at + 2] for at in range(len(common))]
    if feature.type == "list":
        return pairs or [None]
    phrases: list[Any] = [" ".join(pair) for pair in pairs]
    return _frequent(column.counts) or phrases or [None]


def _frequent(counts: Counter[str]) -> list[Any]:
    common = counts.most_common(_CHOICES)
    return [text for text, count in common if count >= _FREQUENT_ROWS and len(text) < 200]


def make_requests(
    signature: Signature, columns: Mapping[str, Column], now: float
) -> list[dict[str, Any]]:
    """The example, then probes of other sizes, with missing, unseen and extreme values.

    `now` is a time near the log's. Each request has its own, so that no probe depends on a clock.
    """
    random, item, sent = np.random.default_rng(0), signature.item, signature.inputs()
    choices = {
        name: frequent_values(sent[name], columns[name], now) for name in columns if name in sent
    }

    def draw(context: bool, odd: float) -> dict[str, Any]:
        row = {}
        for name, values in choices.items():
            ends = [iso(-1e30), iso(1e30)] if sent[name].is_date else [-1e30, 1e30]
            unusual = [None, *ends] if sent[name].is_numeric else [None, _UNSEEN]
            unusual = [None, [1e30] * sent[name].length] if sent[name].length else unusual
            pool = unusual if random.random() < odd else values
            if sent[name].context == context:
                row[name] = pool[random.integers(len(pool))]
        return row

    requests: list[dict[str, Any]] = [
        {"context": draw(True, odd), "candidates": [draw(False, odd) for _ in range(size)]}
        for size, odd in ((3, 0), (1, 0), (2, 1), (7, 0.3), (20, 0.05))
    ]
    if item and "id" not in sent:
        shown = requests[0]["candidates"]
        for at, candidate in enumerate(shown):
            del candidate[item]
            shown[at] = {"id": choices[item][at % len(choices[item])], **candidate}
    return requests
