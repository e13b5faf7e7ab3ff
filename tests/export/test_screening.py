"""Logs that would give a wrong model in silence; all synthetic."""

import numpy as np
import pandas as pd
import pytest

from crossrank_export.configuration import resolve
from crossrank_export.dataset.schema import infer_schema
from crossrank_export.dataset.sources import open_log
from crossrank_service.errors import ConfigError, DataError
from tests.harness import run

ROWS = 12_000
random = np.random.default_rng(0)
DEVICE = random.choice(["phone", "desktop"], ROWS)
CLICK = random.random(ROWS) < np.where(DEVICE == "phone", 0.3, 0.1)
BOUGHT = CLICK & (random.random(ROWS) < 0.03)
LOG = pd.DataFrame({"device": DEVICE, "click": CLICK})


def inferred(log, **flags):
    config = resolve(None, {"label": "click"} | flags)
    return infer_schema(open_log(log, config), config)


@pytest.mark.parametrize(
    "values",
    [
        BOUGHT,
        BOUGHT * random.uniform(5, 90, ROWS),
        np.where(BOUGHT, random.uniform(5, 90, ROWS), np.nan),
        np.where(BOUGHT, random.choice(["card", "cash"], ROWS), "none"),
        np.where(BOUGHT, np.arange(ROWS).astype(str), None),
        np.where(BOUGHT, "bought", random.choice(["left", "stayed"], ROWS)),
    ],
    ids=["flag", "zero", "missing", "word", "order id", "one of several"],
)
def test_values_that_occur_only_on_clicked_rows_stop_training(fit, values):
    with pytest.raises(
        DataError, match=r"'x' has values that only ever occur on clicked rows.*--ignore x"
    ):
        fit(LOG.assign(x=values))


def test_strong_features_and_rare_ids_do_not():
    strong = random.random(ROWS) < np.where(CLICK, 0.3, 0.004)
    rare = np.where(
        CLICK & (random.random(ROWS) < 0.1),
        random.integers(60, size=ROWS),
        random.integers(60, 3000, ROWS),
    )
    assert not inferred(LOG.assign(returning=strong, user_id=rare)).left_out


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("fare", random.integers(5, 300, ROWS), "number"),
        ("secondsSinceShown", random.integers(3600, size=ROWS), "number"),
        ("x", random.lognormal(5, 1, ROWS).astype(int), "number"),
        ("x", 5 * random.integers(200, size=ROWS), "number"),
        ("x", random.integers(-200, 200, ROWS), "number"),
        ("x", random.choice(random.integers(10**6, size=300), ROWS), "category"),
        ("x", random.integers(300, size=ROWS), "category"),
    ],
)
def test_amounts_are_numbers_even_with_few_clicks(name, values, kind):
    log = pd.DataFrame({name: values, "click": np.arange(ROWS) % 400 == 0})
    assert inferred(log).config.features[name].type == kind


def test_requests_and_sessions_ids_and_served_columns_are_features_only_if_listed():
    ids = {
        name: np.arange(ROWS) // 6
        for name in ("request_id", "SessionID", "srch_id", "served_probability")
    }
    assert list(inferred(LOG.assign(**ids)).left_out) == list(ids)
    assert "SessionID" in inferred(LOG.assign(**ids), context=["SessionID"]).config.features


@pytest.mark.parametrize("flags", [{"group": "request_id"}, {}])
def test_a_column_that_numbers_a_requests_candidates_is_served_at_the_top(flags):
    log = LOG.assign(
        request_id=np.arange(ROWS) // 6,
        place=np.arange(ROWS) % 6 + 1,
        stars=random.integers(1, 7, ROWS),
    )
    features = inferred(log.sample(frac=1, random_state=0), **flags).config.features
    assert (features["place"].serve_as, features["stars"].serve_as) == (1, None)


@pytest.mark.parametrize(
    ("kind", "seen"), [("category", "1, 2, 3"), ("number", "numbers from 1 to 3")]
)
def test_serve_as_must_be_a_value_that_training_saw(fit, kind, seen):
    with pytest.raises(ConfigError, match=f"training never saw 0; it saw {seen}"):
        fit(
            LOG.assign(slot=np.arange(ROWS) % 3 + 1),
            config={"features": {"slot": {"type": kind, "serve_as": 0}}},
        )


def ids_log(rows):
    random = np.random.default_rng(1)
    user, ad, slot = (
        random.integers(2500, size=rows),
        random.integers(1500, size=rows),
        random.choice(["top", "side"], rows),
    )
    logit = (
        random.normal(size=2500)[user] + random.normal(size=1500)[ad] - 1 + 0.8 * (slot == "top")
    )
    columns = {"user_id": user, "ad_id": ad, "slot": slot, "page": np.arange(rows) // 3}
    return pd.DataFrame(columns | {"click": random.random(rows) < 1 / (1 + np.exp(-logit))})


@pytest.mark.parametrize("flags", [{}, {"group": "page"}], ids=["a new column", "another split"])
def test_the_gate_does_not_judge_the_live_version_on_its_own_training_rows(fit, flags):
    log = ids_log(15_000)
    fit(log.drop(columns=["slot", "page"]))
    assert fit(log if flags else log.drop(columns="page"), **flags)[0].promoted


def test_the_gate_refuses_a_feed_that_lost_its_clicks_until_it_is_promoted_by_hand(fit, tmp_path):
    fit(LOG)
    assert fit(LOG.assign(click=CLICK & (random.random(ROWS) < 0.85)))[0].promoted
    outcome, _ = fit(LOG.assign(click=CLICK & (random.random(ROWS) < 0.2)))
    assert "its log's click rate" in outcome.refusal
    assert run("promote", tmp_path / "model", outcome.version).stdout.strip() == outcome.version


def test_a_model_that_has_learned_nothing_says_so(fit, capsys):
    found = fit(LOG.assign(click=random.permutation(CLICK)))[0].metrics
    assert "no better than always predicting the click rate" in capsys.readouterr().err
    assert found["auc_low"] < 0.5 < found["auc_high"]
    assert found["clicks"] == pytest.approx(found["rows"] * CLICK.mean(), rel=0.2)
    fit(LOG, "better")
    assert "no better" not in capsys.readouterr().err
