"""Training on large synthetic logs: time, memory, and how true the probabilities are."""

import os
import shutil
import subprocess
import time

import numpy as np
import pyarrow as pa

import crossrank
from crossrank_export.dataset.synthetic import CONFIG, SyntheticAds
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest
from crossrank_service.tables.writer import write_table

from .rig import CROSSRANK, WORK, hardware, print_table


def id_log(path, rows, ids):
    """Ten features, of which `ad_id` has every one of `ids` values, evenly."""

    def batches():
        random = np.random.default_rng(0)
        for first in range(0, rows, 250_000):
            size = min(250_000, rows - first)
            ad = np.arange(first, first + size) * 1_000_003 % ids
            small = {f"c{at}_id": random.integers(4**at, size=size) for at in range(1, 8)}
            numbers = {name: random.lognormal(size=size).round(3) for name in ("price", "score")}
            logit = (
                ad % 5 / 2
                - 3
                + (small["c1_id"] == small["c2_id"] % 4)
                + np.log(numbers["price"] + 0.1) / 3
            )
            click = (random.random(size) < 1 / (1 + np.exp(-logit))).astype(np.int8)
            yield {
                k: pa.array(v) for k, v in ({"click": click, "ad_id": ad} | small | numbers).items()
            }

    write_table(path, batches())
    return path


def train_one_epoch(log, model, min_count=2, dim=16):
    """Seconds, and peak megabytes, of the whole command."""
    shutil.rmtree(model, ignore_errors=True)
    config = model.with_suffix(".toml")
    config.write_text(
        f'[data]\nlabel = "click"\nitem = "ad_id"\ncontext = ["c1_id", "c2_id"]\nsynthetic = true\n'
        f'[features]\nad_id = {{ type = "category", dim = {dim} }}\n'
        f"[train]\nmax_epochs = 1\ntrials = 1\nmin_count = {min_count}\n"
    )
    began = time.perf_counter()
    with subprocess.Popen(
        [*CROSSRANK, "train", log, "--config", config, "--out", model]
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def ten_million_values():
    """A model with that many ids and 1 GB of weights, and some of its rows."""
    model, log = WORK / "models" / "ten-million", WORK / "ten-million.csv"
    if not (model / "CURRENT").exists():
        model.parent.mkdir(parents=True, exist_ok=True)
        train_one_epoch(id_log(log, 11_200_000, 11_200_000), model, min_count=1, dim=24)
    return model, id_log(log, 200_000, 11_200_000), ("ad_id", *(f"c{at}_id" for at in range(1, 8)))


def scaling():
    rows = []
    for size, ids in ((5_000_000, 1_250_000), (20_000_000, 5_000_000), (20_000_000, 50_000)):
        model = WORK / "large"
        seconds, megabytes = train_one_epoch(id_log(WORK / "large.csv", size, ids), model)
        manifest = Manifest.read(ModelDirectory(model).bundle())
        known = next(each.known for each in manifest.features if each.name == "ad_id")
        rates = size / seconds, manifest.training["rows"] / manifest.training["seconds"]
        figures = size, ids, known, seconds, *rates, megabytes
        rows.append([*map("{:,.0f}".format, figures), f"{manifest.metrics['calibration']:.3f}"])
    head = [
        "Rows",
        "Ids",
        "In vocabulary",
        "Seconds",
        "Rows/s, in all",
        "Rows/s, epoch",
        "Peak MB",
        "Calibration",
    ]
    print_table(head, rows)
    (WORK / "large.csv").unlink()


def truth():
    """Mean prediction over the mean true probability, on a million rows that it has not seen."""
    rows = []
    for title, world, size, keep in (
        ("12% clicks", SyntheticAds(), 1_000_000, 1.0),
        ("12% clicks, a tenth of non-clicks kept", SyntheticAds(), 3_000_000, 0.1),
        ("1% clicks, a tenth of non-clicks kept", SyntheticAds(base_logit=-5.55), 6_000_000, 0.1),
        ("Ads in random order", SyntheticAds(shuffle=100), 1_000_000, 1.0),
    ):
        random, model = np.random.default_rng(0), WORK / "truth"
        log = pa.concat_tables(
            each.filter(each["click"].to_numpy() + random.random(len(each)) >= 1 - keep)
            for each in map(pa.table, world.batches(size))
        )
        data = CONFIG["data"] | {"negative_keep_rate": keep, "ignore": ["truth", "truth_on_top"]}
        shutil.rmtree(model, ignore_errors=True)
        crossrank.train(
            log, model, config=CONFIG | {"data": data, "train": {"max_epochs": 4, "trials": 1}}
        )
        fresh = pa.concat_tables(map(pa.table, world.batches(1_000_000, seed=1)))
        top, clicks = (fresh[name].to_numpy().mean() for name in ("truth_on_top", "click"))
        calibration = crossrank.evaluate(model, fresh)["calibration"]
        ratios = (
            calibration,
            crossrank.Ranker.load(model).score(fresh).mean() / top,
            calibration * clicks / top,
        )
        rows.append([title, f"{len(log):,}", *map("{:.3f}".format, ratios)])
    head = [
        "Synthetic log",
        "Rows",
        "Predicted / observed",
        "Served / true at position 0",
        "Without `serve_as`",
    ]
    print_table(head, rows)


if __name__ == "__main__":
    print(hardware())
    WORK.mkdir(exist_ok=True)
    truth()
    scaling()
