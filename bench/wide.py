"""The cost of a candidate through every interface, on models that nothing was tuned to."""

import argparse
import json
import os
import struct
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import crossrank
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion
from crossrank_service.offline.generator import generate
from crossrank_service.tables.reader import Table
from crossrank_service.tables.writer import write_table

from .datasets import split, trained
from .large import ten_million_values
from .rig import (
    CROSSRANK,
    LOAD_CORE,
    SERVER_CORE,
    WORK,
    Server,
    hardware,
    print_table,
    write_bodies,
)
from .workload import Workload, requests_for

_SCORED_ROWS, _ROUNDS, _HEAD_BYTES = 300_000, 3, 6000


class Case(NamedTuple):
    model: Path
    data: Path
    integer_ids: tuple[str, ...] = ()
    users: Path | None = None
    precision: str = "auto"


def columns_of(request):
    return {
        name: [each[name] for each in request["candidates"]] for name in request["candidates"][0]
    }


def as_text(row):
    """As a CSV reader gives it."""
    return {
        name: "|".join(map(str, value))
        if isinstance(value, list)
        else ""
        if value is None
        else str(value)
        for name, value in row.items()
    }


def binary_tensors(request):
    """The body of an Open Inference Protocol request, padded to one header length."""
    inputs, data = [], []
    for name, values in (
        {k: [v] for k, v in request["context"].items()} | columns_of(request)
    ).items():
        shape = [len(values)]
        if all(isinstance(each, int | float) for each in values) or name == "vector":
            numbers = np.array(values, "<f4" if name == "vector" else "<f8")
            kind, raw, shape = f"FP{8 * numbers.itemsize}", numbers.tobytes(), numbers.shape
        else:
            texts = as_text(dict(enumerate(values))).values()
            kind, raw = (
                "BYTES",
                b"".join(struct.pack("<I", len(t)) + t for t in map(str.encode, texts)),
            )
        inputs.append({"name": name, "shape": shape, "datatype": kind})
        inputs[-1]["parameters"] = {"binary_data_size": len(raw)}
        data.append(raw)
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    return head.ljust(_HEAD_BYTES).encode() + b"".join(data)


def over_http(server, name, model, data, integer_ids):
    """Functions that each give one interface's seconds a candidate."""

    def requests(size):
        made = requests_for(model, data, size)[:300]
        for row in (row for each in made for row in (each["context"], *each["candidates"])):
            row.update({key: int(row[key]) for key in integer_ids if key in row})
        return made

    def posting(title, bodies, size=100):
        path = write_bodies(f"wide-{title}", bodies)
        return lambda: (
            1 / server.wrk(path, 1 + (size > 1000), 3 if size > 1000 else 16)["rate"] / size
        )

    def tensors(size):
        bodies = list(map(binary_tensors, requests(size)))

        def measure():
            url, headers = (
                f"{server.url}/v2/models/{name}/infer",
                {"Inference-Header-Content-Length": str(_HEAD_BYTES)},
            )
            with server.running():
                timings = generate(url, bodies, 1, connections=16, headers=headers)
            assert set(timings.statuses) == {200}
            return 1 / timings.summary()["requests_per_second"] / size

        return measure

    some = json.loads(json.dumps(requests(100)))  # each with objects of its own, as a caller's are
    return {
        **{
            f"JSON objects, {size:,}": posting(size, requests(size), size)
            for size in (10, 100, 1000, 10_000)
        },
        "JSON columns, 100": posting(
            "columns", [each | {"candidates": columns_of(each)} for each in some]
        ),
        "Flat JSON rows, 100": posting(
            "flat",
            [
                {"candidates": [each["context"] | row for row in each["candidates"]]}
                for each in some
            ],
        ),
        "Flat rows, all as text, 100": posting(
            "text",
            [
                {"candidates": [as_text(each["context"] | row) for row in each["candidates"]]}
                for each in some
            ],
        ),
        "`/v2` binary, 100": tensors(100),
        "`/v2` binary, 1,000": tensors(1000),
    }, some


def timed(work, candidates, cores):
    def measure():
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores)
        began = time.perf_counter()
        work()
        os.sched_setaffinity(0, before)
        return (time.perf_counter() - began) / candidates

    return measure


def scoring_files(case, table, flags):
    """Functions that each give the seconds a row of `crossrank score`, with its start."""
    copies = _SCORED_ROWS // len(table) + 1
    batch = {name: table[name].combine_chunks() for name in table.column_names}

    def measure(kind, cores):
        rows, out = WORK / f"wide-rows.{kind}", WORK / f"wide-scored.{kind}"
        write_table(rows, [batch] * copies)
        command = [*CROSSRANK, "score", case.model, rows, "--out", out, *flags]
        return timed(partial(subprocess.run, command, check=True), copies * len(table), cores)

    return {
        "`score`, CSV": measure("csv", {SERVER_CORE}),
        "`score`, CSV, two cores": measure("csv", {SERVER_CORE, LOAD_CORE}),
        "`score`, Parquet": measure("parquet", {SERVER_CORE}),
    }


def measure(case):
    model = ModelVersion(ModelDirectory(case.model).bundle())
    ranker = crossrank.Ranker.load(case.model, users=case.users, precision=case.precision)
    table = pa.table(Table(case.data, model.manifest.config.data).head(20_000).columns)
    flags = ["--precision", case.precision, *(["--users", case.users] if case.users else [])]
    with Server.crossrank(case.model, json.dumps(ranker.example).encode(), *flags) as server:
        measures, requests = over_http(server, case.model.name, model, case.data, case.integer_ids)
        measures |= {
            "`Ranker.rank`, 100": timed(
                lambda: [ranker.rank(**each) for each in requests],
                100 * len(requests),
                {SERVER_CORE},
            ),
            "`Ranker.score`, Arrow table": timed(
                lambda: ranker.score(table), len(table), {SERVER_CORE}
            ),
        }
        server.wrk(WORK / "wide-100.jsonl", 1)
        found = {"Start-up, s": f"{server.start_seconds:.2f}"}
        found["Worker's memory, MB (its own)"] = (
            f"{server.megabytes():.0f} ({server.megabytes('RssAnon'):.0f})"
        )
        rounds = [{title: each() for title, each in measures.items()} for _ in range(_ROUNDS)]
    costs = {title: median(each[title] for each in rounds) for title in measures}
    costs |= {title: each() for title, each in scoring_files(case, table, flags).items()}
    return (
        {title: f"{1e6 * cost:.2f}" for title, cost in costs.items()}
        | found
        | {"Precision": ranker.precision}
    )


def compare(cases):
    found = {title: measure(case) for title, case in cases.items()}
    print(hardware())
    rows = [
        [title, *(each[title] for each in found.values())] for title in next(iter(found.values()))
    ]
    print_table(["µs a candidate", *found], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder with criteo/, movielens-1m/ and ranklens/"
    )
    parser.add_argument("--only", help="one column's title")
    options = parser.parse_args()
    data, demo = options.data, WORK / "models" / "demo"

    def reference():
        workload = Workload(data / "criteo")
        return workload.model, workload.data["test"]

    def demo_model():
        from crossrank_export.dataset.synthetic import SyntheticAds

        subprocess.run([*CROSSRANK, "demo", "--no-serve", "--out", demo], check=True)
        SyntheticAds().write(WORK / "demo.csv", 20_000, seed=2)
        return demo, WORK / "demo.csv"

    def default(name, *integer_ids):
        return trained(data, name, 0, seed=0)[0], split(data, name, "test"), integer_ids

    cases = {
        "Reference": reference,
        "RankLens": lambda: default("RankLens"),
        "MovieLens": lambda: default("MovieLens-1M", "user_id", "movie_id", "occupation"),
        "Synthetic ads": demo_model,
        "10M values": ten_million_values,
    }
    compare(
        {title: Case(*made()) for title, made in cases.items() if options.only in (None, title)}
    )


if __name__ == "__main__":
    main()
