"""Requests within the limits that are as slow or as large to read as we know how to make them.

They are for `MODEL`, a tiny model of synthetic data with every kind of feature.
"""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

MODEL = Path(__file__).parents[1] / "deploy/docker/warm-up/model"
_INFER, _JSON = "/v2/models/model/infer", {"Content-Type": "application/json"}


class Heavy(NamedTuple):
    body: bytes
    statuses: tuple[int, ...]
    path: str = "/rank"
    headers: dict[str, str] = _JSON


def heavy_requests(size):
    """By title, each of at most `size` bytes."""

    def filled(start, item, end):
        return (
            start + (item + b",") * ((size - len(start + end)) // (len(item) + 1) - 1) + item + end
        )

    def candidates(each, context=b"{}"):
        count = min((size - 100 - len(context)) // (len(each) + 1), 10_000)
        return b'{"context":%b,"candidates":[%b]}' % (context, b",".join([each] * count))

    def each_its_own(template):
        count = (size - 100) // (len(template) + 8)
        return b'{"candidates":[%b]}' % b",".join(template % at for at in range(count))

    def tensor(name, rows, values):
        shape = [rows, values // rows]
        sized = {"shape": shape, "parameters": {"binary_data_size": rows * shape[1]}}
        head = json.dumps({"inputs": [{"name": name, "datatype": "INT8", **sized}]}).encode()
        headers = {"Inference-Header-Content-Length": str(len(head))}
        return head + bytes(rows * shape[1]), _INFER, headers

    def of_tensor(statuses, *arguments):
        body, *rest = tensor(*arguments)
        return Heavy(body, statuses, *rest)

    shown = b'{"request_id":1,"event":"shown","candidates":[%b]}'
    zipped = gzip.compress(filled(b'{"candidates":[{"click":[', b"[[]]", b"]}]}"))
    data = b'{"inputs":[{"name":"tags","shape":[1,1],"datatype":"FP32","data":['
    return {
        "Lists as Python prints them": Heavy(
            each_its_own(b'{"tags":"[' + b"'\\\\n'," * 2000 + b'%d]"}'), (200,)
        ),
        "Dates in a rare form": Heavy(
            each_its_own(
                b'{"published":"2026-W02-1T10:00:00.%06d"' + b" " * (size // 10_000) + b"}"
            ),
            (200, 422),
        ),
        "Long texts": Heavy(candidates(b'{"title":"%b"}' % (b"x" * 16_000)), (200,)),
        "Texts that need normalising": Heavy(
            each_its_own(('{"title":"' + "ß ½ " * 1000 + '%d"}').encode()), (200,)
        ),
        "Long lists of numbers": Heavy(candidates(b'{"tags":[%b1]}' % (b"1," * 8000)), (200,)),
        "The same, and one odd value": Heavy(
            candidates(b'{"tags":[%b1]}' % (b"1," * 8000), b'{"user":%d}' % 2**64), (200,)
        ),
        "An endless history": Heavy(
            filled(b'{"candidates":[{}],"context":{"history":[', b"0.5", b"]}}"), (200,)
        ),
        "A long context, many rows": Heavy(
            candidates(b"{}", b'{"title":"%b"}' % (b"x" * 16_000)), (200,)
        ),
        "Long ids": Heavy(candidates(b'{"id":"%b"}' % (b"x" * (size // 10_000))), (200,)),
        "Nested, in an unused field": Heavy(
            filled(b'{"candidates":[{"click":[', b"[" * 100 + b"]" * 100, b"]}]}"), (200,)
        ),
        "Too many candidates": Heavy(filled(b'{"candidates":[', b"{}", b"]}"), (413,)),
        "Too long a column": Heavy(filled(b'{"candidates":{"tags":[', b"[]", b"]}}"), (413,)),
        "Broken at its end": Heavy(filled(b'{"candidates":[{"tags":[', b'"\\ud800"', b"]"), (400,)),
        "Small in gzip": Heavy(zipped, (200,), headers={"Content-Encoding": "gzip"}),
        "A tensor of one wide row": of_tensor((422,), "tags", 1, size - 200),
        "A tensor of many wide rows": of_tensor((200,), "history", 1000, min(size - 200, 1 << 22)),
        "A nested tensor": Heavy(filled(data, b"[1]", b"]}]}"), (422,), _INFER),
        "Too many events": Heavy(
            filled(b"[", shown % b",".join([b"{}"] * 10_000), b"]"), (413,), "/feedback"
        ),
        "Events with long lists": Heavy(
            filled(b"[", shown % (b'{"id":1,"tags":[%b1]}' % (b"0.5," * 4000)), b"]"),
            (200,),
            "/feedback",
        ),
    }
