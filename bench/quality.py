"""The default models beside boosted trees, and each architecture's accuracy and serving cost."""

import argparse
import os
import subprocess
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import crossrank
from crossrank_export.release.reexport import export
from crossrank_service.cores import usable_cores
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest
from crossrank_service.model.version import ModelVersion
from crossrank_service.quality import Outcomes, measure
from crossrank_service.serving.servable import Servable

from .datasets import split, trained
from .logs import LOGS, SIZES, prepared
from .rig import BENCH, environment, hardware, print_table
from .workload import requests_for

_PEERS = "CatBoost", "LightGBM"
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


def _trees(folder, peer):
    """A peer's test metrics, by the same code as crossrank's."""
    if not (folder / f"{peer}.npy").exists():
        python = environment("trees", "catboost", "lightgbm", "pandas", "pyarrow", "scikit-learn")
        subprocess.run([python, BENCH / "peers" / "trees.py", peer, folder], check=True)
    test = pd.read_parquet(folder / "flat.parquet", filters=[("_part", "==", "test")])
    shares = (test["_clicks"] / test["_impressions"].clip(lower=1)).to_numpy("f4")
    outcomes = Outcomes(shares[:, None], test["_impressions"].to_numpy())
    return measure([peer], outcomes, [np.load(folder / f"{peer}.npy")])


def _ours(folder, name, seed):
    """On one core, with the example's columns and nothing else of its config."""
    model, valid = folder / f"model-{seed}", folder / "valid.parquet"
    example = tomllib.loads((BENCH.parent / "examples" / LOGS[name].example).read_text())
    config = {key: example[key] for key in example.keys() & {"data", "features"}}
    if not (model / "CURRENT").exists():
        with (folder / f"model-{seed}.log").open("w") as log, redirect_stderr(log):
            config |= {"train": {"seed": seed}}
            crossrank.train(
                folder / "train.parquet",
                model,
                valid=valid if valid.exists() else None,
                config=config,
            )
    seconds = Manifest.read(ModelDirectory(model).bundle()).training["seconds"]
    return crossrank.evaluate(model, folder / "test.parquet") | {"seconds": seconds}


def defaults(options):
    os.environ["OMP_NUM_THREADS"] = "1"
    cases = [
        (name, size)
        for name in options.logs or LOGS
        for size in SIZES
        if str(size or "all") in options.rows
    ]
    folders = {case: folder for case in cases if (folder := prepared(options.data, *case))}
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        runs = {
            case: [pool.submit(_ours, folder, case[0], seed) for seed in range(options.seeds)]
            for case, folder in folders.items()
        }
    rows = []
    for (name, size), folder in folders.items():
        seeds = pd.DataFrame([run.result() for run in runs[name, size]]).mean(numeric_only=True)
        peers = [_trees(folder, peer) for peer in _PEERS]
        cells = [f"{each['auc']:.4f} / {each['logloss']:.4f}" for each in (*peers, seeds)]
        lead = seeds["auc"] - max(each["auc"] for each in peers)
        rows.append(
            [
                name,
                f"{size:,}" if size else "all",
                *cells,
                f"{lead:+.4f}",
                f"{seeds['calibration']:.2f}",
                f"{seeds['seconds']:.0f}",
            ]
        )
    print_table(
        [
            "Log",
            "Rows",
            *_PEERS,
            "crossrank",
            "Lead in AUC",
            "Predicted / observed",
            "Seconds to fit",
        ],
        rows,
    )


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
    parser.add_argument("data", type=Path, help="a folder with a folder for each log")
    parser.add_argument("--logs", nargs="+", choices=list(LOGS))
    parser.add_argument("--rows", nargs="+", default=[str(size or "all") for size in SIZES])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print(hardware())
    defaults(options) if options.table == "defaults" else architectures(options.data)
