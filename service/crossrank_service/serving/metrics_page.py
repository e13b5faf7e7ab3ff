"""A scrape: the sum of every worker's arrays, as Prometheus families."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from ..feedback.events import OTHER_VERSION
from ..native.kernel import Doubles
from . import metric_arrays as arrays
from .upkeep import FAILING

Labels = tuple[str, ...]
Series = tuple[Labels, ...]
"""The labels' values for each column of an array. The version comes first."""
_NEWEST_VERSIONS = 10
"""So many keep their series when they are out of service."""
_STAGES = {"decode": arrays.DECODE, "queue": arrays.QUEUE, "score": arrays.SCORE}
_STAGES["respond"] = arrays.RESPOND
_HISTOGRAMS = {
    "request_duration_seconds": ("From a 200's first byte to its answer.", {"": arrays.REQUEST}),
    "stage_duration_seconds": ("Where a 200's time went.", _STAGES),
    "batch_candidates": ("Candidates in each call of the model.", {"": arrays.BATCH}),
    "probability": ("Probabilities computed for answers.", {"": arrays.PROBABILITY}),
    "shadow_probability": ("Probabilities computed by a shadow.", {"": arrays.IN_SHADOW}),
}
# Arrays of two rows, each of which is a family of counters.
_PAIRS = {
    ("features", "feature"): {
        f"feature_{each}": f"Candidates scored with this feature {each}."
        for each in ("missing", "unknown")
    },
    ("calibration", "label"): {
        "predicted_clicks": "The sum of the probabilities of candidates shown.",
        "observed_clicks": "How many of those candidates had the label.",
    },
}


class AllWorkers(Collector):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._series: dict[str, Series] = {}
        """By file. They never change."""

    def collect(self) -> Iterator[Metric]:
        served = models(self._folder)
        for names in self._folder.glob("*.names"):
            if names.stem not in self._series:
                self._series[names.stem] = tuple(map(tuple, json.loads(names.read_bytes())))
        known = sorted({series[0][0] for series in self._series.values()} - {OTHER_VERSION})
        shown = {"", OTHER_VERSION, *known[-_NEWEST_VERSIONS:], *(each[0] for each in served)}
        yield from _of_versions(self._totals("version", shown))
        for (kind, label), families in _PAIRS.items():
            totals = self._totals(kind, shown)
            for row, (name, about) in enumerate(families.items()):
                yield _counter(
                    name, about, ["version", label], {k: v[row] for k, v in totals.items()}
                )
        yield from self._of_workers()
        labels = ["version", "provider", "precision", "role"]
        family = GaugeMetricFamily("crossrank_model_info", "What is being served.", labels=labels)
        for each in served:
            family.add_metric(each, 1)
        yield family

    def _totals(self, kind: str, versions: set[str]) -> dict[Labels, Doubles]:
        totals: dict[Labels, Doubles] = {}
        for file in self._folder.glob(f"*.{kind}"):
            if (series := self._series.get(file.stem)) and series[0][0] in versions:
                columns = np.fromfile(file).reshape(-1, len(series)).T
                for labels, column in zip(series, columns, strict=True):
                    totals[labels] = totals.get(labels, 0) + column
        return totals

    def _of_workers(self) -> Iterator[Metric]:
        workers = {file: np.fromfile(file) for file in self._folder.glob("*.worker")}
        total = dict(zip(arrays.SLOTS, np.sum(list(workers.values()), axis=0), strict=True))
        about = "Requests that were too slow to read in the worker."
        yield CounterMetricFamily("crossrank_requests_read_apart", about, total["read apart"])
        for name, (about, outcomes) in arrays.EVENTS.items():
            yield _counter(name, about, ["outcome"], {(o,): total[f"{name} {o}"] for o in outcomes})
        living = np.array([each for file, each in workers.items() if _is_alive(file)])
        yield GaugeMetricFamily(
            "crossrank_queue_candidates", "Candidates waiting.", living[:, 0].sum()
        )
        about, failing = "Buckets that are out of reach.", list(self._folder.glob(f"*{FAILING}"))
        yield GaugeMetricFamily("crossrank_buckets_failing", about, len(failing))
        # The workers share one copy of the counts. Without feedback there is none.
        latest, *sizes = living.max(axis=0)[1:5]
        for (name, about), size in zip(arrays.COUNTS.items(), sizes, strict=True):
            if sizes[-1]:
                yield GaugeMetricFamily(f"crossrank_{name}", about, size)
        if latest > 0:
            about, lag = "The age of the last impression that was counted.", time.time() - latest
            yield GaugeMetricFamily("crossrank_feedback_lag_seconds", about, max(lag, 0))


def _of_versions(totals: dict[Labels, Doubles]) -> Iterator[Metric]:
    every = {name: each.reshape(arrays.VERSION_SHAPE) for (name,), each in totals.items()}
    if len(every) > 1 and "" in every and not every[""].any():
        del every[""]
    versions = {name: each for name, each in every.items() if name or len(every) == 1}
    shadows = {name: each for name, each in every.items() if each[arrays.SHADOWED].any()}

    def by(values: Sequence[Any], row: int, of: dict[str, Doubles]) -> dict[Labels, float]:
        return {(n, str(v)): each[row, at] for n, each in of.items() for at, v in enumerate(values)}

    about, counts = (
        "Scoring requests. 499: the client left.",
        by(arrays.STATUSES, arrays.STATUS, every),
    )
    yield _counter("requests", about, ["version", "status"], counts)
    counts = by(arrays.SHADOW_OUTCOMES, arrays.SHADOWED, shadows)
    yield _counter("shadow_requests", "Requests for a shadow.", ["version", "outcome"], counts)
    counts = {(name,): each[arrays.BATCH, -1] for name, each in versions.items()}
    yield _counter("candidates", "Candidates scored for answers.", ["version"], counts)
    for title, (about, rows) in _HISTOGRAMS.items():
        labels = ["version", "stage"][: 1 + (len(rows) > 1)]
        family = HistogramMetricFamily(f"crossrank_{title}", about, labels=labels)
        for name, values in (shadows if title.startswith("shadow") else versions).items():
            for stage, row in rows.items():
                bounds = [*(str(float(bound)) for bound in arrays.BOUNDS[row]), "+Inf"]
                buckets = list(zip(bounds, values[row].cumsum(), strict=False))
                family.add_metric([name, stage], buckets, values[row, -1])
        yield family


def models(folder: Path) -> set[Labels]:
    """The version, provider, precision and role of all that living workers serve."""
    living = filter(_is_alive, folder.glob("*.info"))
    return {tuple(each) for file in living for each in json.loads(file.read_bytes())}


def _counter(name: str, about: str, labels: list[str], counts: Mapping[Labels, float]) -> Metric:
    family = CounterMetricFamily(f"crossrank_{name}", about, labels=labels)
    for values, count in counts.items():
        family.add_metric(values, count)
    return family


def _is_alive(file: Path) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(int(file.name.partition("-")[0]), 0)
        return True
    return False
