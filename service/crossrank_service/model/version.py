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
from .device import DevicePredictor
from .envelope import Envelope
from .manifest import (
    EMBEDDINGS,
    FIRST_PRODUCTS,
    FOR_ONE_REQUEST,
    GRAPHS,
    PLAIN_GRAPH,
    Manifest,
    Pause,
    Precision,
    no_pause,
)
from .predictor import Predictor
from .probes import Probes
from .runtime import (
    FirstProducts,
    Graph,
    GraphPair,
    GuardedGraph,
    OneRequestGraph,
    Provider,
    TunedGraph,
    open_session,
)

ProviderChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "fp32", "int8"]
_FEWEST_MULTIPLY_ADDS_FOR_CUDA = 500_000
"""A core does so many for 100 candidates in about a millisecond. Below it, reading the request is
most of the work, and a GPU's round trip is not repaid."""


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
        mapped: bool = True,
    ) -> None:
        """Unless `mapped`, it reads its tables into memory, and then no change to them matters."""
        self.is_mapped = mapped
        mode: Literal["r"] | None = "r" if mapped else None
        self.folder, self.name, self._pause = folder, folder.name, pause
        self.manifest = Manifest.read(folder, verify=pause)
        features = self.manifest.features
        self._vocabulary = Vocabulary.load(features, folder, mode)
        (table := np.load(folder / EMBEDDINGS, mode)).setflags(write=False)
        self._embeddings = Embeddings(features, table)
        self._probes = Probes(folder, self.manifest)
        self.passed_over: list[str] = []
        """Why `auto` did not take a faster provider or precision."""
        choices = self._choices(provider, precision)
        for self.provider, self.precision in choices:
            self._first: FirstProducts | None = None
            try:
                self.predictor = (
                    self._on_device() if self.provider == "cuda" else self._predictor(self._graph())
                )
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
        choices: list[tuple[Provider, Precision]] = []
        if provider == "cuda":
            return [("cuda", "fp32")]
        if provider == "auto":
            share = self.manifest.int8.get("share_of_work", 1) if precision == "auto" else 1
            if self.manifest.training["multiply_adds"] * share >= _FEWEST_MULTIPLY_ADDS_FOR_CUDA:
                choices.append(("cuda", "fp32"))
            else:
                self.passed_over.append("the model is too small to gain from CUDA")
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

    def _on_device(self) -> Predictor:
        session, manifest = open_session(self.folder / PLAIN_GRAPH, "cuda"), self.manifest
        predictor = DevicePredictor(
            self._vocabulary,
            self._embeddings,
            session,
            manifest.config.data.labels,
            manifest.parents,
        )
        self._probes.replay(predictor, "fp32", "cuda", self._pause)
        return predictor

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
        self._pause()
        file = self.folder / GRAPHS[precision]
        if precision == "int8" and self.manifest.format == 1:
            # Its probes hold what its exporter's CPU gave, saturated sums and all.
            with suppress(BundleError):
                return self._probed(TunedGraph(file, exact_sums=False), precision)
        graph = self._probed(TunedGraph(file, self.manifest.saturates), precision)
        if not (file := self.folder / FOR_ONE_REQUEST[precision]).exists():
            return graph
        first = None
        if precision in FIRST_PRODUCTS and (self.folder / FIRST_PRODUCTS[precision]).exists():
            first = FirstProducts(self.folder / FIRST_PRODUCTS[precision])
        pair = GraphPair(graph, self._probed(OneRequestGraph(file, first), precision))
        self._first = self._first or first
        return pair

    def _probed(self, graph: Graph, precision: Precision) -> Graph:
        self._probes.replay(self._predictor(graph), precision, self.provider, self._pause)
        return graph

    def _predictor(self, graph: Graph) -> Predictor:
        return Predictor(
            self._vocabulary,
            self._embeddings,
            graph,
            self.manifest.config.data.labels,
            self.manifest.parents,
            self._first,
        )
