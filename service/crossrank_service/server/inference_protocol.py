"""The Open Inference Protocol (KServe v2) with its binary tensor extension.

Tensors become the columns of an ordinary request. One that has a single row, beside others that
have more, is the context.
"""

import math
import re
from itertools import chain
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
import numpy as np

from ..encoder.jit import kernel
from ..errors import MalformedError, RequestError, TooLargeError, UnknownModelError
from ..model import Engine
from ..request.decoder import Query
from .connection import JSON, Request
from .scoring import encode_json
from .settings import Settings

_ROUTE = re.compile(rb"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer(?:\?|$)")
_LENGTH_HEADER = b"inference-header-content-length"
_DTYPES = {
    "BOOL": "?",
    **{f"INT{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
}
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
    data: list[Any] | None = None


class _Output(msgspec.Struct, gc=False):
    name: str
    parameters: _Parameters | None = None


class InferRequest(msgspec.Struct, gc=False):
    inputs: list[_Input]
    id: str | None = None
    parameters: _Parameters | None = None
    outputs: list[_Output] | None = None


def model_name(settings: Settings) -> str:
    return settings.model.resolve().name


def check_model(settings_name: str, engine: Engine, name: str, version: str | None) -> None:
    if name != settings_name or version not in (None, "", engine.version):
        raise UnknownModelError(f"the model here is {settings_name!r}, version {engine.version}")


def metadata(name: str, engine: Engine) -> dict[str, Any]:
    inputs = [
        {"name": each.name, "datatype": "FP64" if each.type == "number" else "BYTES", "shape": [-1]}
        for each in engine.model.manifest.features
        if each.serve_as is None
    ]
    return {
        "name": name,
        "versions": [engine.version],
        "platform": "onnxruntime_onnx",
        "inputs": inputs,
        "outputs": [{"name": "probability", "datatype": "FP32", "shape": [-1]}],
    }


class Infer:
    error_keys: tuple[str, ...] = ("error", "detail")

    def __init__(self, settings: Settings) -> None:
        self._name, self._max_rows = model_name(settings), settings.max_candidates
        self._decode = msgspec.json.Decoder(InferRequest).decode
        self.route = _ROUTE.match
        _strings(np.frombuffer(bytes(4), np.uint8), 1)  # compile now, not during a request

    def decode(self, engine: Engine, request: Request) -> tuple[Query, tuple[str | None, bool]]:
        name, version = (unquote(part or b"") for part in self.route(request.url).groups())  # type: ignore[union-attr]
        check_model(self._name, engine, name, version)
        body = memoryview(request.body).toreadonly()
        try:
            at = int(request.headers.get(_LENGTH_HEADER, len(body)))
            infer = self._decode(body[:at])
        except msgspec.ValidationError as error:
            raise RequestError(str(error)) from None
        except (ValueError, RecursionError) as error:
            raise MalformedError(f"the body is not valid JSON: {error}") from None

        columns: dict[str, list[Any]] = {}
        for tensor in infer.inputs:
            size = (tensor.parameters and tensor.parameters.binary_data_size) or 0
            if tensor.name in columns:
                raise RequestError(f"input {tensor.name[:200]!r} is given twice")
            columns[tensor.name] = self._values(
                tensor, np.frombuffer(body[at : at + size], np.uint8)
            )
            at += size
        context = {}
        if any(len(values) > 1 for values in columns.values()):
            context = {
                name: columns.pop(name)[0] for name in list(columns) if len(columns[name]) == 1
            }
        query = engine.decoder.from_python({"context": context, "candidates": columns})
        if query.unknown:
            raise RequestError(f"the catalogue lacks these ids: {query.unknown[:10]}")

        binary = bool(infer.parameters and infer.parameters.binary_data_output)
        for output in infer.outputs or ():
            if output.name != "probability":
                raise RequestError("the only output is 'probability'")
            if output.parameters and output.parameters.binary_data is not None:
                binary = output.parameters.binary_data
        return query, (infer.id, binary)

    def _values(self, tensor: _Input, raw: np.ndarray) -> list[Any]:
        """One value for each row; a row of several is a list."""
        place, count = f"input {tensor.name[:200]!r}", math.prod(tensor.shape)
        rows, width = (*tensor.shape, 1, 1)[:2]
        if rows > self._max_rows:
            raise TooLargeError(f"{place}: {rows:,} rows are over the limit of {self._max_rows:,}")
        if not width:
            raise RequestError(f"{place}: a row needs at least one value")
        if tensor.datatype != "BYTES" and tensor.datatype not in _DTYPES:
            raise RequestError(f"{place}: the datatype is not BYTES, BOOL or a number's")
        try:
            values = tensor.data
            if values is None and tensor.datatype == "BYTES":
                values = _strings(raw, count)
            elif values is None:
                values = raw.view(_DTYPES[tensor.datatype]).tolist()
            elif values and len(tensor.shape) == 2 and type(values[0]) is list:
                values = list(chain.from_iterable(values))
        except (ValueError, TypeError):
            raise RequestError(
                f"{place}: the data is not {tensor.datatype}, in UTF-8 if text"
            ) from None
        if len(values) != count:
            raise RequestError(f"{place}: its shape has {count} values, and its data {len(values)}")
        return (
            values
            if width == 1
            else [values[row * width : (row + 1) * width] for row in range(rows)]
        )

    def encode(
        self, version: str, query: Query, scores: list[float], note: tuple[str | None, bool]
    ) -> tuple[bytes, bytes]:
        request_id, binary = note
        data = np.array(scores, "<f4").tobytes() if binary else b""
        output: dict[str, Any] = {"name": "probability", "datatype": "FP32", "shape": [len(scores)]}
        output |= {"parameters": {"binary_data_size": len(data)}} if binary else {"data": scores}
        answer: dict[str, Any] = {"model_name": self._name, "model_version": version}
        answer |= {"outputs": [output]} | ({} if request_id is None else {"id": request_id})
        if query.absent:
            answer["parameters"] = {"absent": ",".join(query.absent)}
        head = encode_json(answer)
        if not binary:
            return head, JSON
        lines = b"content-type: application/octet-stream\r\n%b: %d\r\n" % (
            _LENGTH_HEADER,
            len(head),
        )
        return head + data, lines


@kernel
def _repack(raw: np.ndarray, count: int, out: np.ndarray) -> bool:
    """Rewrite strings with little-endian lengths as a MessagePack array. Checks every length."""
    out[0] = 0xDD
    for byte in range(4):
        out[1 + byte] = count >> 24 - 8 * byte & 255
    at, to = 0, 5
    for _ in range(count):
        if at + 4 > len(raw):
            return False
        size, out[to] = 0, 0xDB
        for byte in range(4):
            size |= np.int64(raw[at + byte]) << 8 * byte  # type: ignore[assignment]
            out[to + 4 - byte] = raw[at + byte]
        if at + 4 + size > len(raw):
            return False
        for byte in range(size):
            out[to + 5 + byte] = raw[at + 4 + byte]
        at, to = at + 4 + size, to + 5 + size
    return at == len(raw)


def _strings(raw: np.ndarray, count: int) -> list[str]:
    out = np.empty(5 + len(raw) + min(count, len(raw) // 4 + 1) + 5, np.uint8)
    if not _repack(raw, count, out):
        raise ValueError
    return msgspec.msgpack.decode(out.data[: 5 + len(raw) + count])  # type: ignore[no-any-return]
