"""Prometheus metrics, exact across workers.

Each worker adds to memory-mapped arrays of its own, which outlive it, and a scrape sums them.
prometheus-client only writes the page: its multiprocess mode takes a lock and a Python call for
each value, and every candidate's probability is one.
"""

import json
import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from prometheus_client import generate_latest

from ..model.rollout import Role
from ..model.version import ModelVersion
from ..native.kernel import Doubles
from . import metric_arrays as arrays
from .metric_arrays import SLOTS
from .metrics_page import AllWorkers, Series, models


class VersionMetrics:
    def __init__(self, values: Doubles) -> None:
        self._values = values
        self.answered = partial(arrays.answered, values)
        """A 200, with when it reached each stage."""
        self.scored = partial(arrays.scored, values, arrays.PROBABILITY)
        self.shadow_scored = partial(arrays.scored, values, arrays.IN_SHADOW)

    def refused(self, status: int) -> None:
        self._values[arrays.STATUS, arrays.STATUSES.index(status)] += 1

    def shadowed(self, outcome: str) -> None:
        self._values.data[arrays.SHADOWED, arrays.SHADOW_OUTCOMES.index(outcome)] += 1


class Metrics:
    """One worker's side. Each value is written by one thread only."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._all = folder, AllWorkers(folder)
        self._name = f"{os.getpid()}-{uuid.uuid4().hex}"
        self._files: dict[str, bytes | Doubles] = {}
        self._behind: set[str] = set()
        """Files that could not be written, and those that are now mere copies of an array."""
        self._own = self._mapped(f"{self._name}.worker", (len(SLOTS),)).data
        self._arrays: dict[tuple[str, Series], Doubles] = {}
        self.of_no_version = self.of_version("")
        spare = VersionMetrics(np.zeros(arrays.VERSION_SHAPE))  # compile now, not in a request
        spare.answered(*[0.0] * 6)
        spare.scored(np.zeros(1))

    def _mapped(self, name: str, shape: tuple[int, ...]) -> Doubles:
        draft = self._folder / f"{name}.draft"
        draft.write_bytes(np.zeros(shape).tobytes())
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
        own = set(self._files)
        for name in self._behind | (own - set(os.listdir(self._folder))):  # noqa: PTH208
            self._write(name, self._files[name])

    def set_queued(self, candidates: int) -> None:
        self._own[0] = candidates

    def set_counts(self, latest: float, keys: float, size_bytes: int, limit_keys: int) -> None:
        """`latest` is the time of the last impression."""
        np.asarray(self._own)[1:5] = latest, keys, size_bytes, limit_keys

    def count(self, event: str, outcome: str, times: int = 1) -> None:
        self._own[SLOTS.index(f"{event} {outcome}")] += times

    def count_read_apart(self) -> None:
        self.count("read", "apart")

    def of_version(self, version: str) -> VersionMetrics:
        return VersionMetrics(self._array("version", ((version,),), arrays.VERSION_SHAPE))

    def feature_counts(self, version: str, features: Sequence[str]) -> Doubles:
        """Where to count these features' missing (row 0) and unknown (row 1) values."""
        return self._array("features", tuple((version, f) for f in features), (2, len(features)))

    def calibration(self, version: str, labels: Sequence[str]) -> Doubles:
        """Where to add up each label's predicted (row 0) and observed (row 1) clicks."""
        return self._array("calibration", tuple((version, n) for n in labels), (2, len(labels)))

    def _array(self, kind: str, series: Series, shape: tuple[int, int]) -> Doubles:
        if (kind, series) not in self._arrays:
            name = f"{self._name}-{uuid.uuid4().hex}"
            self._write(f"{name}.names", json.dumps(series).encode())
            self._arrays[kind, series] = self._mapped(f"{name}.{kind}", shape)
        return self._arrays[kind, series]

    def set_models(self, by_role: Mapping[Role, ModelVersion]) -> None:
        about = [(each.name, each.provider, each.precision, role) for role, each in by_role.items()]
        self._write(f"{self._name}.info", json.dumps(about).encode())

    def versions_served(self, role: Role | None = None) -> set[str]:
        """By any living worker."""
        return {version for version, *_, own in models(self._folder) if role in (None, own)}

    def page(self) -> bytes:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self.restore()
        return generate_latest(self._all)
