"""ONNX Runtime: a session on the provider that was asked for, and on no other."""

import ctypes
import math
import os
import sys
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import onnxruntime as ort

from ..errors import ProviderError
from ..native.kernel import Floats, Indices
from .envelope import Envelope

Provider = Literal["cpu", "cuda"]
ONE_REQUEST_ROWS = 48
"""From about this many candidates on, a request is scored faster by the graph for one request."""
_RUN_ROWS = 320
"""With more rows a call, a graph's values would leave the CPU's cache."""
CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"

ort.disable_telemetry_events()  # for a program that loaded ONNX Runtime before crossrank


def open_session(
    graph: Path | bytes, provider: Provider = "cpu", exact_sums: bool = True
) -> ort.InferenceSession:
    options, name = ort.SessionOptions(), graph.name if isinstance(graph, Path) else "a graph"
    if isinstance(graph, Path):  # by its bytes, as ONNX Runtime takes only names that are UTF-8
        folder = os.fsencode(graph.parent)
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
        graph = graph.read_bytes()
    # Without VNNI, x86 sums 8-bit products in 16 bits, which saturate, unless it is told not to.
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_sums)))
    # The default pool is sized from the host, not from a container's quota, and spins when idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Memory patterns are cached for each input shape, and batches have every shape.
    options.enable_mem_pattern = False
    options.log_severity_level = 3
    if provider == "cpu":
        try:
            return ort.InferenceSession(graph, options, [_CPU], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's exceptions share no base of their own
            raise ProviderError(f"ONNX Runtime cannot load {name}: {error}") from None
    try:
        with redirect_stdout(sys.stderr):
            ort.preload_dlls()  # where pip put them; a build may list CUDA only once they load
        if CUDA not in ort.get_available_providers():
            raise RuntimeError(_why_cuda_does_not_load())
        # TF32 moves probabilities by 1e-3. Fallback would go on to the CPU, at load or mid-run.
        providers = [(CUDA, {"use_tf32": "0"})]
        session = ort.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:
        raise ProviderError(f"CUDA did not come up: {error}") from None
    if CUDA not in session.get_providers():
        raise ProviderError(f"CUDA did not come up: {_why_cuda_does_not_load()}")
    return session


def _why_cuda_does_not_load() -> str:
    library = Path(ort.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    if not library.exists():
        return "this ONNX Runtime is a CPU build; replace onnxruntime with onnxruntime-gpu"
    try:
        ctypes.CDLL("libcuda.so.1")
        ctypes.CDLL(
            str(library.with_name("libonnxruntime_providers_shared.so")), ctypes.RTLD_GLOBAL
        )
        ctypes.CDLL(str(library))
    except OSError as error:
        return f"{error}; it needs an NVIDIA driver, CUDA and cuDNN"
    return "ONNX Runtime fell back to the CPU; its own message above has the cause"


class Graph(Protocol):
    def logits(
        self, contexts: Floats, candidates: Floats, owner: Indices, products: Floats | None = None
    ) -> Floats:
        """From context vectors, candidate vectors and each one's context, [rows, labels].

        `owner` never falls. The candidates' `products`, from `FirstProducts`, may save some work.
        """


def _runs(start: int, end: int) -> list[slice]:
    """These rows, in even parts for a call each."""
    if end - start <= _RUN_ROWS:
        return [slice(start, end)] if start < end else []
    size = math.ceil((end - start) / math.ceil((end - start) / _RUN_ROWS))
    return [slice(at, min(at + size, end)) for at in range(start, end, size)]


class TunedGraph:
    def __init__(self, graph: Path | bytes, exact_sums: bool = True) -> None:
        self._run = open_session(graph, "cpu", exact_sums).run

    def logits(
        self, contexts: Floats, candidates: Floats, owner: Indices, products: Floats | None = None
    ) -> Floats:
        if len(owner) > _RUN_ROWS:
            found = []
            for rows in _runs(0, len(owner)):
                first, last = owner[rows][[0, -1]].tolist()
                own = contexts[first : last + 1], candidates[rows], owner[rows] - np.int32(first)
                found.append(self.logits(*own))
            return np.concatenate(found)
        inputs = {"contexts": contexts, "candidates": candidates, "owner": owner}
        return self._run(["logit"], inputs)[0]  # type: ignore[no-any-return]


class FirstProducts:
    """The part of a graph for one request that needs no context."""

    def __init__(self, graph: Path) -> None:
        session = open_session(graph, exact_sums=False)
        self._run, self.width = session.run, int(session.get_outputs()[0].shape[1])

    def of(self, candidates: Floats) -> Floats:
        return self._run(["products"], {"candidates": candidates})[0]  # type: ignore[no-any-return]


class OneRequestGraph:
    """It takes the requests of a tile in turn."""

    def __init__(self, graph: Path, first: FirstProducts | None) -> None:
        self._run, self._first = open_session(graph, exact_sums=False).run, first

    def logits(
        self, contexts: Floats, candidates: Floats, owner: Indices, products: Floats | None = None
    ) -> Floats:
        if self._first and products is None:
            products = self._first.of(candidates)
        ends, found = owner.searchsorted(np.arange(len(contexts) + 1)).tolist(), []
        for at, (start, end) in enumerate(pairwise(ends)):
            for rows in _runs(start, end):
                inputs = {"contexts": contexts[at : at + 1], "candidates": candidates[rows]}
                if products is not None:
                    inputs["products"] = products[rows]
                found += self._run(["logit"], inputs)
        return found[0] if len(found) == 1 else np.concatenate(found)


class GraphPair:
    """Two forms of one graph, which differ only in how they round: for small requests and large."""

    def __init__(self, for_any: Graph, for_one: Graph) -> None:
        self._for_any, self._for_one = for_any, for_one

    def logits(
        self, contexts: Floats, candidates: Floats, owner: Indices, products: Floats | None = None
    ) -> Floats:
        graph = self._for_one if len(owner) >= ONE_REQUEST_ROWS * len(contexts) else self._for_any
        return graph.logits(contexts, candidates, owner, products)


class GuardedGraph:
    """The int8 graph for each row within its envelope, and the fp32 graph for any other."""

    def __init__(self, int8: Graph, envelope: Envelope, fp32: Graph) -> None:
        self._int8, self._envelope, self._fp32 = int8, envelope, fp32

    def logits(
        self, contexts: Floats, candidates: Floats, owner: Indices, products: Floats | None = None
    ) -> Floats:
        beyond = self._envelope.beyond(contexts, candidates, owner)
        if beyond is not None and beyond.all():
            return self._fp32.logits(contexts, candidates, owner)
        logits = self._int8.logits(contexts, candidates, owner, products)
        if beyond is not None:
            logits[beyond] = self._fp32.logits(contexts, candidates[beyond], owner[beyond])
        return logits
