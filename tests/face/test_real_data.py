"""From a real log to HTTP answers. These skip where the data is absent."""

import gzip
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import crossrank
from tests.harness import ROOT, Server, by_index, clients, real_data, run, wait_for

pytestmark = pytest.mark.slow


def test_criteo_over_http_reaches_its_auc_and_equals_score(tmp_path):
    config, model, test = (
        ROOT / "examples" / "criteo.toml",
        tmp_path / "model",
        real_data("criteo/test.tsv.gz"),
    )
    run("train", real_data("criteo/train.tsv.gz"), "--config", config, "--out", model)
    names = tomllib.loads(config.read_text())["data"]["columns"]
    with gzip.open(test, "rt") as lines:
        rows = [dict(zip(names, line.rstrip("\n").split("\t"), strict=True)) for line in lines]
    run("score", model, test, "--out", tmp_path / "scored.tsv")
    scored = np.loadtxt(tmp_path / "scored.tsv", delimiter="\t", skiprows=1, usecols=40)
    requests = [{"candidates": rows[at : at + 50]} for at in range(0, len(rows), 50)]
    with Server(model) as server:
        served = np.concatenate([by_index(server.rank(request)) for request in requests])
        with clients(server, requests, count=8) as exchanges:
            wait_for(lambda: len(exchanges) > 4 * len(requests))
    auc = roc_auc_score([int(row["label"]) for row in rows], served)
    print(f"AUC over HTTP {auc:.4f}; largest gap to score {np.abs(served - scored).max():.1g}")
    assert auc >= 0.757
    assert served == pytest.approx(scored, abs=1e-5)
    starts = {id(request): 50 * at for at, request in enumerate(requests)}
    for request, response in exchanges:
        assert by_index(response.json()) == pytest.approx(
            scored[starts[id(request)] :][:50], abs=1e-5
        )


@pytest.mark.parametrize(
    ("name", "flags", "auc"),
    [
        (
            "movielens-1m",
            "--label label --item movie_id --context user_id,gender,age,occupation,zip",
            0.895,
        ),
        (
            "ranklens",
            "--label click --item item_id --context user_id --group request_id --ignore position",
            0.81,
        ),
    ],
)
def test_flags_alone_give_a_served_model(name, flags, auc, tmp_path):
    run("train", real_data(f"{name}/train.parquet"), *flags.split(), "--out", tmp_path)
    assert crossrank.evaluate(tmp_path, real_data(f"{name}/test.parquet"))["auc"] >= auc
    with Server(tmp_path) as server:
        assert len(server.rank(server.http.get("/model").json()["example"])["results"]) == 3


def test_one_network_is_as_good_as_two_on_hillstroms_labels(tmp_path):
    rows = pd.read_csv(real_data("hillstrom/emails.csv.gz")).drop(columns="spend")
    train, test, labels = rows[:40_000], rows[40_000:], ["visit", "conversion"]
    crossrank.train(train, tmp_path / "both", label=labels)
    for label, together in crossrank.evaluate(tmp_path / "both", test)["labels"].items():
        crossrank.train(train, tmp_path / label, label=label, ignore=[*{*labels} - {label}])
        alone = crossrank.evaluate(tmp_path / label, test)
        print(label, together, alone, sep="\n")
        assert together["logloss"] < 1.005 * alone["logloss"]
        # Within two standard errors of the counts of clicks, in training and here.
        assert abs(together["calibration"] - 1) < 2 * (1.6 / together["clicks"]) ** 0.5
