"""This tree's server beside stock uvicorn and, if one is named, an earlier commit's, in one run."""

import argparse
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from .rig import BENCH, WORK, Server, hardware, print_table
from .workload import CONFIG, ITEM, Workload


def checked_out(commit, workload):
    """The command and the environment of that commit, and its own model of the workload."""
    tree, model = WORK / "commits" / commit, workload.folder / f"model-{commit}"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir(parents=True)
    archive = subprocess.run(
        ["git", "archive", commit], cwd=BENCH.parent, capture_output=True, check=True
    )
    subprocess.run(["tar", "x"], cwd=tree, input=archive.stdout, check=True)
    command = [sys.executable, "-P", "-m", "crossrank"]
    env = {"PYTHONPATH": f"{tree}:{tree}/service:{tree}/model_export"}
    if not (model / "CURRENT").exists():
        data, flags = workload.data, ["--config", CONFIG, "--item", ITEM, "--out", model]
        train = [*command, "train", data["train"], "--valid", data["valid"], *flags]
        subprocess.run(train, env=os.environ | env, check=True)
    return command, env, model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="as for bench.serving")
    parser.add_argument("--commit")
    parser.add_argument("--candidates", type=int, nargs="+", default=[1, 10, 100, 1000])
    parser.add_argument("--seconds", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    workload = Workload(options.criteo)
    bodies = {size: workload.bodies(size) for size in options.candidates}
    first, model, rows = workload.bodies(1).read_bytes().splitlines()[0], workload.model, []
    with ExitStack() as stack:
        stock = [sys.executable, BENCH / "stock_uvicorn.py", model, "{port}"]
        ours = stack.enter_context(Server.crossrank(model, first))
        others = {"Stock uvicorn": stack.enter_context(Server(stock, first))}
        if options.commit:
            command, env, model = checked_out(options.commit, workload)
            earlier = Server([*command, "serve", model, "--port", "{port}"], first, env)
            others[options.commit] = stack.enter_context(earlier)
        for size, path in bodies.items():
            # The 32 large requests share their tiles, and so are answered in waves.
            seconds = options.seconds * (5 if size >= 1000 else 1)
            count = options.rounds * (3 if size < 100 else 1)  # quick, and the noisiest
            rounds = [
                [each.wrk(path, seconds)["rate"] for each in (ours, *others.values())]
                for _ in range(count)
            ]
            rates = [f"{median(each):,.0f}" for each in zip(*rounds, strict=True)]
            ratios = [median(each[0] / each[at] for each in rounds) for at in range(1, len(rates))]
            rows.append([f"{size:,}", *rates, *map("{:.2f}x".format, ratios)])
    print(f"On {workload.name}, in {workload.opened.precision}; {hardware()}")
    print_table(["Candidates", "Requests/s", *others, *(f"To {name}" for name in others)], rows)


if __name__ == "__main__":
    main()
