"""Prometheus metrics, exact across workers.

Each worker adds to a memory-mapped array of its own, which outlives it, and a scrape sums them.
prometheus-client only writes the page: its multiprocess mode takes a lock and a Python call for
each value, and every candidate's probability is one.
"""

import json
import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from ..native.kernel import Doubles, kernel

_SECONDS = [5e-5, 1e-4, 2e-4, 3e-4, 5e-4, 7e-4, 1e-3, 2e-3, 3e-3, 5e-3, 0.01, 0.025, 0.05, 0.1]
_SECONDS += [0.25, 0.5, 1, 2.5, 10]
_SIZES = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
_SHARES = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]

# Rows of a worker's array. A histogram's row has its buckets, and its sum last.
_REQUEST, _DECODE, _QUEUE, _SCORE, _RESPOND, _BATCH, _PROBABILITY, _STATUS, _OTHER = range(9)
_STAGES = {"decode": _DECODE, "queue": _QUEUE, "score": _SCORE, "respond": _RESPOND}
_BOUNDS: list[Sequence[float]] = [*[_SECONDS] * 5, _SIZES, _SHARES]
_EDGES = np.array([[*bounds, *[np.inf] * (32 - len(bounds))] for bounds in _BOUNDS])
_STATUSES = (200, 400, 401, 404, 405, 408, 413, 415, 422, 429, 431, 499, 500, 503, 504)
_OUTCOMES = ("success", "failure")
_EVENTS = {
    "model_loads": ("Versions loaded or refused, by each worker.", _OUTCOMES),
    "catalog_loads": ("Side tables loaded or refused, by each worker.", _OUTCOMES),
    "request_log_requests": ("Requests for the request log.", ("written", "dropped", "failed")),
    "feedback_requests": ("Bodies posted to /feedback.", ("stored", "refused", "failed")),
    "feedback_events": ("Events, of one candidate each.", ("counted", "repeated", "unreadable")),
}
_COUNTS = {
    "counts_keys": "Keys that have counts.",
    "counts_bytes": "The memory that the counts take.",
    "counts_limit_keys": "The most keys that their memory limit has room for.",
}
# Families of counters in pairs, whose label values are a version's own.
_PAIRS = {
    "features": (
        ["feature"],
        {
            f"feature_{each}": f"Candidates scored with this feature {each}."
            for each in ("missing", "unknown")
        },
    ),
    "calibration": (
        ["version", "label"],
        {
            "predicted_clicks": "The sum of the probabilities of candidates shown.",
            "observed_clicks": "How many of those candidates had the label.",
        },
    ),
}
_SLOTS = ["queued", "latest", *_COUNTS, "read apart"]
_SLOTS += [*(f"{name} {each}" for name, (_, all_) in _EVENTS.items() for each in all_)]


@kernel
def _observe(values: Doubles, row: int, value: float) -> None:
    bucket = 0
    for at in range(20):  # without a branch, which values in no order would mispredict
        bucket += value > _EDGES[row, at]
    values[row, bucket] += 1
    values[row, -1] += value


@kernel
def _answered(
    values: Doubles,
    queued: int,
    start: float,
    read: float,
    decoded: float,
    batched: float,
    scored: float,
    end: float,
) -> None:
    values[_STATUS, 0] += 1
    values[_OTHER, 0] = queued
    _observe(values, _REQUEST, end - start)
    _observe(values, _DECODE, decoded - read)
    _observe(values, _QUEUE, batched - decoded)
    _observe(values, _SCORE, scored - batched)
    _observe(values, _RESPOND, end - scored)


@kernel
def _scored(values: Doubles, probabilities: Doubles) -> None:
    _observe(values, _BATCH, float(len(probabilities)))
    for row in range(len(probabilities)):
        if probabilities[row] >= 0:
            _observe(values, _PROBABILITY, probabilities[row])


class Metrics:
    """One worker's side. Each value is written by one thread only."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = f"{os.getpid()}-{uuid.uuid4().hex}"
        self._files: dict[str, bytes | Doubles] = {}
        self._behind: set[str] = set()
        """Files that could not be written, and those that are now mere copies of an array."""
        self._values = self._mapped(f"{self._name}.values", (_OTHER + 1, 32))
        self._other = self._values[_OTHER].data
        self._counts: dict[tuple[tuple[str, ...], ...], Doubles] = {}
        self.answered = partial(_answered, self._values)
        """A 200: the candidates still queued, and when it reached each stage."""
        spare = np.zeros_like(self._values)  # compile now, not during the first request
        _answered(spare, 0, *[0.0] * 6)
        _scored(spare, np.zeros(1))

    def _mapped(self, name: str, shape: tuple[int, int]) -> Doubles:
        draft = self._folder / f"{name}.draft"
        draft.write_bytes(bytes(8 * shape[0] * shape[1]))
        array = np.memmap(draft, np.float64, "r+", shape=shape).view(np.ndarray)
        draft.rename(self._folder / name)
        self._files[name] = array
        return array

    def _write(self, name: str, content: bytes | Doubles) -> None:
        self._files[name] = content
        self._behind.add(name)
        draft = self._folder / f"{self._name}-{threading.get_ident()}.draft"
        with suppress(OSError):  # a full disk stops neither an update nor a scrape
            draft.write_bytes(bytes(content))
            draft.rename(self._folder / name)
            if isinstance(content, bytes):
                self._behind.discard(name)

    def restore(self) -> None:
        """Write again what has been deleted, or is behind."""
        for name, content in list(self._files.items()):
            if name in self._behind or not (self._folder / name).exists():
                self._write(name, content)

    def refused(self, status: int) -> None:
        self._values[_STATUS, _STATUSES.index(status)] += 1

    def scored(self, probabilities: Doubles) -> None:
        _scored(self._values, probabilities)

    def set_queued(self, candidates: float) -> None:
        self._other[0] = candidates

    def set_counts(self, latest: float, keys: float, size_bytes: int, limit_keys: int) -> None:
        """`latest` is the time of the last impression."""
        self._values[_OTHER, 1:5] = latest, keys, size_bytes, limit_keys

    def count(self, event: str, outcome: str, times: int = 1) -> None:
        self._other[_SLOTS.index(f"{event} {outcome}")] += times

    def count_read_apart(self) -> None:
        self.count("read", "apart")

    def feature_counts(self, features: Sequence[str]) -> Doubles:
        """Where to count these features' missing (row 0) and unknown (row 1) values."""
        return self._pairs("features", tuple((name,) for name in features))

    def calibration(self, version: str, labels: Sequence[str]) -> Doubles:
        """Where to add up each label's predicted (row 0) and observed (row 1) clicks."""
        return self._pairs("calibration", tuple((version, name) for name in labels))

    def _pairs(self, kind: str, series: tuple[tuple[str, ...], ...]) -> Doubles:
        if series not in self._counts:
            name = f"{self._name}-{uuid.uuid4().hex}"
            self._write(f"{name}.names", json.dumps(series).encode())
            self._counts[series] = self._mapped(f"{name}.{kind}", (2, len(series)))
        return self._counts[series]

    def set_model(self, version: str, provider: str, precision: str) -> None:
        self._write(f"{self._name}.info", json.dumps([version, provider, precision]).encode())

    def versions_served(self) -> set[str]:
        """By any living worker."""
        return {version for version, *_ in _models(self._folder)}

    def page(self) -> bytes:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self.restore()
        return generate_latest(_AllWorkers(self._folder))


class _AllWorkers(Collector):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def collect(self) -> Iterator[Metric]:
        workers = {
            file: np.fromfile(file).reshape(-1, 32) for file in self._folder.glob("*.values")
        }
        values = np.sum(list(workers.values()), axis=0)
        statuses = dict(zip(map(str, _STATUSES), values[_STATUS], strict=False))
        yield _counter("requests", "Scoring requests. 499: the client left.", "status", statuses)
        yield CounterMetricFamily("crossrank_candidates", "Candidates scored.", values[_BATCH, -1])
        yield CounterMetricFamily(
            "crossrank_requests_read_apart",
            "Requests that were too slow to read in the worker.",
            values[_OTHER, _SLOTS.index("read apart")],
        )
        for name, about, rows in (
            ("request_duration_seconds", "From a 200's first byte to its answer.", {"": _REQUEST}),
            ("stage_duration_seconds", "Where a 200's time went.", _STAGES),
            ("batch_candidates", "Candidates in each call of the model.", {"": _BATCH}),
            ("probability", "Probabilities computed.", {"": _PROBABILITY}),
        ):
            labels = ["stage"] * (len(rows) > 1)
            family = HistogramMetricFamily(f"crossrank_{name}", about, labels=labels)
            for stage, row in rows.items():
                bounds = [*(str(float(bound)) for bound in _BOUNDS[row]), "+Inf"]
                buckets = list(zip(bounds, values[row].cumsum(), strict=False))
                family.add_metric([stage], buckets, values[row, -1])
            yield family
        for name, (about, outcomes) in _EVENTS.items():
            counts = {each: values[_OTHER, _SLOTS.index(f"{name} {each}")] for each in outcomes}
            yield _counter(name, about, "outcome", counts)
        queued = sum(each[_OTHER, 0] for file, each in workers.items() if _is_alive(file))
        yield GaugeMetricFamily("crossrank_queue_candidates", "Candidates waiting.", queued)
        yield from _counts([each[_OTHER] for file, each in workers.items() if _is_alive(file)])
        yield from self._pairs()
        yield self._model_info()

    def _pairs(self) -> Iterator[Metric]:
        for kind, (labels, families) in _PAIRS.items():
            totals: dict[tuple[str, ...], Doubles] = defaultdict(lambda: np.zeros(2))
            for file in self._folder.glob(f"*.{kind}"):
                if not (names := file.with_suffix(".names")).exists():
                    continue
                series = json.loads(names.read_bytes())
                for values, pair in zip(series, np.fromfile(file).reshape(2, -1).T, strict=True):
                    totals[tuple(values)] += pair
            for row, (name, about) in enumerate(families.items()):
                family = CounterMetricFamily(f"crossrank_{name}", about, labels=labels)
                for values, pair in totals.items():
                    family.add_metric(values, pair[row])
                yield family

    def _model_info(self) -> Metric:
        labels = ["version", "provider", "precision"]
        family = GaugeMetricFamily("crossrank_model_info", "What is being served.", labels=labels)
        for served in _models(self._folder):
            family.add_metric(served, 1)
        return family


def _models(folder: Path) -> set[tuple[str, ...]]:
    return {tuple(json.loads(f.read_bytes())) for f in folder.glob("*.info") if _is_alive(f)}


def _counts(workers: list[Doubles]) -> Iterator[Metric]:
    """The workers share one copy. Without feedback there is none, and none of these."""
    latest, *sizes = np.max(workers, axis=0)[1:5]
    for (name, about), size in zip(_COUNTS.items(), sizes, strict=True):
        if sizes[-1]:
            yield GaugeMetricFamily(f"crossrank_{name}", about, size)
    if latest > 0:
        about = "The age of the last impression that was counted."
        yield GaugeMetricFamily(
            "crossrank_feedback_lag_seconds", about, max(time.time() - latest, 0)
        )


def _counter(name: str, about: str, label: str, counts: dict[str, float]) -> Metric:
    family = CounterMetricFamily(f"crossrank_{name}", about, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _is_alive(file: Path) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(int(file.name.partition("-")[0]), 0)
        return True
    return False
