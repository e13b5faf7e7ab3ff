"""What every peer runs: a dictionary encoder and the bundle's plain graph, on one thread."""

import os
from itertools import chain, cycle, repeat
from operator import itemgetter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
import orjson


class Ranking:
    def __init__(self):
        assets = Path(os.environ["PEER_ASSETS"])
        spec = orjson.loads((assets / "encoder.json").read_bytes())
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        graph = spec["graphs"][os.environ.get("PEER_GRAPH") or "plain"]
        self.session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.names = {part: list(spec[part]) for part in ("numbers", "context", "candidate")}
        self.read = {part: itemgetter(*names) for part, names in self.names.items()}
        self.tables = {
            part: [table | {None: 0} for table in spec[part].values()]
            for part in ("context", "candidate")
        }
        # Each number gets a stretch of one axis, so that one interpolation serves them all.
        knots = list(spec["numbers"].values())
        self.shift = 1000.0 * np.arange(len(knots))
        self.low, self.high = (np.array([each[end] for each in knots]) for end in (0, -1))
        self.knots = np.concatenate([np.add(k, s) for k, s in zip(knots, self.shift, strict=True)])
        self.places = np.concatenate([2 + np.arange(len(each)) for each in knots])
        if os.environ.get("PEER_CATALOG"):
            self.items = np.load(assets / "items.npy")
            ids = orjson.loads((assets / "ids.json").read_bytes())
            self.item_rows = {item: row for row, item in enumerate(ids)}

    def _rows(self, part, objects):
        values = chain.from_iterable(map(self.read[part], objects))
        found = map(dict.get, cycle(self.tables[part]), values, repeat(1))
        width = len(self.tables[part])
        return np.fromiter(found, np.int64, len(objects) * width).reshape(-1, width)

    def rank(self, requests):
        contexts = [request["context"] for request in requests]
        candidates = [each for request in requests for each in request["candidates"]]
        sizes = [len(request["candidates"]) for request in requests]
        numbers = np.array(list(map(self.read["numbers"], contexts)), np.float64)
        spread = np.arcsinh(numbers).clip(self.low, self.high) + self.shift
        places = np.where(np.isnan(numbers), 0, np.interp(spread, self.knots, self.places))
        if isinstance(candidates[0], str):
            own = self.items[list(map(self.item_rows.__getitem__, candidates))]
        else:
            own = self._rows("candidate", candidates)
        inputs = {
            "categories": np.hstack([self._rows("context", contexts).repeat(sizes, 0), own]),
            "numbers": places.repeat(sizes, 0),
        }
        scores = self.session.run(None, inputs)[0].tolist()
        answers, start = [], 0
        for request, size in zip(requests, sizes, strict=True):
            mine, sent = scores[start : start + size], request["candidates"]
            order = sorted(range(size), key=mine.__getitem__, reverse=True)
            if isinstance(sent[0], str):
                results = [{"index": at, "id": sent[at], "probability": mine[at]} for at in order]
            else:
                results = [{"index": at, "probability": mine[at]} for at in order]
            answers.append({"version": "1", "results": results})
            start += size
        return answers
