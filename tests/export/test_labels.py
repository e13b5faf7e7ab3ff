"""Several labels in one network, on a synthetic log."""

import json

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_service.errors import RequestError
from tests.harness import Server, run

LABELS = ["click", "purchase", "hide"]
CANDIDATES = [{"kind": "a"}, {"kind": "b"}, {"kind": "c"}]
CLICK, PURCHASE, HIDE = np.array([[0.4, 0.2, 0.1], [0.04, 0.16, 0.05], [0.05, 0.1, 0.3]])


def log(rows, seed):
    random = np.random.default_rng(seed)
    kind, chance = random.integers(3, size=rows), random.random(rows)
    columns = {"kind": np.array(["a", "b", "c"])[kind], "price": random.random(rows)}
    hide = random.random(rows) < HIDE[kind]
    return pd.DataFrame(
        columns | {"click": chance < CLICK[kind], "purchase": chance < PURCHASE[kind], "hide": hide}
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "model"
    crossrank.train(log(40_000, 0), path, label=LABELS, config={"train": {"trials": 1}})
    return path


def by_label(answer):
    results = sorted(answer["results"], key=lambda each: each["index"])
    return np.array([[each["probabilities"][name] for each in results] for name in LABELS])


def test_each_label_is_calibrated_and_a_purchase_is_never_likelier_than_a_click(model):
    ranker = crossrank.Ranker.load(model)
    assert by_label(ranker.rank({"price": 0.5}, CANDIDATES)) == pytest.approx(
        np.array([CLICK, PURCHASE, HIDE]), rel=0.15
    )
    odd = by_label(
        ranker.rank(
            {},
            [
                {"kind": kind, "price": price}
                for kind in ("b", "?", None)
                for price in (-9e9, None, 9e9)
            ],
        )
    )
    assert (odd[1] <= odd[0]).all()
    found = crossrank.evaluate(model, log(30_000, 1))
    assert found["labels"]["click"] == {
        name: value for name, value in found.items() if name != "labels"
    }
    assert [found["labels"][name]["calibration"] for name in LABELS] == pytest.approx(
        [1] * 3, abs=0.07
    )


@pytest.mark.parametrize("shape", [{"structure": "stacked"}, {"kind": "deep-crossing"}], ids=str)
def test_dropped_non_clicks_are_undone_for_every_label(fit, shape):
    whole = log(60_000, 0)
    kept = whole[whole.click | (np.arange(len(whole)) % 4 == 0)]
    _, ranker = fit(
        kept, label=LABELS, config={"data": {"negative_keep_rate": 0.25}, "model": shape}
    )
    assert by_label(ranker.rank({"price": 0.5}, CANDIDATES)) == pytest.approx(
        np.array([CLICK, PURCHASE, HIDE]), rel=0.25
    )


def test_results_are_ordered_by_a_label_or_by_bids_on_several(model):
    ranker = crossrank.Ranker.load(model)
    for label, order in (("click", [0, 1, 2]), ("purchase", [1, 2, 0]), ("hide", [2, 1, 0])):
        assert [
            each["index"] for each in ranker.rank({}, CANDIDATES, order_by=label)["results"]
        ] == order
    bids = [0.5, {"purchase": 12}, {"click": "1", "purchase": 2}]
    answer = ranker.rank({}, {"kind": ["a", "b", "c"], "bid": bids}, order_by="expected_value")
    click, purchase, _ = by_label(answer)
    assert [each["expected_value"] for each in answer["results"]] == pytest.approx(
        sorted([12 * purchase[1], 0.5 * click[0], click[2] + 2 * purchase[2]], reverse=True)
    )
    with pytest.raises(
        RequestError,
        match=r"candidates\[0\].bid: the labels are click, purchase, hide, and not 'buy'",
    ):
        ranker.rank({}, [{"bid": {"buy": 1}}], order_by="expected_value")


def test_every_interface_gives_every_label(model, tmp_path):
    ranker, rows = crossrank.Ranker.load(model), log(3, 2).drop(columns=LABELS)
    expected = np.array([ranker.score(rows, label) for label in LABELS])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    run("score", model, tmp_path / "rows.csv", "--out", tmp_path / "out.csv")
    names = ["probability", *(f"probability_{label}" for label in LABELS)]
    assert (
        pytest.approx(expected[[0, 0, 1, 2]])
        == pd.read_csv(tmp_path / "out.csv")[names].to_numpy().T
    )
    inputs = [
        {"name": name, "shape": [3], "datatype": "BYTES", "data": rows[name].tolist()}
        for name in rows
    ]
    with Server(model, "--request-log", tmp_path / "log") as server:
        assert by_label(server.rank({"candidates": rows.to_dict("records")})) == pytest.approx(
            expected
        )
        outputs = server.http.post("/v2/models/model/infer", json={"inputs": inputs}).json()[
            "outputs"
        ]
        assert server.http.get("/openapi.json").status_code == 200
    assert [each["name"] for each in outputs] == names
    assert outputs[2]["data"] == pytest.approx(expected[1])
    line = json.loads(next((tmp_path / "log").iterdir()).read_text().splitlines()[0])
    assert line["served_probability_hide"] == pytest.approx(expected[2, 0])
