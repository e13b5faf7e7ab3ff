"""The test rig: servers on one core, load on another, all on the loopback."""

import json
import os
import platform
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

BENCH = Path(__file__).parent
WORK = BENCH / ".work"
SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
CROSSRANK = [sys.executable, "-m", "crossrank"]
ON_SERVER_CORE = ["taskset", "-c", str(SERVER_CORE)]


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, Python {platform.python_version()}"


def environment(name, *requirements, base=sys.executable):
    """The Python of a virtual environment that has these, made on first use."""
    folder = WORK / "environments" / name
    python, stamp = folder / "bin" / "python", folder / "requirements.json"
    if not stamp.exists() or json.loads(stamp.read_text()) != list(requirements):
        subprocess.run([base, "-m", "venv", folder], check=True)
        for wanted in (["--upgrade", "pip"], requirements):  # an old pip cannot resolve MLServer
            subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        stamp.write_text(json.dumps(requirements))
    return python


def write_bodies(name, requests):
    path = WORK / f"{name}.jsonl"
    path.write_bytes(msgspec.json.Encoder().encode_lines(requests))
    return path


def print_table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(f"\n{table}\n", flush=True)
    return table


class Server:
    """Frozen except inside `running`, so that idle servers take nothing from the one being timed.

    `{port}` in the command stands for a free port. It is up once it answers `first_body`.
    """

    def __init__(self, command, first_body, env=None):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        self.url, began = f"http://127.0.0.1:{port}", time.perf_counter()
        with (WORK / "servers.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*ON_SERVER_CORE, *(str(part).replace("{port}", str(port)) for part in command)],
                env=os.environ | {"OMP_NUM_THREADS": "1"} | (env or {}),
                stdout=log,
                stderr=log,
                cwd=WORK,
                start_new_session=True,
            )
        while not self._answers(first_body):
            if self.process.poll() is not None or time.perf_counter() > began + 180:
                self.__exit__()
                sys.exit(f"{command} did not start; see {WORK / 'servers.log'}")
            time.sleep(0.01)
        self.start_seconds = time.perf_counter() - began
        self._signal(signal.SIGSTOP)

    @classmethod
    def crossrank(cls, model, first_body, *flags):
        return cls([*CROSSRANK, "serve", model, "--port", "{port}", *flags], first_body)

    def _answers(self, body):
        with suppress(OSError):
            return self.ask("/rank", body)
        return None

    def ask(self, path, body=None):
        request = urllib.request.Request(
            self.url + path, body, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def megabytes(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024

    def _signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    @contextmanager
    def running(self):
        self._signal(signal.SIGCONT)
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {LOAD_CORE})
        try:
            yield self
        finally:
            os.sched_setaffinity(0, cores)
            self._signal(signal.SIGSTOP)

    def wrk(self, bodies, seconds, connections=32, path="/rank"):
        """Requests a second that got a 200, and latency, from `connections` clients flat out."""
        if not shutil.which("wrk"):
            sys.exit("the benchmarks need wrk: apt-get install wrk")
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=20s"]
        command = ["wrk", *options, "-s", BENCH / "requests.lua", self.url + path, "--", bodies]
        with self.running():
            output = subprocess.run(command, capture_output=True, check=True).stdout
            # This waits for the work that wrk left behind. Now and then mosec lets it time out.
            with bodies.open("rb") as lines, suppress(urllib.error.HTTPError):
                self.ask(path, lines.readline())
        return json.loads(output.splitlines()[-1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._signal(signal.SIGTERM)
        self._signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self._signal(signal.SIGKILL)
