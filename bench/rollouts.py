"""What a shadow, a canary and explanations cost."""

import argparse
import shutil
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from prometheus_client.parser import text_string_to_metric_families

from crossrank_service.offline.generator import generate

from .rig import Server, hardware, print_table, write_bodies
from .soak import lines, twin
from .workload import Workload

_TRIALS = {
    "The live version alone": {},
    "A shadow": {"as_shadow": True},
    "A canary for 5%": {"share": 0.05},
    "A canary for 50%": {"share": 0.5},
}
_SIZES, _ROUNDS = (1, 10, 100), 9


def shadow_scored(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{server.url}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    return sum(s.value for f in families for s in f.samples if s.labels.get("outcome") == "scored")


def at_capacity(workload, servers):
    by_size = []
    for bodies in map(workload.bodies, _SIZES):
        rounds = [[each.wrk(bodies, 1)["rate"] for each in servers] for _ in range(_ROUNDS)]
        by_size.append([median(each) for each in zip(*rounds, strict=True)])
    rows = [
        [title, *(f"{rates[at]:,.0f} ({rates[at] / rates[0]:.2f}x)" for rates in by_size)]
        for at, title in enumerate(_TRIALS)
    ]
    print_table(["Requests a second", *map("{} a request".format, _SIZES)], rows)
    return by_size[-1][0]


def below_capacity(workload, alone, shadowed, capacity):
    bodies, rows = lines(workload.bodies(100)), []
    for load in (0.2, 0.4, 0.6):
        cells = []
        for server in (alone, shadowed):
            with server.running():
                time.sleep(1.5)
                before = shadow_scored(server)
                timings = generate(f"{server.url}/rank", bodies, 5, load * capacity)
                share = (shadow_scored(server) - before) / len(timings.answers)
            cells.append("{p50_ms:.2f}, {p99_ms:.2f}".format(**timings.summary()))
        rows.append([f"{load:.0%}", *cells, f"{share:.0%}"])
    head = ["Load, with 100 candidates", "Alone: p50, p99 ms", "With a shadow", "Shadowed"]
    print_table(head, rows)


def explanations(workload, server):
    rows, requests = [], workload.requests(100)[:50]
    for results in (1, 10, 100):
        asked = [each | {"top_k": results, "explain": True} for each in requests]
        found = server.wrk(write_bodies("explained", asked), 3, 1)
        rows.append([results, f"{found['p50_ms']:.1f}"])
    print_table(["Results explained, of 100", "p50, ms"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="as for bench.serving")
    workload = Workload(parser.parse_args().criteo)
    print(f"On {workload.name}; {hardware()}")
    with ExitStack() as stack:
        folder, servers = Path(stack.enter_context(TemporaryDirectory())), []
        for at, trial in enumerate(_TRIALS.values()):
            directory, versions = twin(shutil.copytree(workload.model, folder / str(at)))
            directory.try_out(next(v for v in versions if v != directory.live()), **trial)
            first = lines(workload.bodies(1))[0]
            servers.append(stack.enter_context(Server.crossrank(directory.path, first)))
        below_capacity(workload, *servers[:2], at_capacity(workload, servers))
        explanations(workload, servers[0])


if __name__ == "__main__":
    main()
