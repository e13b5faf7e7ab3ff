"""One matrix product in 8 bits, with scales fixed at export so that no row affects another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .builder import GraphBuilder
from .trace import Array


@dataclass(frozen=True)
class Int8Product:
    scale: np.float32
    zero: np.uint8
    weight: NDArray[np.int8]
    weight_scales: Array

    def write(self, graph: GraphBuilder, x: str, bias: Array | None) -> str:
        quantised = graph.op("QuantizeLinear", x, self.scale, self.zero)
        arguments = [self.weight, self.scale, self.weight_scales, self.zero, ""]
        arguments += [] if bias is None else [bias]
        return graph.op("MatMulIntegerToFloat", quantised, *arguments, domain="com.microsoft")


def quantise(inputs: Array, weight: Array, headroom: float) -> Int8Product:
    low, high = headroom * min(inputs.min(), 0), headroom * max(inputs.max(), 1e-12)
    scale = np.float32((high - low) / 255)
    weight_scales = np.maximum(np.abs(weight).max(axis=0), 1e-12) / np.float32(127)
    rounded = np.rint(weight / weight_scales).astype(np.int8)
    return Int8Product(scale, np.uint8(round(-low / scale)), rounded, weight_scales)
