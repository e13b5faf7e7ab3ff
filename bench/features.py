"""What a second label, a time, a vector and a user table each cost a server, in one run."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import crossrank

from .rig import Server, hardware, print_table, write_bodies
from .workload import ITEM, Workload

_ROWS, _USERS, _VECTOR = 30_000, 5000, 64


def variants(workload):
    """Each one's title, training flags, more columns, server flags, and what a request gains."""
    random, users = np.random.default_rng(0), workload.folder / "users.parquet"
    histories = random.integers(2000, size=(_USERS, 100)).tolist()
    pq.write_table(pa.table({"user": range(_USERS), "history": histories}), users)
    clicks = np.array(workload.rows("train").columns["label"][:_ROWS].cast(pa.int8()))
    times = np.datetime64("2026-01-05", "s") + np.sort(random.integers(14 * 86400, size=_ROWS))
    vectors = random.normal(size=(_ROWS, _VECTOR)).round(4)
    return [
        ("One label", {}, {}, [], {}, {}),
        (
            "Two labels",
            {"label": ["label", "bought"]},
            {"bought": clicks * (random.random(_ROWS) < 0.2)},
            [],
            {},
            {},
        ),
        (
            "The time, and an age",
            {"time": "at"},
            {"at": times, "listed": times - random.integers(10**7, size=_ROWS)},
            [],
            {"at": "2026-02-01T10:00:00"},
            {"listed": "2026-01-20 08:30:00"},
        ),
        (
            f"A vector of {_VECTOR}",
            {},
            {"vector": list(vectors)},
            [],
            {},
            {"vector": vectors[0].tolist()},
        ),
        (
            "A user with a history of 100",
            {"user": "user", "users": users},
            {"user": random.integers(_USERS, size=_ROWS)},
            ["--users", users],
            {"user": 7},
            {},
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="as for bench.serving")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prepare", action="store_true", help="train the models, and stop")
    options = parser.parse_args()
    workload, sizes, servers = Workload(options.criteo), (10, 100), {}
    config = workload.opened.manifest.config.model_dump(include={"data", "features"})
    log = pa.table(workload.rows("train").columns)[:_ROWS]
    with ExitStack() as stack:
        for at, (title, flags, columns, serving, context, own) in enumerate(variants(workload)):
            model = workload.folder / f"features-{at}"
            if not (model / "CURRENT").exists():
                wider = pa.table(dict(zip(log.column_names, log.columns, strict=True)) | columns)
                crossrank.train(
                    wider,
                    model,
                    item=ITEM,
                    config=config | {"train": {"trials": 1, "max_epochs": 1}},
                    **flags,
                )
            if options.prepare:
                continue
            bodies = [
                write_bodies(
                    f"features-{at}-{size}",
                    [
                        {
                            "context": each["context"] | context,
                            "candidates": [row | own for row in each["candidates"]],
                        }
                        for each in workload.requests(size)[:200]
                    ],
                )
                for size in sizes
            ]
            first = bodies[0].read_bytes().splitlines()[0]
            servers[title] = stack.enter_context(Server.crossrank(model, first, *serving)), bodies
        rounds = np.array(
            [
                [
                    [server.wrk(each, 1)["rate"] for each in bodies]
                    for server, bodies in servers.values()
                ]
                for _ in range(options.rounds * bool(servers))
            ]
        )
    rows = [
        [
            title,
            *(
                f"{median(rounds[:, at, n]):,.0f} "
                f"({median(rounds[:, at, n] / rounds[:, 0, n]):.2f}x)"
                for n in range(len(sizes))
            ),
        ]
        for at, title in enumerate(servers)
    ]
    print(f"On {workload.name}, with the default shape; {hardware()}")
    print_table(["Requests a second", *(f"{size} candidates" for size in sizes)], rows)


if __name__ == "__main__":
    main()
