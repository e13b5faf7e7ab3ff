"""The server under overload, unfair clients and model swaps."""

import argparse
import json
import shutil
import subprocess
import sys
import threading
import time
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import crossrank
from crossrank_service.features.batch import concatenate
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion
from crossrank_service.offline.generator import generate
from crossrank_service.serving.metrics import Metrics
from crossrank_service.serving.servable import Servable

from .abuse import hoarders, retry_storm, stalls
from .large import ten_million_values
from .rig import WORK, Server, hardware, print_table
from .workload import Workload, requests_for


def lines(path):
    return path.read_bytes().splitlines()


def alongside(work):
    thread = threading.Thread(target=work)
    thread.start()
    return thread


def overload(workload, server):
    bodies = workload.bodies(100)
    peak = server.wrk(bodies, 4)["rate"]
    memory, health = [], []

    def watch():
        for _ in range(20):
            time.sleep(1)
            began = time.perf_counter()
            server.ask("/healthz")
            health.append(time.perf_counter() - began)
            memory.append(server.megabytes())

    with server.running():
        watcher = alongside(watch)
        timings = generate(f"{server.url}/rank", lines(bodies), 21, 3 * peak)
        watcher.join()
    peak = (peak + server.wrk(bodies, 4)["rate"]) / 2
    found, refusals = (
        timings.summary(),
        [late for status, _, late in timings.answers if status == 429],
    )
    yield "3x capacity: offered / peak", f"{timings.statuses.total() / timings.seconds / peak:.2f}"
    yield "3x capacity: good answers / peak", f"{found['requests_per_second'] / peak:.2f}"
    yield "3x capacity: p99 of the accepted, ms", f"{found['p99_ms']:.0f}"
    yield "3x capacity: p99 of a 429, ms", f"{1000 * np.quantile(refusals, 0.99):.1f}"
    yield "3x capacity: statuses", dict(timings.statuses)
    yield "3x capacity: slowest `/healthz`, ms", f"{1000 * max(health):.0f}"
    yield "3x capacity: MB after 2 s and 20 s", f"{memory[1]:.0f}, {memory[-1]:.0f}"


def fairness(workload, server):
    url, small = f"{server.url}/rank", lines(workload.bodies(10))
    hog = "import sys; from crossrank_service.offline.generator import generate as g\n"
    hog += "bodies = open(sys.argv[2], 'rb').read().splitlines()[:4]\n"
    hog += "g(sys.argv[1], bodies, 7, connections=int(sys.argv[3]))"
    hogs = {"a client of 10,000": (10_000, 1), "24 clients of 1,000": (1000, 24)}
    hogs = {title: (workload.bodies(size), str(count)) for title, (size, count) in hogs.items()}
    with server.running():
        timings = {"alone": generate(url, small, 3, 200).summary()}
        for title, arguments in hogs.items():
            with subprocess.Popen([sys.executable, "-c", hog, url, *arguments]):
                time.sleep(1.5)
                timings[f"beside {title}"] = generate(url, small, 4, 200).summary()
    for title, found in timings.items():
        yield (
            f"10 candidates, {title}: p50, p99 ms",
            f"{found['p50_ms']:.2f}, {found['p99_ms']:.2f}",
        )


def twin(model):
    """The directory, and two versions in it with the same contents."""
    directory = ModelDirectory(model)
    first = directory.versions()[0]
    if len(directory.versions()) < 2:
        shutil.copytree(model / first, model / f"{first}-twin")
    return directory, directory.versions()[:2]


def swapping(model, bodies, rate, swaps, seconds):
    """Load at a fixed rate; after five seconds, swaps. Gives the timings and each swap's span."""
    directory, versions = twin(model)
    spans, memory = [], []
    with Server.crossrank(model, bodies[0]) as server, server.running():

        def swap():
            time.sleep(5)
            for _ in range(swaps):
                version = versions[directory.live() == versions[0]]
                began = time.perf_counter()
                (model / "NEXT").write_text(version)
                (model / "NEXT").replace(model / "CURRENT")
                while server.ask("/rank", bodies[0])["version"] != version:
                    time.sleep(0.05)
                spans.append((began, time.perf_counter() + 0.3 * (swaps < 10)))
                memory.append(server.megabytes("RssAnon"))

        swapper = alongside(swap)
        timings = generate(f"{server.url}/rank", bodies, seconds, rate)
        finished = not swapper.is_alive()
        swapper.join()
    assert finished, "the load ended before the swaps did"
    return timings, spans, memory


def swaps(workload):
    timings, spans, memory = swapping(workload.model, lines(workload.bodies(100)), 500, 100, 90)
    yield f"{len(spans)} swaps under load: statuses", dict(timings.statuses)
    yield (
        "Its own MB after swaps 10, 50 and 100",
        ", ".join(f"{memory[at]:.0f}" for at in (9, 49, 99)),
    )

    model, data, _ = ten_million_values()
    opened = ModelVersion(ModelDirectory(model).bundle())
    size = sum(file.stat().st_size for file in opened.folder.iterdir()) / 1e9
    bodies = [json.dumps(each).encode() for each in requests_for(opened, data, 100)]
    timings, spans, _ = swapping(model, bodies, 1000, 3, 60)
    _, due, late = np.array(timings.answers).T
    during = np.any([(began <= due) & (due <= end) for began, end in spans], axis=0)
    steady, swapped = (1000 * np.quantile(late[each], 0.99) for each in (~during, during))
    yield f"{size:.1f} GB model: statuses", dict(timings.statuses)
    yield f"{size:.1f} GB model: seconds a swap", f"{np.mean(np.diff(spans)):.1f}"
    yield (
        f"{size:.1f} GB model: p99 ms, steady and in a swap",
        f"{steady:.2f}, {swapped:.2f} ({swapped / steady:.1f}x)",
    )


def cost_of_metrics(workload, server):
    """Every call that the server makes for them, against its whole time for a request."""
    servable, predict = Servable(workload.opened), workload.opened.predictor.predict_tile
    with TemporaryDirectory() as folder:
        metrics, now = Metrics(Path(folder)), time.perf_counter
        counts = metrics.feature_counts("", [each.name for each in workload.features])
        own = metrics.of_no_version

        def best(work):
            return min(timeit.repeat(work, number=20, repeat=150)) / 20

        def each_request():
            metrics.set_queued(1)
            metrics.set_queued(0)
            own.answered(now(), now(), now(), now(), now(), now())

        for size, a_tile in ((1, 32), (100, 3)):
            queries = map(servable.reader.from_python, workload.requests(size)[:a_tile])
            tile = concatenate([each.resolution.batch for each in queries])
            counting = best(lambda t=tile: own.scored(predict(t, counts)["label"]))
            cost = best(each_request) + (counting - best(lambda t=tile: predict(t))) / a_tile
            yield (
                f"Metrics' share of a request of {size}",
                f"{cost * server.wrk(workload.bodies(size), 2)['rate']:.1%}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="as for bench.serving")
    parser.add_argument("--only", choices=["load", "storm", "stalls", "memory", "swaps"])
    options = parser.parse_args()
    workload = Workload(options.criteo)
    first = json.dumps(crossrank.Ranker.load(workload.model).example).encode()

    def on_one_server(*cases):
        with Server.crossrank(workload.model, first) as server:
            return [row for each in cases for row in each(workload, server)]

    tables = {
        "load": lambda: on_one_server(overload, fairness, cost_of_metrics),
        "storm": lambda: on_one_server(retry_storm),
        "stalls": stalls,
        "memory": hoarders,
        "swaps": lambda: swaps(workload),
    }
    print(f"On {workload.name}; {hardware()}")
    for name, rows in tables.items():
        if options.only in (None, name):
            head = ["Seconds", "Longest wait of another, ms", "MB"] if name == "stalls" else []
            print_table(["", *(head or ["Measured"])], rows())


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    main()
