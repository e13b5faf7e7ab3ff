"""The Open Inference Protocol (KServe v2) with its binary tensor extension."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from ..errors import MalformedError, RequestError, UnknownModelError
from ..inputs.request_types import MAX_REQUEST_ID, Scalar
from ..inputs.requests import Query, explain_json_error
from ..inputs.tensors import Tensor, read_tensors
from ..model.predictor import named
from ..model.version import ModelVersion
from ..serving.batcher import Scores
from ..serving.servable import Servable
from .scoring import Exchange, encode_json

INFER_ROUTE = re.compile(rb"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer(?:\?|$)")
_LENGTH_HEADER = b"inference-header-content-length"
_HEAVY_BINARY_BYTES = 1 << 20
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class _Parameters(msgspec.Struct, gc=False):
    binary_data_size: _Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class _Input(msgspec.Struct, gc=False):
    name: str
    shape: Annotated[list[_Size], msgspec.Meta(max_length=2)]
    datatype: str
    parameters: _Parameters | None = None
    data: list[Scalar | list[Scalar]] | None = None


class _Output(msgspec.Struct, gc=False):
    name: str
    parameters: _Parameters | None = None


class InferRequest(msgspec.Struct, gc=False):
    inputs: list[_Input]
    id: str | None = None
    parameters: _Parameters | None = None
    outputs: list[_Output] | None = None


_decode = msgspec.json.Decoder(InferRequest).decode


def check_model(own_name: str, name: str) -> None:
    if name != own_name:
        raise UnknownModelError(f"the model here is {own_name!r}")


def metadata(name: str, version: ModelVersion, versions: list[str]) -> dict[str, Any]:
    signature = version.manifest.signature
    inputs = [
        {
            "name": name,
            "datatype": "FP64" if field.type in ("number", "vector") else "BYTES",
            "shape": [-1, field.length] if field.length else [-1],
        }
        for name, field in signature.inputs().items()
    ]
    return {
        "name": name,
        "versions": versions,
        "platform": "onnxruntime_onnx",
        "inputs": inputs,
        "outputs": [
            {"name": each, "datatype": "FP32", "shape": [-1]}
            for each in named(dict.fromkeys(signature.labels))
        ],
    }


def configuration(about: dict[str, Any]) -> dict[str, Any]:
    """`metadata`, as Triton's `ModelConfig`. With no batch dimension, a request may be any size."""

    def tensor(name: str, datatype: str, shape: list[int]) -> dict[str, Any]:
        kind = "STRING" if datatype == "BYTES" else datatype
        return {"name": name, "data_type": f"TYPE_{kind}", "dims": shape}

    return {
        "name": about["name"],
        "platform": about["platform"],
        "backend": "onnxruntime",
        "max_batch_size": 0,
        "input": [tensor(**each) | {"optional": True} for each in about["inputs"]],
        "output": [tensor(**each) for each in about["outputs"]],
    }


class InferExchange(Exchange):
    name: str = ""
    """The model's."""
    asked_for: str = ""

    def is_heavy(self) -> bool:
        in_binary = _LENGTH_HEADER in self.request.headers
        return len(self.body) > _HEAVY_BINARY_BYTES if in_binary else super().is_heavy()

    def read(self, servable: Servable, traced: bool) -> Query:
        check_model(self.name, self.asked_for)
        body = memoryview(self.body).toreadonly()
        try:
            length = int(self.request.headers.get(_LENGTH_HEADER, len(body)))
        except ValueError:
            raise MalformedError(f"{_LENGTH_HEADER.decode()} is not a number") from None
        if not 0 <= length <= len(body):
            raise MalformedError(f"{_LENGTH_HEADER.decode()} is not within the body's length")
        try:
            infer = _decode(body[:length])
        except (ValueError, RecursionError) as error:
            raise RequestError(str(explain_json_error(body[:length], error))) from None

        names = list(named(dict.fromkeys(servable.predictor.labels)))
        by_default, in_binary = bool(infer.parameters and infer.parameters.binary_data_output), {}
        for output in infer.outputs or map(_Output, names):
            if output.name not in names:
                raise RequestError(f"the only output is {' or '.join(map(repr, names))}")
            own = output.parameters.binary_data if output.parameters else None
            in_binary[output.name] = by_default if own is None else own
        query = read_tensors(servable.reader, list(_tensors(infer, body[length:])), traced)
        query.reply = infer.id, in_binary
        if infer.id and b"x-request-id" not in self.request.headers:
            query.own_id = infer.id[:MAX_REQUEST_ID]
        return query

    def prepare(self, servable: Servable, query: Query, scores: Scores) -> None:
        outputs, data, by_name = [], b"", named(scores)
        echoed_id, wanted = query.reply
        for name, in_binary in wanted.items():
            values = by_name[name]
            how = (
                {"parameters": {"binary_data_size": 4 * len(values)}}
                if in_binary
                else {"data": values}
            )
            outputs.append({"name": name, "datatype": "FP32", "shape": [len(values)], **how})
            data += np.array(values, "<f4").tobytes() if in_binary else b""
        answer: dict[str, Any] = {"model_name": self.name, "model_version": servable.version.name}
        answer |= {"outputs": outputs} | ({} if echoed_id is None else {"id": echoed_id})
        if query.resolution.absent:
            answer["parameters"] = {"absent": ",".join(query.resolution.absent)}
        head = encode_json(answer)
        self.answer = head + data
        if any(wanted.values()):
            self.headers = b"content-type: application/octet-stream\r\n%b: %d\r\n" % (
                _LENGTH_HEADER,
                len(head),
            )


def _tensors(infer: InferRequest, binary: memoryview) -> Iterator[Tensor]:
    for each in infer.inputs:
        size = (each.parameters and each.parameters.binary_data_size) or 0
        if size > len(binary):
            raise RequestError(f"input {each.name[:200]!r}: the body ends before its binary data")
        raw, binary = np.frombuffer(binary[:size], np.uint8), binary[size:]
        yield Tensor(each.name, each.shape, each.datatype, each.data, raw)
