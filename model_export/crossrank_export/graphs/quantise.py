"""One matrix product in 8 bits, with scales fixed at export so that no row affects another."""

from dataclasses import dataclass

import numpy as np

from .builder import GraphBuilder
from .trace import Array

_LARGEST_WEIGHT = 64
"""Without VNNI, x86 adds pairs of products in 16 bits. 2 * 255 * 64 fits, so every CPU agrees."""


@dataclass(frozen=True)
class InputRange:
    """What a product's input is expected to stay within. Values beyond it are clipped."""

    low: float
    high: float


def int8_product(
    graph: GraphBuilder, x: str, within: InputRange, weight: Array, bias: Array | None
) -> str:
    low, high = min(within.low, 0), max(within.high, 1e-12)
    scale = np.float32((high - low) / 255)
    zero = np.uint8(round(-low / scale))
    weight_scales = np.maximum(np.abs(weight).max(axis=0), 1e-12) / np.float32(_LARGEST_WEIGHT)
    rounded = np.rint(weight / weight_scales).astype(np.int8)
    quantised = graph.op("QuantizeLinear", x, scale, zero)
    arguments = [rounded, scale, weight_scales, zero, "", *([] if bias is None else [bias])]
    return graph.op("MatMulIntegerToFloat", quantised, *arguments, domain="com.microsoft")
