"""A log as people really save it trains to the same model as a clean one, or says why not."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import crossrank
from crossrank_service.errors import BundleError, DataError
from crossrank_service.inputs import columns
from crossrank_service.inputs.labels import LabelReader
from crossrank_service.tables.reader import Table
from tests.harness import Server, by_index, run

ROWS = 600
random = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "click": (random.random(ROWS) < 0.4).astype(int),
        "day": (pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(ROWS) // 20, "D")).strftime(
            "%Y-%m-%d"
        ),
        "ad_id": pd.array(random.choice([101, 102, 103, 104, None], ROWS), "Int64"),
        "price": random.choice([1.5, 20.25, 1234.5, np.nan], ROWS),
        "country": random.choice(["NA", "DE", "US"], ROWS),
        "mobile": random.random(ROWS) < 0.5,
        "title": random.choice(['red "trail"\nshoes', "café; tent, blue", None], ROWS),
    }
)
CONFIG = {"data": {"label": "click", "time": "day"}, "train": {"max_epochs": 1, "trials": 1}}


def scores(source, out, **data):
    crossrank.train(source, out, config=CONFIG | {"data": CONFIG["data"] | data})
    return crossrank.Ranker.load(out, precision="fp32").score(CLEAN)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    CLEAN.to_csv(folder / "log.csv", index=False)
    return scores(folder / "log.csv", folder / "model")


def european(folder):
    frame = CLEAN.assign(day=pd.to_datetime(CLEAN.day).dt.strftime("%d.%m.%Y"))
    frame = frame.assign(
        click=CLEAN.click.map({0: "No", 1: "Yes"}), mobile=CLEAN.mobile.map(str).str.upper()
    )
    text = frame.rename(columns=lambda name: f" {name.title()} ").to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n"
    )
    (folder / "log.csv").write_bytes(("\ufeffReport;;\r\n\r\n" + text + ";;;;;;\r\n").encode())
    return folder / "log.csv"


def from_pandas(folder):
    frame = CLEAN.assign(ad_id=CLEAN.ad_id.astype(float), click=CLEAN.click * 2.0 - 1)
    frame.to_csv(folder / "log.tsv.gz", sep="\t", na_rep="NULL")
    return folder / "log.tsv.gz"


def spark_parts(folder):
    (folder / "log").mkdir()
    (folder / "log" / "_SUCCESS").touch()
    CLEAN[:250].to_csv(folder / "log" / "part-0.csv", index=False, na_rep="\\N")
    CLEAN[250:][CLEAN.columns[::-1]].to_parquet(folder / "log" / "part-1.parquet")
    return folder / "log"


def json_lines(folder):
    CLEAN.assign(click=CLEAN.click > 0).to_json(folder / "log.jsonl", orient="records", lines=True)
    return folder / "log.jsonl"


@pytest.mark.parametrize(
    "save",
    [
        european,
        from_pandas,
        spark_parts,
        json_lines,
        lambda _: CLEAN.assign(
            day=pd.to_datetime(CLEAN.day), country=CLEAN.country.astype("category")
        ),
        lambda _: pl.from_pandas(CLEAN),
        lambda _: pa.table(CLEAN),
    ],
    ids=["european", "pandas file", "spark", "jsonl", "pandas", "polars", "arrow"],
)
def test_the_same_rows_train_to_the_same_model(clean, save, tmp_path):
    source = save(tmp_path)
    assert scores(source, tmp_path / "model") == pytest.approx(clean, abs=1e-7)
    assert crossrank.Ranker.load(tmp_path / "model", precision="fp32").score(
        source
    ) == pytest.approx(clean, abs=1e-7)


def test_another_encoding_names_its_option_which_then_works(clean, tmp_path):
    CLEAN.to_csv(tmp_path / "log.csv", index=False, encoding="cp1252")
    with pytest.raises(DataError, match="encoding"):
        scores(tmp_path / "log.csv", tmp_path / "model")
    assert scores(tmp_path / "log.csv", tmp_path / "model", encoding="cp1252") == pytest.approx(
        clean, abs=1e-7
    )


def spoiled(column, value):
    frame = CLEAN.astype(object)
    frame.loc[41, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (spoiled("price", "9 EUR"), r"log.csv, row 43, column 'price': '9 EUR' is not a number"),
        (spoiled("click", None), r"row 43, column 'click': None is a missing label"),
        (spoiled("day", "2026-13-01"), r"row 43, column 'day': '2026-13-01' is not a date"),
        (CLEAN.assign(click=1), "one class only"),
        (CLEAN.assign(click=np.arange(ROWS) % 5 + 1), "holds 5 values"),
        (CLEAN.rename(columns={"click": "clicked"}), "no column 'click'; did you mean 'clicked'"),
        (CLEAN.assign(paid=CLEAN.click * 3.5), "'paid' gives the label away.*--ignore paid"),
        (CLEAN[:0], "has no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_log_is_named_and_leaves_nothing_behind(frame, message, tmp_path):
    frame.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(DataError, match=message):
        scores(tmp_path / "log.csv", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_column_that_gives_the_label_away_trains_once_it_is_listed(tmp_path):
    config = CONFIG | {"features": {"paid": {"type": "number"}}, "train": {}}
    assert (
        crossrank.train(CLEAN.assign(paid=CLEAN.click * 3.5), tmp_path, config=config).metrics[
            "auc"
        ]
        > 0.99
    )


def test_a_folder_of_other_things_is_not_made_a_model(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(BundleError, match="not a model directory"):
        scores(CLEAN, tmp_path)


def test_a_bundle_holds_no_rare_value_and_its_report_keeps_names_as_text(tmp_path):
    emails = [f"person{at // 2}@example.com" for at in range(ROWS)]
    frame = CLEAN.assign(
        **{"<b>email</b>": emails, "query": [f"secret{at} shoes" for at in range(ROWS)]}
    )
    folder = tmp_path / crossrank.train(frame, tmp_path, config=CONFIG).version
    everything = b"".join(file.read_bytes() for file in folder.iterdir())
    assert b"example.com" not in everything
    assert b"secret" not in everything
    assert (
        json.loads((folder / "manifest.json").read_text())["example"]["candidates"][0]["query"]
        == "shoes"
    )
    report = (folder / "report.html").read_text()
    assert "&lt;b&gt;email" in report
    assert f"<h1>{tmp_path.name} <small>version {folder.name}</small></h1>" in report
    assert not any(key in report for key in ("auc_low", "logloss", "logit_p99"))
    assert not any(text in report for text in ("<b>email", "<script", "http"))
    for title in (
        "Learning curves",
        "Calibration",
        "importance",
        "unknown",
        "crosses",
        "Singular",
        "int8",
    ):
        assert title in report


@pytest.mark.parametrize(
    "kind",
    [
        pa.bool_(),
        pa.float32(),
        pa.decimal128(22, 2),
        pa.binary(),
        pa.dictionary(pa.int8(), pa.string()),
    ],
    ids=str,
)
def test_a_label_of_any_type_is_the_same_label(kind):
    clicks = pa.array([0, 1, 1])
    column = (
        clicks
        if pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
        else clicks.cast(pa.string())
    ).cast(kind)
    assert LabelReader("y").read(next(Table(pa.table({"y": column})).batches())).tolist() == [
        0,
        1,
        1,
    ]


def test_a_value_that_a_request_would_read_otherwise_stops_the_export(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "widened", lambda numbers: numbers.astype(float))
    log = CLEAN.assign(price=(CLEAN.price + 0.1).astype("float32"))
    with pytest.raises(
        BundleError, match=r"row \d+, column 'price': .* something else in a request"
    ):
        crossrank.train(log, tmp_path / "model", config=CONFIG)
    assert not list(tmp_path.iterdir())


def test_parts_that_differ_in_type_are_scored_to_one_file_and_serve_as_a_catalogue(
    model, rows, tmp_path
):
    (tmp_path / "parts").mkdir()
    prices = pa.nulls(1), pa.array([3]), pa.array([0.1], pa.float32())
    notes = pa.nulls(1), pa.array([7]), pa.array(["a"])
    for at, (price, note) in enumerate(zip(prices, notes, strict=True)):
        part = {name: [text] for name, text in rows[at].items()} | {"price": price, "note": note}
        pq.write_table(pa.table(part), tmp_path / "parts" / f"{at}.parquet")
    run("score", model, tmp_path / "parts", "--out", tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (found["price"], found["note"]) == ([None, 3, 0.1], [None, "7", "a"])
    context = {name: rows[2][name] for name in ("query", "device", "segment")}
    answer = crossrank.Ranker.load(model, catalog=tmp_path / "parts").rank(
        context, [rows[2]["ad_id"]]
    )
    assert by_index(answer) == pytest.approx(found["probability"][2:], abs=1e-4)


ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize("name", ["模型", os.fsdecode(b"mod\xe8le")], ids=["UTF-8", "Latin-1"])
def test_paths_in_any_script_work_under_an_ascii_locale(name, tmp_path):
    folder = tmp_path / name
    folder.mkdir()
    CLEAN.rename(columns={"title": "标题"}).to_csv(folder / "日志.csv", index=False)
    (folder / "c.toml").write_text("[train]\nmax_epochs = 1\ntrials = 1\n")
    log, model, env = folder / "日志.csv", folder / name, os.environ | ASCII
    run(
        "train",
        log,
        "--label",
        "click",
        "--item",
        "country",
        "--context",
        "标题",
        "--config",
        folder / "c.toml",
        "--out",
        model,
        env=env,
    )
    run("score", model, log, "--out", folder / "结果.parquet", env=env)
    code = (
        "import crossrank, sys; print(len(crossrank.Ranker.load(sys.argv[1]).score(sys.argv[2])))"
    )
    assert (
        subprocess.check_output(
            [sys.executable, "-c", code, model, folder / "结果.parquet"], env=env
        )
        == b"600\n"
    )
    (folder / "商品.csv").write_text("country,price\nDE,3\n")
    with Server(model, "--catalog", folder / "商品.csv", env=ASCII) as server:
        assert server.rank({"context": {"标题": "鞋"}, "candidates": ["DE"]})["results"]
        assert server.http.get("/model").json()["name"] == os.fsencode(name).decode(
            errors="replace"
        )
