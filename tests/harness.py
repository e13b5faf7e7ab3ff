"""Runs the real command line and the real server."""

import csv
import http.client
import itertools
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import onnx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import FORMAT, Manifest

ROOT = Path(__file__).parents[1]
CROSSRANK = [sys.executable, "-m", "crossrank"]


def real_data(name):
    """A file of the folder that CROSSRANK_TEST_DATA names; their licences keep them out of here."""
    path = Path(os.environ.get("CROSSRANK_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not under CROSSRANK_TEST_DATA")
    return path


def run(*arguments, status=0, **options):
    done = subprocess.run(
        [*CROSSRANK, *map(str, arguments)], capture_output=True, text=True, timeout=280, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def wait_for(condition, seconds=60):
    """The first true result of `condition`. The limit only keeps a failure from hanging."""
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return result


def logit(probabilities):
    probabilities = np.asarray(probabilities)
    return np.log(probabilities / (1 - probabilities))


def by_index(answer):
    return [each["probability"] for each in sorted(answer["results"], key=lambda r: r["index"])]


def without_id(answer):
    return {name: value for name, value in answer.items() if name != "request_id"}


class Server:
    """`crossrank serve` on a free port of the loopback, for use in `with`."""

    def __init__(self, model, *flags, env=None, until="/readyz", prefix=()):
        self._stderr = tempfile.NamedTemporaryFile()  # noqa: SIM115
        defaults = {"CROSSRANK_PORT": "0", "CROSSRANK_WORKERS": "1", "CROSSRANK_DRAIN_S": "0"}
        self.process = subprocess.Popen(
            [*prefix, *CROSSRANK, "serve", str(model), *map(str, flags)],
            stderr=self._stderr,
            env=os.environ | defaults | (env or {}),
            start_new_session=True,
        )
        with ExitStack() as unless_started:
            unless_started.callback(self.process.kill)
            self.port = wait_for(lambda: self._alive() and self.logged("starting"))[0]["port"]
            self.url = f"http://127.0.0.1:{self.port}"
            self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
            wait_for(lambda: self._alive() and self.answers(until), seconds=120)
            unless_started.pop_all()

    def _alive(self):
        assert self.process.poll() is None, self.stderr
        return True

    def answers(self, path):
        try:
            return self.http.get(path).status_code == 200
        except httpx.TransportError:
            return False

    @property
    def stderr(self):
        return Path(self._stderr.name).read_text()

    def logged(self, message):
        lines = self.stderr.split("\n")[:-1]
        entries = (json.loads(line) for line in lines if line.startswith("{"))
        return [entry for entry in entries if message in entry["message"]]

    def rank(self, request):
        response = self.http.post("/rank", json=request)
        assert response.status_code == 200, response.text
        return response.json()

    def metric(self, name, **labels):
        """The sum of the samples of that name that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"crossrank_{name}" and labels.items() <= sample.labels.items()
        )

    def kill(self):
        """As `kill -9` would, with all its workers."""
        os.killpg(self.process.pid, signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(timeout=60)
        finally:
            self.process.kill()
            self._stderr.close()


def serves(server, version):
    return wait_for(lambda: server.rank({"candidates": [{}]})["version"] == version)


def add_version(model, columns=(), edit=None, shift=0.0):
    """A copy of the live version, sealed and not promoted. `shift` is added to its logits."""
    directory = ModelDirectory(model)
    manifest = Manifest.read(directory.bundle())
    with directory.draft() as draft:
        shutil.copytree(directory.bundle(), draft, dirs_exist_ok=True)
        (draft / "manifest.json").unlink()
        if shift:
            _shift_logits(draft, shift)
        if edit:
            edit(draft)
        manifest.model_copy(update={"columns": (*manifest.columns, *columns)}).write(draft)
        with directory.lock():
            return directory.add(draft)


def _shift_logits(folder, shift):
    for path in folder.glob("tuned-*.onnx"):
        model = onnx.load(path)
        last = model.graph.node[-1]
        last.op_type = "Add"
        last.input.append("shift")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([shift]), "shift"))
        onnx.save(model, path)
    probes = json.loads((folder / "probes.json").read_text())
    for probe in probes:
        for precision in probe.keys() - {"request"}:
            probe[precision] = shifted(probe[precision], shift)
    (folder / "probes.json").write_text(json.dumps(probes))


def shifted(probabilities, shift):
    return [1 / (1 + (1 / each - 1) * math.exp(-shift)) for each in probabilities]


def damage(folder, how):
    manifest = folder / "manifest.json"
    if how == "truncated":
        os.truncate(folder / "embeddings.npy", 1000)
    elif how == "altered":
        (folder / "tuned-fp32.onnx").write_bytes((folder / "tuned-fp32.onnx").read_bytes()[::-1])
    elif how == "half-copied":
        (folder / "vocabulary.npy").unlink()
    elif how == "newer":
        manifest.write_text(manifest.read_text().replace(f'"format": {FORMAT}', '"format": 99', 1))
    else:
        manifest.write_text(manifest.read_text().replace('"context": true', '"context": false', 1))


def read_rows(path, limit=None):
    """A CSV file's rows, as text."""
    with path.open(newline="") as file:
        return list(itertools.islice(csv.DictReader(file), limit))


def write_rows(path, rows, **dialect):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


@contextmanager
def clients(server, requests, count=4):
    """Clients that post `requests` over and over. Gives the list of (request, response) so far."""
    exchanges, stop = [], threading.Event()

    def post():
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
            for request in itertools.takewhile(
                lambda _: not stop.is_set(), itertools.cycle(requests)
            ):
                exchanges.append((request, client.post("/rank", json=request)))

    with ThreadPoolExecutor(count) as pool:
        running = [pool.submit(post) for _ in range(count)]
        try:
            yield exchanges
        finally:
            stop.set()
        for each in running:
            each.result()


class Wire:
    """A raw connection to the server, for what an HTTP client would not send."""

    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=60)
        self._stream = self.socket.makefile("rb")

    @staticmethod
    def request(body, *headers, length=None):
        lines = ["POST /rank HTTP/1.1", "Host: test", f"Content-Length: {length or len(body)}"]
        return "\r\n".join([*lines, *headers, "", ""]).encode() + body

    def send(self, data):
        self.socket.sendall(data)
        return self

    def response(self):
        """The status, headers and JSON body; or None once the server has closed."""
        if not (first := self._stream.readline()):
            return None
        headers = http.client.parse_headers(self._stream)
        body = self._stream.read(int(headers.get("content-length", 0)))
        return int(first.split()[1]), headers, json.loads(body or "null")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()
