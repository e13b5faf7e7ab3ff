"""Logs of impressions and of weights, synthetic."""

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_service.errors import DataError
from tests.harness import by_index, run

random = np.random.default_rng(0)
APPEAL = random.normal(0, 0.8, 150)


def report(rows):
    keyword, device = random.integers(150, size=rows), random.choice(["phone", "desktop"], rows)
    truth = 1 / (1 + np.exp(2.5 - APPEAL[keyword] - 0.5 * (device == "phone")))
    shown = random.lognormal(3, 1.2, rows).astype(int) + 1
    columns = {"keyword": [f"k{each}" for each in keyword], "device": device, "market": keyword % 9}
    return pd.DataFrame(columns | {"shown": shown, "click": random.binomial(shown, truth)}), truth


def expanded(counts):
    rows = counts.loc[counts.index.repeat(counts.shown)]
    return rows.assign(click=rows.groupby(level=0).cumcount() < rows.click).drop(columns="shown")


def test_a_report_trains_and_measures_as_its_expansion_does(fit, tmp_path):
    (counts, _), (test, truth) = report(1500), report(1500)
    outcome, ours = fit(counts, impressions="shown")
    _, theirs = fit(expanded(counts), "expanded")
    assert outcome.metrics["impressions"] == pytest.approx(counts.shown.sum() / 10, rel=0.05)

    def distance(a, b):
        return np.average(np.abs(np.log(a / b)), weights=test.shown)

    assert distance(ours.score(test), truth) < 1.25 * distance(theirs.score(test), truth)
    assert distance(ours.score(test), theirs.score(test)) < distance(theirs.score(test), truth)

    fit(counts, "grouped", impressions="shown", group="market")
    by_count, by_row = (
        crossrank.evaluate(tmp_path / "grouped", each) for each in (test, expanded(test))
    )
    assert by_count.pop("impressions") == by_row["rows"]
    assert by_count == pytest.approx(by_row | {"rows": len(test)}, rel=1e-6)


def test_an_export_with_totals_and_excess_clicks_trains_and_says_so(tmp_path):
    counts, _ = report(600)
    counts = counts.rename(columns={"shown": "Impr."})
    counts.loc[7, ["keyword", "click"]] = "total", counts["Impr."][7] + 1
    text = counts.assign(**{"Impr.": counts["Impr."].map("{:,}".format)}).to_csv(index=False)
    (tmp_path / "clean.csv").write_text(text)
    (tmp_path / "export.csv").write_text(
        f'Keyword report\n{text}Total: Search, --, --,"99,000",900\nTotal,,,"99,000",900\n'
    )
    (tmp_path / "quick.toml").write_text("[train]\nmax_epochs = 1\ntrials = 1\n")
    flags = "--label", "click", "--impressions", "Impr.", "--config", tmp_path / "quick.toml"
    said = run("train", tmp_path / "export.csv", "--out", tmp_path / "model", *flags).stderr
    assert "row 603 is a total" in said
    assert "1 rows have more clicks than impressions" in said
    found = [
        crossrank.evaluate(tmp_path / "model", tmp_path / name)
        for name in ("export.csv", "clean.csv")
    ]
    assert found[0] == found[1]
    assert (found[0]["rows"], found[0]["impressions"]) == (600, counts["Impr."].sum())


def test_counts_without_their_role_are_refused_with_the_way_forward(fit):
    counts, _ = report(300)
    with pytest.raises(DataError, match="If it counts clicks, name the column of impressions"):
        fit(counts)
    with pytest.raises(DataError, match="rows have more clicks than 'click'"):
        fit(counts, label="shown", impressions="click")
    with pytest.raises(DataError, match=r"row 3, column 'shown': -1 is not a whole number"):
        fit(counts.assign(shown=counts.shown.mask(counts.index == 2, -1)), impressions="shown")


@pytest.mark.parametrize("scale", [1, 0.001])
def test_weights_set_the_rates_whatever_their_scale(fit, scale):
    device = random.choice(["phone", "desktop"], 12_000)
    click = random.random(12_000) < np.where(device == "phone", 0.45, 0.25)
    weight = scale * np.where(click, 1, random.geometric(0.1, 12_000))
    log = pd.DataFrame({"device": device, "weight": weight, "click": click})
    with pytest.raises(
        DataError, match=r"'weight' looks like how much each row counts.*--weight weight"
    ):
        fit(log)
    outcome, ranker = fit(log, weight="weight")
    expected = [
        np.average(click, weights=weight * (device == each)) for each in ("phone", "desktop")
    ]
    assert by_index(ranker.rank({}, [{"device": "phone"}, {"device": "desktop"}])) == pytest.approx(
        expected, rel=0.15
    )
    assert outcome.metrics["calibration"] == pytest.approx(1, abs=0.1)
