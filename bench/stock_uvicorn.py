"""`/rank` as a bare ASGI route under uvicorn's own protocol class: what ours has to beat.

All behind the route is the server's own code, metrics included.
"""

import asyncio
import gc
import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import msgspec
import uvicorn

from crossrank_service.serving.admission import Admission
from crossrank_service.serving.metrics import Metrics
from crossrank_service.serving.ranking import new_request_id, rank
from crossrank_service.serving.settings import Settings
from crossrank_service.serving.watcher import VersionWatcher
from crossrank_service.storage.scratch import Scratch

encode = msgspec.json.Encoder().encode


class Caller(msgspec.Struct, gc=False):
    body: bytes
    answered: asyncio.Future
    request_id: str = ""
    version: str = ""
    answered_by: object = None

    def is_heavy(self):
        return False

    def let_go(self):
        self.body = b""

    def read(self, servable, traced):
        return servable.reader.from_json(self.body, traced)

    def prepare(self, servable, query, scores):
        self.body = encode(rank(servable, query, scores, new_request_id()))

    def send(self):
        self.answered.set_result(self.body)

    def fail(self, error):
        self.answered.set_exception(error)


def make_app(model, shared):
    settings, metrics = Settings(model=model), Metrics(shared)
    watcher = VersionWatcher(settings, [Scratch(shared)], metrics, None)
    admission = Admission(settings, watcher, metrics, None)
    new_future = asyncio.get_running_loop().create_future
    gc.freeze()

    async def app(scope, receive, send):
        started, body, more = perf_counter(), b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        caller = Caller(body, new_future())
        admission.submit(caller, len(body), started, math.inf)
        answer = await caller.answered
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})

    return app


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        uvicorn.run(
            lambda: make_app(Path(sys.argv[1]), Path(folder)),
            factory=True,
            port=int(sys.argv[2]),
            http="httptools",
            lifespan="off",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
        )
