"""One version, opened: its checksums checked, its graph loaded and its probes replayed."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from ..errors import BundleError, ConfigError, ProviderError
from ..features.embedding import Embeddings
from ..features.vocabulary import Vocabulary
from ..native.cpu import has_int8_dot_product
from . import format1
from .envelope import Envelope
from .manifest import EMBEDDINGS, FOR_ONE_REQUEST, GRAPHS, Manifest, Pause, Precision, no_pause
from .predictor import Predictor
from .probes import Probes
from .runtime import Graph, GraphPair, GuardedGraph, OneRequestGraph, Provider, TunedGraph

ProviderChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "fp32", "int8"]


class ModelVersion:
    predictor: Predictor
    provider: Provider
    precision: Precision

    def __init__(
        self,
        folder: Path,
        provider: ProviderChoice = "auto",
        precision: PrecisionChoice = "auto",
        pause: Pause = no_pause,
    ) -> None:
        self.folder, self.name, self._pause = folder, folder.name, pause
        self.manifest = Manifest.read(folder, verify=pause)
        features = self.manifest.features
        self._vocabulary = Vocabulary.load(features, folder)
        self._embeddings = Embeddings(features, np.load(folder / EMBEDDINGS, mmap_mode="r"))
        self._probes = Probes(folder, self.manifest)
        self.passed_over: list[str] = []
        """Why `auto` did not take a faster provider or precision."""
        choices = self._choices(provider, precision)
        for self.provider, self.precision in choices:
            try:
                self.predictor = self._predictor(self._graph())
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
                raise BundleError(f"version {self.name} has no int8 graph: {reason}")
            return [("cpu", "int8")]
        choices: list[tuple[Provider, Precision]] = [("cuda", "fp32")] * (provider != "cpu")
        if provider == "cuda":
            return choices
        if precision == "auto":
            if not has_int8:
                self.passed_over.append(f"there is no int8 graph: {self.manifest.int8['reason']}")
            elif self.manifest.saturates and not has_int8_dot_product():
                self.passed_over.append(
                    "this version's int8 graph is quick only with VNNI; `crossrank export` writes "
                    "one for every CPU"
                )
            else:
                choices.append(("cpu", "int8"))
        return [*choices, ("cpu", "fp32")]

    def _graph(self) -> Graph:
        manifest, graph = self.manifest, self._checked(self.precision)
        if self.precision == "fp32" or not any(each.is_bag for each in manifest.features):
            return graph
        bounds = manifest.envelope
        if manifest.format == 1:
            # With exact sums, whatever its probes hold: a long list would saturate past the limits.
            graph, bounds = (
                TunedGraph(self.folder / GRAPHS["int8"]),
                format1.envelope(self._embeddings),
            )
        return GuardedGraph(graph, Envelope(manifest.features, bounds), self._checked("fp32"))

    def _checked(self, precision: Precision) -> Graph:
        if precision == "int8" and self.manifest.format == 1:
            # Its probes hold what its exporter's CPU gave, saturated sums and all.
            with suppress(BundleError):
                return self._probed(TunedGraph, GRAPHS[precision], precision, exact_sums=False)
        graph = self._probed(TunedGraph, GRAPHS[precision], precision, self.manifest.saturates)
        if self.provider == "cpu" and (self.folder / (name := FOR_ONE_REQUEST[precision])).exists():
            return GraphPair(
                graph, self._probed(OneRequestGraph, name, precision, exact_sums=False)
            )
        return graph

    def _probed(
        self, kind: type[TunedGraph], name: str, precision: Precision, exact_sums: bool
    ) -> Graph:
        self._pause()
        graph = kind(self.folder / name, self.provider, exact_sums)
        self._probes.replay(self._predictor(graph), precision, self.provider, self._pause)
        return graph

    def _predictor(self, graph: Graph) -> Predictor:
        return Predictor(
            self._vocabulary,
            self._embeddings,
            graph,
            self.manifest.config.data.labels,
            self.manifest.parents,
        )
