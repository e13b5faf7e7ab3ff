"""crossrank beside mosec, MLServer and a by-the-book FastAPI server, in one interleaved run."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np

from crossrank_service.offline.generator import generate

from .rig import BENCH, WORK, Server, environment, hardware, print_table
from .workload import Workload

_SHARED = (f"onnxruntime=={version('onnxruntime')}", "orjson", "uvloop", "httptools")
_PEERS = {
    "mosec": ("mosec==0.9.8",),
    "MLServer": ("mlserver==1.7.1",),
    "FastAPI": (f"fastapi=={version('fastapi')}", f"uvicorn=={version('uvicorn')}"),
}
_PYTHONS = {"MLServer": os.environ.get("MLSERVER_PYTHON", "python3.12")}  # it takes none newer
_MOSEC_BATCHES = (1, 2, 4, 8, 16, 32)
_BETTER_GRAPHS = {
    "quantised": "ONNX Runtime's own quantisation",
    "factorised": "crossrank's factorised weights",
}
_LOADS = (0.2, 0.4, 0.6, 0.8, 0.95, 1.5, 2.0, 2.5)


def start_peer(name, assets, first_body, batch=1, catalog=False, graph="plain"):
    command = [
        environment(name, *_PEERS[name], *_SHARED, base=_PYTHONS.get(name, sys.executable)),
        BENCH / "peers" / f"with_{name.lower()}.py",
    ]
    mosec = [
        "--address",
        "127.0.0.1",
        "--port",
        "{port}",
        "--timeout",
        "20000",
        "--log-level",
        "error",
    ]
    env = {"PEER_ASSETS": str(assets), "PEER_BATCH": str(batch), "PEER_CATALOG": "1" * catalog}
    env["PEER_GRAPH"] = graph
    return Server(command + (mosec if name == "mosec" else ["{port}"]), first_body, env)


def check_agreement(servers, bodies):
    """Every server gives the first one's probabilities: within 1e-5, or within int8's limits."""
    expected = None
    for name, server in servers.items():
        with server.running():
            answers = [server.ask("/rank", body) for body in bodies.read_bytes().splitlines()[:20]]
        by_index = [sorted(each["results"], key=lambda result: result["index"]) for each in answers]
        found = np.array([result["probability"] for results in by_index for result in results])
        expected = found if expected is None else expected
        gap = np.abs(found - expected).max()
        assert gap <= (1e-5 if "fp32" in name or name in _PEERS else 0.05), (
            f"{name} differs by {gap}"
        )
        print(f"{name} agrees within {gap:.1g}")


class Run:
    def __init__(self, workload, stack, seconds, rounds):
        self._workload, self._stack, self._seconds, self._rounds = workload, stack, seconds, rounds
        self.bodies = {size: workload.bodies(size) for size in (1, 10, 100, 1000)}
        self.by_id = workload.bodies_by_id(100)
        self._first = self.bodies[1].read_bytes().splitlines()[0]
        self._assets = workload.write_peer_assets()
        self.ours, self.fp32 = self.crossrank(), self.crossrank("--precision", "fp32")
        self.start_peers("plain", _MOSEC_BATCHES, _PEERS)
        everyone = {"crossrank, fp32": self.fp32, "crossrank": self.ours, **self.others}
        check_agreement(everyone | {"mosec": self.mosecs[8]}, self.bodies[100])

    def crossrank(self, *flags):
        return self._stack.enter_context(
            Server.crossrank(self._workload.model, self._first, *flags)
        )

    def start_peers(self, graph, batches, names):
        def peer(name, **options):
            server = start_peer(name, self._assets, self._first, graph=graph, **options)
            return self._stack.enter_context(server)

        self.mosecs = {batch: peer("mosec", batch=batch, catalog=True) for batch in batches}
        self.others = {
            name: peer(name, catalog=name != "FastAPI")
            for name in names
            if name in _PEERS.keys() - {"mosec"}
        }

    def at_100(self):
        return self.closed_loop(self.bodies[100], {"crossrank": (self.ours, self.bodies[100])})

    def peers(self, measure, key, choose):
        """With mosec at the batch size that does best at this measure."""
        batch = choose(self.mosecs, key=lambda batch: measure(self.mosecs[batch], 1)[key])
        print(f"mosec's best batch size for {key}: {batch}")
        return {"mosec": self.mosecs[batch], **self.others}

    def interleaved(self, measures):
        """The median of each figure, over rounds that each time every server once."""
        rounds = [
            {name: each(self._seconds) for name, each in measures.items()}
            for _ in range(self._rounds)
        ]
        return {
            name: {
                key: median(each[name][key] for each in rounds)
                for key in ("rate", "p50_ms", "p99_ms")
            }
            for name in measures
        }

    def closed_loop(self, bodies, ours, connections=32):
        """`ours` are servers, each with its own bodies."""

        def measure(server, seconds, bodies=bodies):
            found = server.wrk(bodies, seconds, connections)
            assert not found["refused"] and not found["lost"], found
            return found

        peers = self.peers(measure, "rate", max)
        if bodies == self.by_id:
            del peers["FastAPI"]
        servers = {name: (server, bodies) for name, server in peers.items()} | ours
        return self.interleaved(
            {
                name: lambda seconds, s=s, b=b: measure(s, seconds, b)
                for name, (s, b) in servers.items()
            }
        )

    def open_loop(self, server, rate, seconds):
        bodies = self.bodies[100].read_bytes().splitlines()
        with server.running():
            generate(f"{server.url}/rank", bodies[:50], 0.2, rate)  # wakes it
            timings = generate(f"{server.url}/rank", bodies, seconds, rate)
        assert set(timings.statuses) == {200}, timings.statuses
        return {"rate": rate, **timings.summary()}


def row(title, found, key="rate", ours="crossrank"):
    peers = {name: found[name][key] for name in _PEERS if name in found}
    best = (max if key == "rate" else min)(peers.values())
    show = "{:,.0f}".format if key == "rate" else "{:.2f}".format
    cells = [show(peers[name]) if name in peers else "" for name in _PEERS]
    line = [title, *cells, show(found[ours][key]), f"**{found[ours][key] / best:.2f}x**"]
    print(*line, flush=True)
    return line


def plot(curves, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker="o", label=name)
    axes.set(
        xlabel="requests a second, 100 candidates each", ylabel="p99 latency, ms", yscale="log"
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="a folder with train, valid and test .tsv.gz")
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name, python in _PYTHONS.items():
        if (
            not shutil.which(python)
            or subprocess.run([python, "-V"], capture_output=True).returncode
        ):
            print(f"{name} is left out, as it needs {python}")
            del _PEERS[name]
    workload, rows = Workload(options.criteo), []
    with ExitStack() as stack:
        run = Run(workload, stack, options.seconds, options.rounds)
        with_catalog = run.crossrank("--catalog", workload.catalog)
        check_agreement({"mosec": run.mosecs[8], "crossrank": with_catalog}, run.by_id)
        for size, bodies in run.bodies.items():
            ours = {"crossrank": (run.ours, bodies)}
            if size == 100:
                ours |= {"fp32": (run.fp32, bodies), "by id": (with_catalog, run.by_id)}
            found = run.closed_loop(bodies, ours)
            rows.append(row(f"{size:,} as JSON objects, requests/s", found))
            if size == 100:
                at_100 = found
        rows.append(row("100, `--precision fp32`", at_100, ours="fp32"))
        rows.append(row("100 by id; peers get features", at_100, ours="by id"))
        found = run.closed_loop(run.by_id, {"crossrank": (with_catalog, run.by_id)})
        rows.append(row("100 by id; peers get the catalogue", found))
        found = run.closed_loop(run.bodies[100], {"crossrank": (run.ours, run.bodies[100])}, 1)
        rows += [row(f"100, one client, {key[:3]} ms", found, key) for key in ("p50_ms", "p99_ms")]

        capacity = max(at_100[name]["rate"] for name in _PEERS)
        servers = run.peers(lambda each, s: run.open_loop(each, 0.8 * capacity, s), "p99_ms", min)
        servers["crossrank"] = run.ours
        found = run.interleaved(
            {
                name: lambda s, each=each: run.open_loop(each, 0.8 * capacity, s)
                for name, each in servers.items()
            }
        )
        rows.append(
            row("100, open loop at 80% of the best peer's capacity, p99 ms", found, "p99_ms")
        )
        curves = {
            name: [
                (load * capacity, run.open_loop(server, load * capacity, options.seconds)["p99_ms"])
                for load in _LOADS
                if load * capacity < 1.05 * at_100[name]["rate"]
            ]
            for name, server in servers.items()
        }
        for graph, title in _BETTER_GRAPHS.items():
            run.start_peers(graph, _MOSEC_BATCHES[:4], ["MLServer"])
            check_agreement({"fp32": run.fp32, graph: run.mosecs[8]}, run.bodies[100])
            rows.append(row(f"100; peers get {title}", run.at_100()))
    with ExitStack() as stack:
        run = Run(Workload(options.criteo, "default"), stack, options.seconds, options.rounds)
        rows.append(row("100, on the default model shape", run.at_100()))
    print(f"On {workload.name}; {hardware()}")
    table = print_table(["Candidates a request", *_PEERS, "crossrank", "To the best peer"], rows)
    (WORK / "serving.md").write_text(table + "\n")
    (WORK / "latency.json").write_text(json.dumps(curves))
    plot(curves, WORK / "latency.png")
    print(f"The table and the plot for docs/ are {WORK}/serving.md and latency.png")


if __name__ == "__main__":
    main()
