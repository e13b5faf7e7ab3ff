"""ONNX Runtime: a session on the provider that was asked for, and on no other."""

import ctypes
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

import onnxruntime as ort
from llvmlite.binding import get_host_cpu_features

from .encoder.jit import Floats, Indices
from .errors import ProviderError

Provider = Literal["cpu", "cuda"]
_CUDA = "CUDAExecutionProvider"

ort.disable_telemetry_events()  # for a program that loaded ONNX Runtime before crossrank


def has_int8_dot_product() -> bool:
    """Without these instructions, 8-bit products are slow and their sums saturate."""
    features = get_host_cpu_features()
    return any(features.get(name) for name in ("avx512vnni", "avxvnni", "dotprod"))


def open_session(graph: Path | bytes, provider: Provider = "cpu") -> ort.InferenceSession:
    options = ort.SessionOptions()
    # The default pool is sized from the host, not from a container's quota, and spins when idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Memory patterns are cached for each input shape, and batches have every shape.
    options.enable_mem_pattern = False
    options.log_severity_level = 3
    if provider == "cpu":
        return ort.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
    if _CUDA not in ort.get_available_providers():
        raise ProviderError(
            "CUDA is not available: this ONNX Runtime is a CPU build; "
            "replace onnxruntime with onnxruntime-gpu"
        )
    try:
        with redirect_stdout(sys.stderr):
            ort.preload_dlls()  # finds CUDA and cuDNN where pip put them
        # TF32 moves probabilities by 1e-3. Fallback would go on to the CPU, at load or mid-run.
        providers = [(_CUDA, {"use_tf32": "0"})]
        session = ort.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no base of their own
        raise ProviderError(f"CUDA did not come up: {error}") from None
    if _CUDA not in session.get_providers():
        raise ProviderError(f"CUDA did not come up: {_why_cuda_does_not_load()}")
    return session


def _why_cuda_does_not_load() -> str:
    try:
        library = Path(ort.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
        ctypes.CDLL("libcuda.so.1")
        ctypes.CDLL(
            str(library.with_name("libonnxruntime_providers_shared.so")), ctypes.RTLD_GLOBAL
        )
        ctypes.CDLL(str(library))
    except OSError as error:
        return f"{error}; it needs an NVIDIA driver, CUDA and cuDNN"
    return "ONNX Runtime fell back to the CPU; its own message above has the cause"


class TunedGraph:
    """A tuned graph: context vectors, candidate vectors and each candidate's context -> logits."""

    def __init__(self, graph: Path | bytes, provider: Provider = "cpu") -> None:
        self._run = open_session(graph, provider).run

    def logits(self, contexts: Floats, candidates: Floats, owner: Indices) -> Floats:
        inputs = {"contexts": contexts, "candidates": candidates, "owner": owner}
        return self._run(["logit"], inputs)[0].reshape(-1)  # type: ignore[no-any-return]
