"""What a label, a time, a vector, a user table and counts each cost, through every interface."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import crossrank

from .wide import Case, compare
from .workload import ITEM, Workload

_ROWS, _USERS, _VECTOR = 30_000, 5000, 64


def variants(workload):
    """By title, each one's training flags and further columns."""
    random, users = np.random.default_rng(0), workload.folder / "users.parquet"
    histories = random.integers(2000, size=(_USERS, 100)).tolist()
    pq.write_table(pa.table({"user": range(_USERS), "history": histories}), users)
    clicks = np.array(workload.rows("train").columns["label"][:_ROWS].cast(pa.int8()))
    times = (1_767_571_200 + np.sort(random.integers(14 * 86400, size=_ROWS))).astype("M8[s]")
    listed, user = (
        times - random.integers(10**7, size=_ROWS).astype("m8[s]"),
        random.integers(_USERS, size=_ROWS),
    )
    return {
        "Plain": ({}, {}),
        "Two labels": (
            {"label": ["label", "bought"]},
            {"bought": clicks * (random.random(_ROWS) < 0.2)},
        ),
        "Time and age": ({"time": "at"}, {"at": times, "listed": listed}),
        "Vector": ({}, {"vector": list(random.normal(size=(_ROWS, _VECTOR)).round(4))}),
        "User table": ({"user": "user", "users": users}, {"user": user}),
        "Counts": ({"time": "at", "user": "user", "counts": True}, {"at": times, "user": user}),
    }


def cases(workload):
    config = workload.opened.manifest.config.model_dump(include={"data", "features"})
    config["data"] = {name: config["data"][name] for name in ("label", "context")}
    config["train"] = {"trials": 1, "max_epochs": 1}
    log = pa.table(workload.rows("train").columns)[:_ROWS]
    for title, (flags, columns) in variants(workload).items():
        model = workload.folder / title.lower().replace(" ", "-")
        data = model.with_suffix(".parquet")
        if not (model / "CURRENT").exists():
            wider = dict(zip(log.column_names, log.columns, strict=True)) | columns
            pq.write_table(pa.table(wider), data)
            crossrank.train(data, model, item=ITEM, config=config, **flags)
        yield title, Case(model, data, users=flags.get("users"), precision="fp32")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="as for bench.serving")
    parser.add_argument("--only", help="one column's title")
    options = parser.parse_args()
    made = dict(cases(Workload(options.criteo)))
    compare({title: case for title, case in made.items() if options.only in (None, title)})


if __name__ == "__main__":
    main()
