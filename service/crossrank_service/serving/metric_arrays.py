"""The layout of the arrays in which workers count, and the kernels that add to them."""

from collections.abc import Sequence

import numpy as np

from ..native.kernel import Doubles, kernel

_SECONDS = [5e-5, 1e-4, 2e-4, 3e-4, 5e-4, 7e-4, 1e-3, 2e-3, 3e-3, 5e-3, 0.01, 0.025, 0.05, 0.1]
_SECONDS += [0.25, 0.5, 1, 2.5, 10]
_SIZES = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
_SHARES = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]

# Rows of a version's array. A histogram's row has its buckets, and its sum last.
REQUEST, DECODE, QUEUE, SCORE, RESPOND, BATCH, PROBABILITY, IN_SHADOW, STATUS, SHADOWED = range(10)
VERSION_SHAPE = SHADOWED + 1, 32
BOUNDS: list[Sequence[float]] = [*[_SECONDS] * 5, _SIZES, _SHARES, _SHARES]
_EDGES = np.array([[*bounds, *[np.inf] * (32 - len(bounds))] for bounds in BOUNDS])
STATUSES = (200, 400, 401, 404, 405, 408, 413, 415, 422, 429, 431, 499, 500, 503, 504)
SHADOW_OUTCOMES = ("scored", "dropped", "failed")

_OUTCOMES = ("success", "failure")
EVENTS = {
    "model_loads": ("Versions loaded or refused, by each worker.", _OUTCOMES),
    "catalog_loads": ("Side tables loaded or refused, by each worker.", _OUTCOMES),
    "request_log_requests": ("Requests for the request log.", ("written", "dropped", "failed")),
    "feedback_requests": ("Bodies posted to /feedback.", ("stored", "refused", "failed")),
    "feedback_events": ("Events, of one candidate each.", ("counted", "repeated", "unreadable")),
}
COUNTS = {
    "counts_keys": "Keys that have counts.",
    "counts_bytes": "The memory that the counts take.",
    "counts_limit_keys": "The most keys that their memory limit has room for.",
}
SLOTS = ["queued", "latest", *COUNTS, "read apart"]
"""Of a worker's own array."""
SLOTS += [f"{name} {each}" for name, (_, all_) in EVENTS.items() for each in all_]


@kernel
def _observe(values: Doubles, row: int, value: float) -> None:
    bucket = 0
    for at in range(20):  # without a branch, which values in no order would mispredict
        bucket += value > _EDGES[row, at]
    values[row, bucket] += 1
    values[row, -1] += value


@kernel
def answered(
    values: Doubles,
    start: float,
    read: float,
    decoded: float,
    batched: float,
    scored: float,
    end: float,
) -> None:
    values[STATUS, 0] += 1
    _observe(values, REQUEST, end - start)
    _observe(values, DECODE, decoded - read)
    _observe(values, QUEUE, batched - decoded)
    _observe(values, SCORE, scored - batched)
    _observe(values, RESPOND, end - scored)


@kernel
def scored(values: Doubles, histogram: int, probabilities: Doubles) -> None:
    if histogram == PROBABILITY:
        _observe(values, BATCH, float(len(probabilities)))
    for row in range(len(probabilities)):
        if probabilities[row] >= 0:
            _observe(values, histogram, probabilities[row])
