"""`compare` and `evaluate --by`."""

import json

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_service.model.directory import ModelDirectory
from tests.harness import add_version, run

MEASURES = "click_rate", "calibration", "logloss"


def served(seed, users=400, share=0.3, lift=0.0, ramp=False):
    """Synthetic joined rows. Users differ in how much they come, and in how much they click."""
    random = np.random.default_rng(seed)
    visits = np.minimum(1 + random.pareto(1.5, users) * 6, 300).astype(int)
    user = np.arange(users).repeat(3 * visits)
    at = random.random(len(user) // 3).repeat(3)
    is_canary = random.random(users)[user] < (np.where(at < 0.5, 0.05, 0.6) if ramp else share)
    known = random.normal(-2, 0.7, len(user)) + 1.5 * ramp * (at >= 0.5)
    truth = known + random.normal(0, 0.8, users)[user] + lift * is_canary
    return pd.DataFrame(
        {
            "click": random.random(len(user)) < 1 / (1 + np.exp(-truth)),
            "user_id": user,
            "served_request_id": np.arange(len(user)) // 3,
            "served_version": np.where(is_canary, "b", "a"),
            "served_probability": 1 / (1 + np.exp(-known)),
            "served_at": 1.8e9 + 86_400 * at,
        }
    )


def covers_zero(model, rows):
    (found,) = crossrank.compare(model, rows)["differences"]
    return [found[name]["low"] < 0 < found[name]["high"] for name in MEASURES]


def test_in_an_a_a_test_the_intervals_cover_zero_as_often_as_they_say(counted):
    model = counted / "model"
    by_user = np.mean([covers_zero(model, served(seed)) for seed in range(400)], axis=0)
    assert by_user == pytest.approx([0.95] * 3, abs=0.03)
    # Which is no easy thing: as if requests were independent, they would not.
    anonymous = (served(seed).drop(columns="user_id") for seed in range(60))
    assert np.mean([covers_zero(model, each)[0] for each in anonymous]) < 0.8


def test_a_real_lift_is_found_and_a_busier_evening_is_not_taken_for_one(counted):
    (found,) = crossrank.compare(counted / "model", served(0, 8000, lift=0.3))["differences"]
    assert 0 < found["click_rate"]["low"] < 0.04 < found["click_rate"]["high"]
    found = crossrank.compare(counted / "model", served(0, 8000, ramp=True))
    rates = [found["versions"][name]["click_rate"] for name in "ab"]
    assert rates[1] > rates[0] + 0.1
    assert abs(found["differences"][0]["click_rate"]["difference"]) < 0.02
    ramps = (served(seed, 2000, ramp=True) for seed in range(60))
    assert np.mean([covers_zero(counted / "model", each) for each in ramps], axis=0).min() > 0.9


def test_versions_of_different_days_are_marked_and_few_clicks_get_no_interval(counted):
    rows = served(0)
    rows["served_at"] += 86_400 * (rows["served_version"] == "b")
    rows.columns = rows.columns.str.upper()
    assert crossrank.compare(counted / "model", rows)["differences"][0]["design"] == "periods"
    (found,) = crossrank.compare(counted / "model", served(0, users=12))["differences"]
    assert "low" not in found["click_rate"]


def test_two_named_versions_are_measured_as_evaluate_would(own_model, ads):
    live, worse, test = (
        ModelDirectory(own_model).live(),
        add_version(own_model, shift=1),
        ads / "test.csv",
    )
    found = json.loads(
        run("compare", own_model, test, "--versions", f"{live},{worse}", "--json").stdout
    )
    alone = [crossrank.evaluate(own_model, test, version=each) for each in (live, worse)]
    for name in ("logloss", "calibration", "auc"):
        assert [v[name] for v in found["versions"].values()] == pytest.approx(
            [a[name] for a in alone]
        )
    loss = found["differences"][0]["logloss"]
    assert 0 < loss["low"] < alone[1]["logloss"] - alone[0]["logloss"] < loss["high"]
    assert found["unit"] == "request"
    assert "--versions A,B" in run("compare", own_model, test, status=1).stderr


def test_a_slice_is_measured_as_its_rows_alone_would_be(model, ads):
    rows = pd.read_csv(ads / "test.csv")
    rows.loc[::2, "device"] = rows["device"].str.upper()
    rows.loc[:199, "device"] = None
    found = crossrank.evaluate(model, rows, by="device")["slices"]
    assert len(found) == 4
    for name, metrics in found.items():
        own = rows[rows["device"].fillna("").str.lower() == name.lower()]
        assert metrics == pytest.approx(crossrank.evaluate(model, own), abs=1e-4)
    assert "\ntablet " in run("evaluate", model, ads / "test.csv", "--by", "device").stdout
    with pytest.raises(crossrank.CrossrankError, match="over 1,000 values"):
        crossrank.evaluate(model, rows.assign(row=rows.index), by="row")
    with pytest.raises(crossrank.CrossrankError, match="did you mean 'device'"):
        crossrank.evaluate(model, rows, by="devise")
