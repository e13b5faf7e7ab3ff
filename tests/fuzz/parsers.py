"""Fuzzes the parsers with atheris: `python -m tests.fuzz.parsers -max_total_time=600`.

An input's first byte chooses the parser. Any exception but a `RequestError` is a fault.
"""

from tests.fuzz import checked_memory  # isort: skip

import asyncio
import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
from uvicorn.server import ServerState

from bench.heavy_requests import MODEL
from crossrank_service.errors import RequestError
from crossrank_service.features import formats, values
from crossrank_service.features.hashing import hash_bytes
from crossrank_service.feedback import events
from crossrank_service.feedback.store import Post
from crossrank_service.http import connection, inference_protocol
from crossrank_service.http.clients import Clients
from crossrank_service.inputs import requests, tensors
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion
from crossrank_service.serving.servable import Servable
from crossrank_service.serving.settings import Settings

SERVABLE = Servable(ModelVersion(ModelDirectory(MODEL).bundle(), precision="fp32"))
EXAMPLE = SERVABLE.version.manifest.example
NAMES = list(SERVABLE.reader.types.attributes)
PIECES = [*"[]'\",|.-+e09 TZ:\\\x00ßİ½ﬃ\u0301😀", "nan", "true", "2026-01-05", "10:00:00", "a5"]
DATATYPES = ["BYTES", "BOOL", "INT8", "UINT64", "FP16", "FP32", "FP64"]


def value(draw, depth=0):
    match draw.ConsumeIntInRange(0, 8 - depth):
        case 0:
            return draw.PickValueInList([None, True, False])
        case 1:
            return draw.ConsumeInt(draw.ConsumeIntInRange(1, 9))
        case 2:
            return draw.ConsumeRegularFloat()
        case 3:
            return draw.ConsumeUnicode(draw.ConsumeIntInRange(0, 40))
        case 4 | 5 | 6:
            text = "".join(draw.PickValueInList(PIECES) for _ in several(draw, 8))
            return text * draw.PickValueInList([1, 1, 1, 40, 9000])
    return [value(draw, depth + 1) for _ in several(draw, 3)]


def several(draw, most):
    return range(draw.ConsumeIntInRange(0, most))


def drawn_request(draw):
    def fields():
        return {draw.PickValueInList(NAMES): value(draw) for _ in several(draw, 2)}

    context, candidates = fields(), [fields() for _ in several(draw, 3)]
    if candidates and draw.ConsumeBool():
        candidates = {name: [each.get(name) for each in candidates] for name in candidates[0]}
    return {"context": context, "candidates": candidates}


def score(query):
    (probabilities,) = SERVABLE.predictor.predict(query.resolution.batch).values()
    assert len(probabilities) == len(query.ids)
    assert np.isfinite(probabilities).all()


def json_bytes(data):
    score(SERVABLE.reader.from_json(data, traced=True))


def json_values(data):
    json_bytes(json.dumps(drawn_request(atheris.FuzzedDataProvider(data))).encode())


def event_bytes(data):
    found = SERVABLE.events.read([Post(1.77e9, data)]).events
    SERVABLE.counter.make_room(len(found.ids))
    SERVABLE.counter.add(found)


def event_values(data):
    draw = atheris.FuzzedDataProvider(data)
    event = {"request_id": value(draw), "event": draw.PickValueInList(["shown", "click"])}
    event_bytes(json.dumps(event | drawn_request(draw)).encode())


def tensor_frames(data):
    draw, inputs, binary = atheris.FuzzedDataProvider(data), [], b""
    for _ in several(draw, 3):
        shape = [draw.ConsumeIntInRange(0, 3) for _ in several(draw, 2)]
        name, kind = draw.PickValueInList(NAMES), draw.PickValueInList(DATATYPES)
        inputs.append({"name": name, "shape": shape, "datatype": kind})
        if draw.ConsumeBool():
            inputs[-1]["data"] = [value(draw) for _ in range(int(np.prod(shape)))]
            continue
        parts = [draw.ConsumeBytes(draw.ConsumeIntInRange(0, 8)) for _ in several(draw, 6)]
        if kind == "BYTES" and draw.ConsumeBool():
            parts = [len(each).to_bytes(4, "little") + each for each in parts]
        binary += (raw := b"".join(parts))
        inputs[-1]["parameters"] = {"binary_data_size": len(raw) + (draw.ConsumeInt(1) == 1)}
    head = json.dumps({"inputs": inputs}).encode()
    length = len(head) if draw.ConsumeInt(1) != 1 else draw.ConsumeInt(2)
    headers = {b"inference-header-content-length": b"%d" % length}
    request = connection.Request(0, headers, b"/v2/models/model/infer")
    exchange = inference_protocol.InferExchange(None, None, request, head + binary, name="model")
    score(exchange.read(SERVABLE, traced=False))


class Peer(asyncio.Transport):
    """A connection's transport, and its handler, which answers on the next turn."""

    def __init__(self):
        self.taken, self.answers, self.is_reading = [], 0, True

    def handle(self, own, request):
        self.taken.append(None if request.refusal else (request.url, bytes(request.body)))
        LOOP.call_soon(own.respond, request, 200, b"")

    def write(self, data):
        self.answers += data.startswith(b"HTTP/1.1 200")

    def pause_reading(self):
        self.is_reading = False

    def resume_reading(self):
        self.is_reading = True

    def is_closing(self, *_):
        return False

    get_write_buffer_size = set_write_buffer_limits = write_eof = is_closing


async def _received(chunks):
    peer = Peer()
    own = connection.Connection(ServerState(), {"handler": peer, "clients": CLIENTS})
    own.connection_made(peer)
    for chunk in chunks:
        own.data_received(chunk)
        for _ in range(4 * len(chunk) + 4):
            await asyncio.sleep(0)
            if peer.is_reading and peer.answers == len(peer.taken):
                break
        assert peer.is_reading
    assert peer.answers == len(peer.taken)
    own.connection_lost(None)
    return list(filter(None, peer.taken))


def http_bytes(data):
    """However the bytes are cut up, the same requests are taken, and each is answered."""
    step, data = 1 + sum(data[:1]) % 40, data[1:]
    pieces = [data[at : at + step] for at in range(0, len(data), step)]
    whole, cut_up = (LOOP.run_until_complete(_received(each)) for each in ([data], pieces))
    assert whole == cut_up
    assert not LOOP_ERRORS


async def _new_clients():
    return Clients(Settings(model=MODEL, max_body_bytes=200), lambda: None)


LOOP, LOOP_ERRORS = asyncio.new_event_loop(), []
LOOP.set_exception_handler(lambda _, error: LOOP_ERRORS.append(error))
CLIENTS = LOOP.run_until_complete(_new_clients())
SEEDS = {
    json_bytes: [json.dumps(EXAMPLE).encode()],
    json_values: [bytes(range(256)), bytes(range(255, 0, -3))],
    event_bytes: [json.dumps({"request_id": 1, "event": "shown", **EXAMPLE}).encode()],
    event_values: [bytes(range(256)), bytes(range(255, 0, -5))],
    tensor_frames: [bytes(range(256)), bytes(range(255, 0, -7))],
    http_bytes: [
        b"5POST /rank HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n{}",
        b"5GET / HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
        b"9POST / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nTransfer-Encoding: chunked"
        b"\r\n\r\n2\r\n{}\r\n0\r\n\r\nGET /a HTTP/1.1\r\n\r\n",
    ],
}


def one_input(data):
    checked_memory.forget()
    with suppress(RequestError):
        list(SEEDS)[sum(data[:1]) % len(SEEDS)](data[1:])


def check_the_checks():
    from crossrank_service.native.kernel import kernel
    from crossrank_service.native.memory import address

    overrun = kernel(lambda buffer: hash_bytes(address(buffer), address(buffer) + len(buffer) + 1))
    checked_memory.forget()
    with suppress(IndexError):
        overrun(bytearray(20))
        sys.exit("a read past a buffer's end went unnoticed")


def instrument(*modules):
    """Their Python code guides the search. Kernels cannot, as they are compiled."""
    for module in modules:
        own = [e for e in vars(module).values() if getattr(e, "__module__", "") == module.__name__]
        methods = [each for kind in own if isinstance(kind, type) for each in vars(kind).values()]
        for function in filter(lambda each: type(each) is type(instrument), (*own, *methods)):
            atheris.instrument_func(function)


if __name__ == "__main__":
    check_the_checks()
    SERVABLE.warm_up(with_events=True)
    instrument(connection, inference_protocol, events, requests, tensors, values, formats)
    corpus = Path(tempfile.mkdtemp(prefix="crossrank-fuzz-"))
    for choice, seeds in enumerate(SEEDS.values()):
        for at, seed in enumerate(seeds):
            (corpus / f"{choice}-{at}").write_bytes(bytes([choice]) + seed)
    atheris.Setup([*sys.argv, "-max_len=1024", str(corpus)], one_input)
    atheris.Fuzz()
