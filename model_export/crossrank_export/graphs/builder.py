"""Writes traced nodes as ONNX operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .trace import Array, Node


class GraphBuilder:
    """Values are named by strings. An array given to `op` becomes a constant."""

    def __init__(self) -> None:
        self.constants: list[onnx.TensorProto] = []
        self._names: dict[bytes, str] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []

    def input(self, name: str, dtype: type, shape: Sequence[int | str], doc: str) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape, doc))
        return name

    def op(self, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, value: np.ndarray | np.generic) -> str:
        """Equal constants share a name, which lets ONNX Runtime merge equal operators."""
        tensor = numpy_helper.from_array(np.asarray(value))
        content = tensor.SerializeToString()
        if content not in self._names:
            tensor.name = self._names[content] = f"constant_{len(self._names)}"
            self.constants.append(tensor)
        return self._names[content]

    def product(self, x: str, weight: Array, bias: Array | None, onto: str | None = None) -> str:
        """x weight + bias + onto. A product adds to a value for less than `Add` does."""
        if bias is not None and bias.any():
            if not onto:
                return self.op("Gemm", x, weight, bias)
            onto = self.op("Add", onto, bias)
        return self.op("Gemm", x, weight, onto) if onto else self.op("MatMul", x, weight)

    def apply(self, node: Node, *args: str) -> str:
        match node.op:
            case "linear":
                return self.product(args[0], node.weight, node.bias)
            case "shift":
                return self.op("Add", *args, node.bias)
            case "dot":
                # ReduceSum's order depends on a row's address, so equal rows would not tie.
                ones = np.ones((node.args[0].width, 1), np.float32)
                return self.op("MatMul", self.op("Mul", *args), ones)
            case "columns":
                bounds = (np.array([each]) for each in (node.start, node.start + node.width, 1))
                return self.op("Slice", *args, *bounds)
            case "Concat":
                return self.op("Concat", *args, axis=1)
            case "LayerNormalization":
                return self.op(node.op, *args, node.weight, node.bias)
        return self.op(node.op, *args)

    def finish(self, outputs: dict[str, str], shape: Sequence[int | str] | None) -> onnx.ModelProto:
        nodes = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        infos = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in outputs
        ]
        graph = helper.make_graph(
            self._nodes + nodes, "crossrank", self._inputs, infos, self.constants
        )
        domains = {node.domain for node in self._nodes}
        opsets = [helper.make_opsetid(domain, 1 if domain else 17) for domain in sorted(domains)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=8, producer_name="crossrank"
        )
