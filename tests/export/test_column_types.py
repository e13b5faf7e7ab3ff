"""What `init` and `train` make of a log's columns."""

import re
import tomllib

import numpy as np
import pyarrow as pa
import pytest

from crossrank_export.configuration import as_toml, resolve
from crossrank_export.dataset.schema import infer_schema
from crossrank_export.dataset.sources import open_log
from crossrank_service.errors import ConfigError, DataError
from crossrank_service.features.hashing import hash_text
from crossrank_service.features.keys import MISSING
from tests.harness import run
from tests.service.forms import sent

ROWS = 4000
random = np.random.default_rng(0)
CLICK = (random.random(ROWS) < 0.3).astype(int)
WORDS = ["red", "blue", "trail", "shoes", "cheap", "coffee", "tent", "best", "kids"]


def drawn(*values):
    return random.choice(values, ROWS)


def phrases(joint, size):
    return [joint.join(random.choice(WORDS, size, replace=False)) for _ in range(ROWS)]


def infer(columns, config=None, **flags):
    table = pa.table({"click": CLICK, "colour": drawn("a", "b")} | columns)
    resolved = resolve(config, {"label": "click"} | flags)
    return infer_schema(open_log(table, resolved), resolved)


COLUMNS = [
    ("user_id", random.integers(500, size=ROWS), "category"),
    ("userId", random.integers(500, size=ROWS) + 0.0, "category"),
    ("c1", random.integers(10**17, size=300)[random.integers(300, size=ROWS)], "category"),
    ("c2", [f"{each:05d}" for each in random.lognormal(4, 1, ROWS).astype(int)], "category"),
    ("c3", random.integers(1000, 1400, size=ROWS), "category"),
    ("weekday", random.integers(7, size=ROWS), "category"),
    ("app_version", drawn("1.1", "1.10", "2.0"), "category"),
    ("city", drawn("Paris, France", "Lyon, France", "Rome, Italy"), "category"),
    ("n1", random.lognormal(3, 1.5, ROWS).astype(int), "number"),
    ("n2", random.integers(1000, size=ROWS) + 150 * CLICK, "number"),
    ("age", random.integers(18, 70, size=ROWS), "number"),
    ("n3", random.random(ROWS), "number"),
    ("n4", [f"{each:.2f}".replace(".", ",") for each in random.random(ROWS)], "number"),
    ("listed", 1_800_000_000 + 7 * random.permutation(ROWS), "number"),
    (
        "born",
        (np.datetime64("2026-01-01T00:00:00") + random.permutation(ROWS).astype("m8[s]")).astype(
            str
        ),
        "number",
    ),
    ("l1", phrases("|", 2), "list"),
    ("l2", phrases(", ", 3), "list"),
    ("l3", [each.split() for each in phrases(" ", 2)], "list"),
    ("l4", [str(each.split()) for each in phrases(" ", 2)], "list"),
    ("t1", phrases(" ", 3), "text"),
    ("query", drawn("跑步鞋子", "咖啡机器"), "text"),
    ("row", np.arange(ROWS), "is a row id"),
    ("token", [f"{each:x}" for each in random.integers(2**60, size=ROWS)], "is a row id"),
    ("site", ["one"] * ROWS, "is constant"),
    ("nothing", drawn("", "NA"), "is empty"),
    (
        "read_time",
        [[float(n), 3.0][: 1 + n % 2] for n in range(ROWS)],
        "holds lists of numbers, of several lengths",
    ),
    ("seen_ids", [[float(n % 300), 3.0][: 1 + n % 2] for n in range(ROWS)], "list"),
    ("look", list(random.normal(size=(ROWS, 3))), "vector"),
    ("nested", [{"a": 1}] * ROWS, "is of type struct<a: int64>, which no feature takes"),
    ("blob", [b"\xff", b"\x00"] * (ROWS // 2), "category"),
    ("copy", np.where(random.random(ROWS) < 0.005, 1 - CLICK, CLICK), "gives the label away"),
    ("dwell", CLICK * random.lognormal(size=ROWS), "gives the label away"),
    (
        "click_id",
        [f"c{at}" if click else "" for at, click in enumerate(CLICK)],
        "gives the label away",
    ),
]


@pytest.mark.parametrize(("name", "values", "verdict"), COLUMNS, ids=[each[0] for each in COLUMNS])
def test_a_column_is_taken_for_what_it_is(name, values, verdict):
    schema = infer({name: values})
    left_out = schema.left_out.get(name)
    assert (left_out.reason if left_out else schema.config.features[name].type) == verdict


def test_a_number_that_is_misspelt_is_a_bad_row_and_not_a_category():
    counts = random.lognormal(3, 1.5, ROWS).astype(int).astype(str)
    counts[70] = "12 kg"
    with pytest.raises(DataError, match="row 71, column 'n1': '12 kg' is not a number"):
        infer({"n1": counts})


def test_stray_words_anywhere_among_numbers_count_as_missing_and_are_named():
    prices = np.random.default_rng(0).integers(1000, size=400_000).astype(str).astype(object)
    prices[[5, 300_000]] = "unknown", "#DIV/0!"
    config = resolve(None, {"label": "click"})
    schema = infer_schema(
        open_log(pa.table({"price": prices, "click": np.arange(len(prices)) % 2}), config), config
    )
    assert "unknown" not in schema.columns["price"].counts
    assert (
        sent(schema.signature.features[0].model_copy(update={"name": "x"}), "unknown", "#DIV/0!")
        == [MISSING] * 2
    )
    assert re.search("price: cells that hold '.*', '.*' count as missing", schema.notes[0])


def test_a_format_that_only_a_row_outside_the_sample_shows_is_found():
    prices = np.random.default_rng(0).choice(["1.234", "2.500", "7"], 400_000).astype(object)
    prices[5] = "1.234,5"
    table = pa.table({"price": prices, "click": np.arange(len(prices)) % 2})
    config = resolve(None, {"label": "click"})
    schema = infer_schema(open_log(table, config), config)
    assert "1.234,5" not in schema.columns["price"].counts
    assert schema.signature.features[0].format == "1.234,5"


@pytest.mark.parametrize(
    ("name", "values", "case_sensitive"),
    [
        ("device", drawn("Mobile", "mobile", "iPhone12", "4G"), False),
        ("tags", drawn("eco|Sale", "new|sale", "Eco"), False),
        ("user_id", drawn("ab", "aB", "Ab"), True),
        ("video", drawn("dQw4w9WgXcQ", "x7Kp2aB", "9bZkp7q19f0"), True),
        ("seen", drawn("dQw4w9W|x7Kp2aB", "9bZkp7q|x7Kp2aB"), True),
        ("listing", drawn(*(f"B{n}" for n in range(300))), True),
    ],
)
def test_ids_keep_their_case_and_words_do_not(name, values, case_sensitive):
    schema = infer({name: values})
    assert schema.config.features[name].case_sensitive is case_sensitive
    given = {"type": schema.config.features[name].type, "case_sensitive": not case_sensitive}
    features = {
        each.name: each
        for each in infer({name: values}, {"features": {name: given}}).signature.features
    }
    assert features[name].matching == ("caseless" if case_sensitive else "exact")


def test_a_word_that_is_a_missing_spelling_in_another_case_stays_a_value():
    features = {
        each.name: each for each in infer({"element": drawn("Na", "Fe", "NULL")}).signature.features
    }
    assert sent(features["element"].model_copy(update={"name": "x"}), "na", "Null") == [
        hash_text("na"),
        MISSING,
    ]


def test_namibia_survives_among_country_codes_only():
    schema = infer({"country": drawn("NA", "DE", "US"), "brand": drawn("NA", "acme", "dune")})
    missing = {feature.name: "NA" in feature.missing for feature in schema.signature.features}
    assert (missing["country"], missing["brand"]) == (False, True)


def test_one_clear_decimal_comma_settles_the_other_columns():
    unclear = {"price": drawn("1,234", "2,500")}
    with pytest.raises(DataError, match=r"row 1, column 'price'.*`decimal"):
        infer(unclear)
    formats = {
        each.name: each.format
        for each in infer(unclear | {"n": drawn("3,5", "7")}).signature.features
    }
    assert formats["price"] == "1234,5"


def test_an_ambiguous_date_names_the_option_that_settles_it():
    days = {"day": drawn("01/02/2026", "03/02/2026")}
    with pytest.raises(DataError, match="`date_format`"):
        infer(days, time="day")
    assert infer(days, {"data": {"date_format": "%d/%m/%Y"}}, time="day").time.format == "%d/%m/%Y"


def test_what_init_prints_is_a_config_that_infers_the_same():
    columns = {name: values for name, values, _ in COLUMNS} | {"it's: é": drawn("x", "y")}
    schema = infer(columns, context=["user_id"], item="c3")
    again = infer(columns, tomllib.loads(as_toml(schema)))
    assert (again.config, again.signature.features) == (schema.config, schema.signature.features)


def test_init_prints_the_config(ads):
    printed = run("init", ads / "test.csv", "--label", "click", "--group", "request_id").stdout
    assert tomllib.loads(printed)["features"]["tags"] == {
        "type": "list",
        "separator": "|",
        "case_sensitive": False,
    }


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model": {"ranks": 8}}, "model.ranks is not a known key; did you mean 'rank'"),
        (
            {"features": {"colour": {"type": "number", "separator": ","}}},
            "does not apply to a number",
        ),
        ({"features": {"click": {"type": "category"}}}, "'click' is the label"),
        ({"data": {"negative_keep_rate": 0}}, "data.negative_keep_rate"),
    ],
)
def test_a_wrong_config_is_named(config, message):
    with pytest.raises(ConfigError, match=message):
        infer({}, config)
