"""Test accuracy of the default models, and accuracy against serving cost for each architecture."""

import argparse
import time
from pathlib import Path

import numpy as np

import crossrank
from crossrank_export.release.reexport import export
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest
from crossrank_service.model.version import ModelVersion
from crossrank_service.serving.servable import Servable

from .datasets import SETS, split, trained
from .rig import hardware, print_table
from .workload import requests_for

_SHAPE = {"cross_layers": 3, "rank": 64, "hidden": [512, 256]}
_ARCHITECTURES = {
    **{
        f"{cross}, {structure}": _SHAPE | {"cross": cross, "structure": structure}
        for cross in ("full", "low-rank", "mixture")
        for structure in ("parallel", "stacked")
    },
    "Deep Crossing": {"kind": "deep-crossing", "hidden": [512, 256]},
    "low-rank, parallel, rank 16": _SHAPE | {"rank": 16},
    "the default shape": {},
}


def multiply_adds(folder):
    return f"{Manifest.read(folder).training['multiply_adds']:,}"


def defaults(data):
    rows = []
    for name in SETS:
        runs = [trained(data, name, seed, seed=seed) for seed in range(3)]
        found = [crossrank.evaluate(model, split(data, name, "test")) for model, _ in runs]
        means = [
            np.mean([each[key] for each in found]) for key in ("auc", "logloss", "calibration")
        ]
        by_seed = ", ".join(f"{each['auc']:.4f}" for each in found)
        cost = multiply_adds(ModelDirectory(runs[0][0]).bundle())
        rows.append([name, *map("{:.4f}".format, means), by_seed, cost, f"{runs[0][1]:.0f} s"])
    head = [
        "Data",
        "AUC",
        "Log loss",
        "Predicted / observed",
        "AUC by seed",
        "Multiply-adds",
        "Seed 0's run",
    ]
    print_table(head, rows)


def architectures(data):
    name = "Criteo sample"
    versions = {}
    for at, (title, shape) in enumerate(_ARCHITECTURES.items()):
        model, _ = trained(data, name, f"architecture{at}", shape, trials=1)
        versions[title] = ModelDirectory(model).bundle()
    full = versions["full, parallel"].parent
    for rank in (128, 64, 16):
        version = export(full, split(data, name, "valid"), rank).version
        versions[f"full, parallel, `export --rank {rank}`"] = full / version

    test, timers = split(data, name, "test"), {}
    for title, folder in versions.items():
        for precision in ("fp32", "auto"):
            servable = Servable(ModelVersion(folder, precision=precision))
            requests = requests_for(servable.version, test, 100)[:50]
            timers[title, precision] = (
                servable,
                [servable.reader.from_python(each).resolution.batch for each in requests],
            )
    seconds = {key: [] for key in timers}
    for _ in range(9):
        for key, (servable, requests) in timers.items():
            began = time.perf_counter()
            for batch in requests:
                servable.predictor.predict(batch)
            seconds[key].append((time.perf_counter() - began) / len(requests))

    rows = []
    for title, folder in versions.items():
        found = crossrank.evaluate(folder.parent, test, version=folder.name)
        costs = [f"{1e6 * np.median(seconds[title, each]):.0f}" for each in ("fp32", "auto")]
        costs[1] += "" if timers[title, "auto"][0].version.precision == "int8" else " (fp32)"
        rows.append(
            [title, f"{found['auc']:.4f}", f"{found['logloss']:.4f}", multiply_adds(folder), *costs]
        )
    print_table(["Model", "AUC", "Log loss", "Multiply-adds", "fp32, µs", "int8, µs"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["defaults", "architectures"])
    parser.add_argument(
        "data", type=Path, help="a folder with criteo/, movielens-1m/ and ranklens/"
    )
    options = parser.parse_args()
    print(hardware())
    {"defaults": defaults, "architectures": architectures}[options.table](options.data)
