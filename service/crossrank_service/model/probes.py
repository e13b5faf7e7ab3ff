"""`probes.json`: requests, with what each graph gave for them where it was exported.

With several labels, the probabilities of each follow those of the one before.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BundleError, ProviderError
from ..inputs.requests import RequestReader
from . import format1
from .manifest import PROBES, Manifest, Pause, Precision
from .predictor import Predictor

TOLERANCE: dict[Precision, float] = {"fp32": 1e-5, "int8": 1e-3}
"""fp32 is held to what PyTorch gave, and int8 to what it gave where it was checked."""


def read_probes(folder: Path, manifest: Manifest) -> list[dict[str, Any]]:
    probes: list[dict[str, Any]] = json.loads((folder / PROBES).read_bytes())
    if manifest.format == 1:
        for probe in probes:
            probe["request"] = format1.request(probe["request"], manifest.features)
    return probes


class Probes:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        reader, self._version = RequestReader(manifest.signature), f"version {folder.name}"
        self._probes = [
            (reader.from_python(probe["request"]).resolution.batch, probe)
            for probe in read_probes(folder, manifest)
        ]

    def replay(
        self, predictor: Predictor, precision: Precision, provider: str, pause: Pause
    ) -> None:
        where = f"{precision} on {provider}"
        for batch, probe in self._probes:
            pause()
            try:
                found = np.concatenate(list(predictor.predict(batch).values()))
            except Exception as error:  # ONNX Runtime's exceptions share no base of their own
                raise ProviderError(f"{self._version} does not run, {where}: {error}") from None
            gap = np.abs(found - probe[precision]).max()
            if not gap <= TOLERANCE[precision]:
                raise BundleError(f"{self._version} fails its probes by {gap:.2g}, {where}")
