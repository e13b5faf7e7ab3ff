"""Training into a model directory that is in use."""

import resource
import subprocess

import numpy as np
import pyarrow as pa
import pytest

import crossrank
from crossrank_export.dataset.synthetic import CONFIG
from crossrank_export.release.reexport import export
from crossrank_service.catalog.builder import SideSources
from crossrank_service.errors import ConfigError
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest
from tests.harness import CROSSRANK, read_rows, run, wait_for, write_rows

QUICK = {"train": {"max_epochs": 1, "trials": 1}}


@pytest.fixture
def quick(tmp_path):
    (tmp_path / "quick.toml").write_text("[train]\nmax_epochs = 1\ntrials = 1\n")
    return tmp_path / "quick.toml"


def test_a_worse_version_is_written_but_not_promoted(own_model, ads, quick, tmp_path):
    rows, directory = read_rows(ads / "test.csv"), ModelDirectory(own_model)
    live, labels = (
        directory.live(),
        np.random.default_rng(0).permutation([row["click"] for row in rows]),
    )
    noise = write_rows(
        tmp_path / "noise.csv", [row | {"click": y} for row, y in zip(rows, labels, strict=True)]
    )
    done = run(
        "train", noise, "--valid", ads / "test.csv", "--out", own_model, "--config", quick, status=3
    )
    assert "not promoted: its log loss" in done.stderr
    assert (directory.versions(), directory.live()) == ([live, done.stdout.strip()], live)


def test_a_later_training_keeps_the_live_columns_unless_given_others(own_model, ads):
    def trained(**options):
        outcome = crossrank.train(
            ads / "test.csv", own_model, config=QUICK, promote=False, keep=2, **options
        )
        assert not outcome.promoted
        return Manifest.read(own_model / outcome.version).config

    live = Manifest.read(ModelDirectory(own_model).bundle()).config
    same, without = trained(), trained(ignore=["device"])
    assert (same.data, same.features) == (live.data, live.features)
    assert live.features.keys() - without.features.keys() == {"device"}
    assert len(ModelDirectory(own_model).versions()) == 2
    with pytest.raises(ConfigError, match="--warm-start needs"):
        trained(ignore=["device"], warm_start=True)


def test_a_warm_start_takes_the_partial_config_that_the_live_version_had(own_model, ads):
    outcome = crossrank.train(ads / "test.csv", own_model, config=CONFIG | QUICK, warm_start=True)
    assert outcome.promoted


def test_killed_crowded_or_out_of_space_trainings_leave_the_model_usable(own_model, ads, quick):
    directory = ModelDirectory(own_model)
    command = [
        *CROSSRANK,
        "train",
        ads / "test.csv",
        "--out",
        own_model,
        "--config",
        quick,
        "--warm-start",
    ]

    def start(**options):
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    live = directory.live()
    with start() as killed:
        wait_for(lambda: list(own_model.glob(".draft-*/embeddings.npy")))
        killed.kill()
    assert crossrank.Ranker.load(own_model).version == live

    with start(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000,) * 2)
    ) as full:
        assert "File too large" in full.communicate()[1].splitlines()[-1]
    assert (full.returncode, crossrank.Ranker.load(own_model).version) == (1, live)

    with start() as one, start() as other:
        written = {each.communicate()[0].strip() for each in (one, other)}
    assert set(directory.versions()) == {live} | written
    assert len(written) == 2
    assert crossrank.Ranker.load(own_model).version in written
    assert not list(own_model.glob(".*"))


def test_every_kind_of_feature_and_label_takes_a_warm_start_and_an_export(tmp_path):
    random, model = np.random.default_rng(0), tmp_path / "model"
    items = pa.table(
        {
            "ad": range(50),
            "look": list(random.normal(size=(50, 4))),
            "listed": ["2026-01-01", "2026-01-03"] * 25,
        }
    )
    users = pa.table({"uid": range(9), "seen": [[n, n + 1] for n in range(9)]})
    sides = {"catalog": items, "users": users}

    def week(first):
        ad, shown = random.integers(50, size=900), random.integers(1, 9, 900)
        clicks = random.binomial(shown, 0.2 + 0.3 * (ad % 2))
        times = (1_767_571_200 + 86400 * first + 670 * np.arange(900)).astype("datetime64[s]")
        columns = {"ts": times, "ad": ad, "uid": random.integers(9, size=900), "shown": shown}
        return pa.table(columns | {"click": clicks, "buy": random.binomial(clicks, 0.3)})

    roles = {"label": ["click", "buy"], "impressions": "shown", "item": "ad", "user": "uid"}
    first = crossrank.train(week(0), model, config=QUICK, **roles, **sides)
    warm = crossrank.train(week(7), model, config=QUICK, warm_start=True, **sides)
    afresh = crossrank.train(week(7), model, config=QUICK, promote=False, **sides)
    exported = export(model, week(14), None, sources=SideSources(**sides))
    assert warm.promoted
    manifests = [Manifest.read(model / each.version) for each in (first, warm, afresh, exported)]
    for manifest in manifests:
        assert {each.name: each.type for each in manifest.features} == {
            **dict.fromkeys(("ts:hour", "ts:weekday", "uid", "ad"), "category"),
            **{"seen": "list", "listed": "time", "look": "vector"},
        }
        assert (manifest.parents, manifest.clock.name) == ({"buy": "click"}, "ts")
    later = week(14)
    found = [
        crossrank.evaluate(model, later, version=each.version, precision="fp32", **sides)
        for each in (warm, exported)
    ]
    assert found[0] == found[1]
