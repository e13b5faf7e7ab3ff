"""Training speed beside torch-rechub and DeepCTR-Torch, on one architecture and batch size."""

import argparse
import json
import subprocess
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

from crossrank_export.dataset.log import Log
from crossrank_export.dataset.objective import Objective
from crossrank_export.dataset.spool import Spool
from crossrank_export.training.process_group import choose_device, join_process_group
from crossrank_export.training.recipe import recipes_for
from crossrank_export.training.start import untrained
from crossrank_export.training.trainer import Learner
from crossrank_service.catalog.builder import NO_SOURCES
from crossrank_service.inputs.side_table import NO_SIDE_TABLES

from .rig import BENCH, WORK, environment, hardware, print_table
from .workload import Workload

_PEERS, _BATCH, _ROWS, _ROUNDS = ("torch-rechub", "DeepCTR-Torch"), 1024, 40_000, 2
_NO_PARENT = np.array([-1])


def ours(workload, rows, cross):
    config = workload.opened.manifest.config
    config = config.model_copy(update={"model": config.model.model_copy(update={"cross": cross})})
    model = untrained(config, workload.opened.predictor.vocabulary, [0.25], _NO_PARENT)
    with join_process_group(choose_device("cpu")) as group:
        learner = Learner(model, recipes_for(config, len(rows), len(rows))[0], group)
        learner.learn(rows.take(np.arange(_BATCH)))  # loads its kernels
        began, order = time.perf_counter(), np.random.default_rng(0).permutation(len(rows))
        for start in range(0, len(rows), _BATCH):
            learner.learn(rows.take(order[start : start + _BATCH]))
    return len(rows) / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="as for bench.serving")
    workload = Workload(parser.parse_args().criteo)
    torch = f"torch=={version('torch').partition('+')[0]}"
    python = environment("trainers", torch, "torch-rechub", "deepctr-torch")
    with Spool() as spool:
        model = workload.opened
        log = Log.for_validation(
            workload.data["train"],
            model.manifest.config,
            model.manifest.signature,
            NO_SOURCES,
            NO_SIDE_TABLES,
        )
        for _, blocks in log.examples(model.predictor.vocabulary):
            spool.extend(map(Objective(_NO_PARENT, 1).of, blocks))
        rows = spool.sample(_ROWS)
    sizes = [feature.rows for feature in workload.features]
    np.savez(WORK / "encoded.npz", index=rows.codes.index, labels=rows.labels[:, 0], sizes=sizes)

    def theirs(peer, cross):
        command = [python, BENCH / "peers" / "trainers.py", peer, cross, WORK / "encoded.npz"]
        return json.loads(
            subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]
        )

    table = []
    for cross in ("full", "mixture"):
        rounds = [
            [*theirs(_PEERS[0], cross), *theirs(_PEERS[1], cross), ours(workload, rows, cross)]
            for _ in range(_ROUNDS)
        ]
        *peers, mine = np.max(rounds, axis=0)
        for title, rates in (("as shipped", peers[::2]), ("in a bare bfloat16 loop", peers[1::2])):
            table.append(
                [
                    f"{cross} cross; peers {title}",
                    *map("{:,.0f}".format, (*rates, mine)),
                    f"{mine / max(rates):.1f}x",
                ]
            )
    print(f"On {workload.name}; {hardware()}")
    print_table(["Rows a second", *_PEERS, "crossrank", "To the faster"], table)


if __name__ == "__main__":
    main()
