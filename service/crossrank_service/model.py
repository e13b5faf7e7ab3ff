"""One version, opened: its checksums checked, its graph loaded and its probes replayed."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .bundle.manifest import EMBEDDINGS, GRAPHS, PROBES, Manifest, Pause, Precision, no_pause
from .catalog import Catalog
from .encoder.embedding import Embeddings
from .encoder.jit import Ints
from .encoder.vocabulary import Vocabulary
from .errors import BundleError, ConfigError, ProviderError
from .request.decoder import Decoder
from .request.schema import Schema
from .runtime import Provider, TunedGraph, has_int8_dot_product
from .scorer import Probabilities, Scorer

ProviderChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "fp32", "int8"]
PROBE_TOLERANCE: dict[Precision, float] = {"fp32": 1e-5, "int8": 1e-3}
"""fp32 is held to what PyTorch gave, and int8 to what it gave where it was checked."""
NO_LIMIT = 2**31


class Model:
    scorer: Scorer
    provider: Provider
    precision: Precision

    def __init__(
        self,
        folder: Path,
        provider: ProviderChoice = "auto",
        precision: PrecisionChoice = "auto",
        pause: Pause = no_pause,
    ) -> None:
        self.folder, self.version = folder, folder.name
        self.manifest = Manifest.read(folder, verify=pause)
        features = self.manifest.features
        vocabulary = Vocabulary.load(features, folder)
        embeddings = Embeddings(features, np.load(folder / EMBEDDINGS, mmap_mode="r"))
        self.passed_over: list[str] = []
        """Why `auto` did not take a faster provider or precision."""
        choices = self._choices(provider, precision)
        for self.provider, self.precision in choices:
            pause()
            try:
                graph = TunedGraph(folder / GRAPHS[self.precision], self.provider)
                self.scorer = Scorer(vocabulary, embeddings, graph)
                self._replay_probes(pause)
                return
            except (ProviderError, BundleError) as error:
                if (self.provider, self.precision) == choices[-1]:
                    raise type(error)(str(error)) from None
                self.passed_over.append(str(error))

    def _choices(
        self, provider: ProviderChoice, precision: PrecisionChoice
    ) -> list[tuple[Provider, Precision]]:
        """What to try, best first. Nothing here depends on timing, so all workers agree."""
        if provider not in ("auto", "cpu", "cuda") or precision not in ("auto", *GRAPHS):
            raise ConfigError("provider is auto, cpu or cuda, and precision is auto, fp32 or int8")
        has_int8 = self.manifest.int8["kept"]
        if precision == "int8":
            if provider == "cuda":
                raise ConfigError("int8 runs on the CPU only; with CUDA, use precision fp32")
            if not has_int8:
                reason = self.manifest.int8["reason"]
                raise BundleError(f"version {self.version} has no int8 graph: {reason}")
            return [("cpu", "int8")]
        choices: list[tuple[Provider, Precision]] = [("cuda", "fp32")] * (provider != "cpu")
        if provider != "cuda":
            if precision == "auto" and has_int8 and has_int8_dot_product():
                choices.append(("cpu", "int8"))
            choices.append(("cpu", "fp32"))
        return choices

    def _replay_probes(self, pause: Pause) -> None:
        engine = Engine(self)
        where = f"{self.precision} on {self.provider}"
        for probe in json.loads((self.folder / PROBES).read_bytes()):
            pause()
            keys = engine.decoder.from_python(probe["request"]).keys
            try:
                found = engine.score_all(keys.cells)
            except Exception as error:  # ONNX Runtime's exceptions share no base of their own
                raise ProviderError(
                    f"version {self.version} does not run, {where}: {error}"
                ) from None
            gap = np.abs(found - probe[self.precision]).max()
            if not gap <= PROBE_TOLERANCE[self.precision]:
                raise BundleError(f"version {self.version} fails its probes by {gap:.2g}, {where}")


class Engine:
    """A model, a catalogue if there is one, and the decoder that goes with them.

    It never changes: a server swaps one for another, and a request keeps the one it began with.
    """

    def __init__(
        self,
        model: Model,
        catalog: Catalog | None = None,
        unused: Iterable[str] = (),
        max_candidates: int = NO_LIMIT,
    ) -> None:
        manifest = model.manifest
        features = manifest.features
        self.scorer, self.version, self.catalog = model.scorer, model.version, catalog
        self.model = model
        self._stock = catalog.stock if catalog else model.scorer.empty_stock
        schema = Schema(features, manifest.columns, unused)
        self.decoder = Decoder(schema, features, manifest.config.data.item, catalog, max_candidates)

    def score(self, cells: Ints, counts: NDArray[np.float64] | None = None) -> Probabilities:
        """Score one tile."""
        return self.scorer.score(self.decoder.as_served(cells), self._stock, counts)

    def score_all(self, cells: Ints) -> Probabilities:
        return self.scorer.score_all(self.decoder.as_served(cells), self._stock)
