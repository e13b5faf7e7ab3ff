"""Runs the real command line and the real server."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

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


def by_index(answer):
    return [each["probability"] for each in sorted(answer["results"], key=lambda r: r["index"])]


class Server:
    """`crossrank serve` on a free port of the loopback, for use in `with`."""

    def __init__(self, model, *flags, env=None, until="/readyz", prefix=()):
        self._stderr = tempfile.NamedTemporaryFile()  # noqa: SIM115
        defaults = {"CROSSRANK_PORT": "0", "CROSSRANK_WORKERS": "1", "CROSSRANK_DRAIN_S": "0"}
        self.process = subprocess.Popen(
            [*prefix, *CROSSRANK, "serve", str(model), *map(str, flags)],
            stderr=self._stderr,
            env=os.environ | defaults | (env or {}),
        )
        self.port = wait_for(lambda: self._alive() and self.logged("starting"))[0]["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        wait_for(lambda: self._alive() and self._answers(until), seconds=120)

    def _alive(self):
        assert self.process.poll() is None, self.stderr
        return True

    def _answers(self, path):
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
