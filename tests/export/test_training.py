"""What the probabilities are worth, on synthetic logs where the truth is known."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import crossrank
from crossrank_export.dataset.synthetic import CONFIG, SyntheticAds
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.quality import auc
from tests.harness import ROOT


def drawn(world, rows, seed):
    """A log, and its two columns of truth."""
    table = pa.concat_tables(map(pa.table, world.batches(rows, seed)))
    names = ["truth", "truth_on_top"]
    return table.drop_columns(names), *(table[name].to_numpy() for name in names)


def test_planted_crosses_are_learned(model):
    log, truth, _ = drawn(SyntheticAds(), 50_000, seed=2)
    found = crossrank.evaluate(model, log)
    assert found["auc"] > auc(log["click"].to_numpy(), 1 - log["click"].to_numpy(), truth) - 0.03
    assert found.keys() >= {"rows", "logloss", "normalized_entropy", "calibration", "gauc", "ndcg"}


def test_serve_as_removes_position_bias(tmp_path):
    world = SyntheticAds(shuffle=100)
    crossrank.train(drawn(world, 60_000, 0)[0], tmp_path, config=CONFIG | {"train": {"trials": 1}})
    log, shown, on_top = drawn(world, 50_000, seed=2)
    served, last = crossrank.Ranker.load(tmp_path).score(log), log["position"].to_numpy() == 4
    assert shown[last].mean() < 0.5 * on_top[last].mean()
    assert served[last].mean() == pytest.approx(on_top[last].mean(), rel=0.08)
    assert crossrank.evaluate(tmp_path, log)["calibration"] == pytest.approx(1, abs=0.05)


def test_a_log_with_a_tenth_of_the_non_clicks_gives_true_rates_at_one_percent(tmp_path):
    world = SyntheticAds(base_logit=-5.55)
    log, truth, _ = drawn(world, 900_000, seed=0)
    assert truth.mean() == pytest.approx(0.01, rel=0.15)
    kept = log.filter(log["click"].to_numpy() + np.random.default_rng(0).random(len(log)) > 0.9)
    config = CONFIG | {
        "data": CONFIG["data"] | {"negative_keep_rate": 0.1},
        "train": {"max_epochs": 2, "trials": 1},
    }
    assert crossrank.train(kept, tmp_path, config=config).metrics["calibration"] == pytest.approx(
        1, abs=0.05
    )
    fresh, truth, _ = drawn(world, 200_000, seed=1)
    clicks_by_chance = fresh["click"].to_numpy().mean() / truth.mean()
    assert crossrank.evaluate(tmp_path, fresh)["calibration"] * clicks_by_chance == pytest.approx(
        1, abs=0.05
    )
    assert crossrank.evaluate(tmp_path, kept, negative_keep_rate=0.1)[
        "calibration"
    ] == pytest.approx(1, abs=0.05)


def test_a_seed_reproduces_its_model(ads, tmp_path):
    def scores(name, seed):
        config = CONFIG | {"train": {"max_epochs": 1, "trials": 2, "seed": seed}}
        crossrank.train(ads / "test.csv", tmp_path / name, config=config)
        return crossrank.Ranker.load(tmp_path / name).score(ads / "test.csv").tolist()

    assert scores("a", 1) == scores("b", 1) != scores("c", 2)


def test_a_warm_start_keeps_old_ids_and_learns_new_ones(tmp_path):
    random = np.random.default_rng(0)

    def day(ids):
        ad = random.choice(ids, 6000)
        return pa.table({"click": random.random(6000) < 0.2 + 0.5 * (ad % 2), "ad_id": ad})

    def rates(ids):
        return (
            crossrank.Ranker.load(tmp_path).score(pa.table({"ad_id": ids})).reshape(-1, 2).mean(0)
        )

    old, new = np.arange(20), np.arange(100, 120)
    crossrank.train(day(old), tmp_path, label="click")
    assert np.ptp(rates(new)) < 1e-6
    assert crossrank.train(day(new), tmp_path, warm_start=True).promoted
    assert rates(old) == pytest.approx([0.2, 0.7], abs=0.08)
    assert rates(new) == pytest.approx([0.2, 0.7], abs=0.08)


def test_two_processes_reach_the_quality_of_one_and_write_one_version(ads, model, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text((ROOT / "examples" / "search-ads.toml").read_text() + "[train]\ntrials = 1\n")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    train = [
        "-m",
        "crossrank",
        "train",
        ads / "train.csv",
        "--config",
        config,
        "--out",
        tmp_path / "two",
    ]
    done = subprocess.run(
        [*torchrun, *train],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ModelDirectory(tmp_path / "two").versions()
    one, two = (crossrank.evaluate(each, ads / "test.csv") for each in (model, tmp_path / "two"))
    assert two["logloss"] == pytest.approx(one["logloss"], rel=0.01)
