"""The row's time, and the ages of other times, on synthetic logs."""

import json
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

import crossrank
from crossrank_export.configuration import resolve
from crossrank_export.dataset.schema import infer_schema
from crossrank_export.dataset.sources import open_log
from crossrank_service.errors import ConfigError
from crossrank_service.features.feature import Feature
from crossrank_service.features.keys import key_numbers
from crossrank_service.features.times import hour_and_weekday, zone_table
from tests.harness import Server, by_index, run, write_rows
from tests.service.forms import filed

MONDAY, ZONE = datetime(2026, 1, 5), "Europe/Copenhagen"
random = np.random.default_rng(0)


def times(first_day, days, rows):
    return [
        MONDAY + timedelta(seconds=int(86400 * each))
        for each in np.sort(random.uniform(first_day, first_day + days, rows))
    ]


def inferred(columns, **flags):
    rows = len(next(iter(columns.values())))
    log = pa.table(
        columns | {"click": random.random(rows) < 0.3, "device": random.choice(["a", "b"], rows)}
    )
    config = resolve(None, {"label": "click"} | flags)
    return infer_schema(open_log(log, config), config)


@pytest.mark.parametrize("zone", [ZONE, "America/St_Johns", "Australia/Lord_Howe", None])
def test_the_kernels_read_times_and_zones_as_python_does(zone):
    local, table = ZoneInfo(zone or "UTC"), zone_table(zone)
    seconds = np.r_[
        random.integers(-(10**8), 5 * 10**9, 3000),
        (table[1:, :1] + np.arange(-7200, 7201, 1800)).ravel(),
    ]
    moments = [
        datetime.fromtimestamp(each, UTC) + timedelta(microseconds=each % 7 * 250)
        for each in seconds.tolist()
    ]
    on_the_clock = [each.astimezone(local) for each in moments]
    naive = [
        each.replace(tzinfo=None, fold=0) + timedelta(hours=at % 2)
        for at, each in enumerate(on_the_clock)
    ]
    feature = Feature(name="x", type="time", format="iso", timezone=zone)
    for values, expected in (
        ([each.isoformat() for each in on_the_clock], moments),
        (list(map(str, naive)), [each.replace(tzinfo=local) for each in naive]),
        (naive, [each.replace(tzinfo=local) for each in naive]),
    ):
        assert key_numbers(np.array(filed(feature, *values))).tolist() == [
            each.timestamp() for each in expected
        ]
    covered = [each for each in on_the_clock if 1970 < each.year < 2100]
    assert [hour_and_weekday(each.timestamp(), table) for each in covered] == [
        (each.hour, each.weekday()) for each in covered
    ]


SPELLINGS = {
    "ISO": lambda each: each.isoformat(),
    "typed": lambda each: each,
    "seconds": lambda each: int(each.replace(tzinfo=UTC).timestamp()),
    "milliseconds": lambda each: 1000 * int(each.replace(tzinfo=UTC).timestamp()),
    "26010514": lambda each: int(each.strftime("%y%m%d%H")),
    "20260105": lambda each: int(each.strftime("%Y%m%d")),
    "European": lambda each: each.strftime("%d.%m.%Y %H:%M"),
}


@pytest.mark.parametrize("form", SPELLINGS)
def test_an_evident_event_time_is_inferred_however_it_is_spelled(form):
    schema = inferred(
        {
            "hour" if form == "26010514" else "timestamp": list(
                map(SPELLINGS[form], times(0, 14, 2000))
            )
        }
    )
    parts = [each.of_clock for each in schema.signature.features if each.of_clock]
    assert parts == ["weekday"] if form == "20260105" else parts == ["hour", "weekday"]
    assert schema.last_day == (MONDAY + timedelta(13.5)).replace(tzinfo=UTC).timestamp()
    assert (schema.signature.clock.timezone == "UTC") == form.endswith("seconds")
    assert "is taken for each row's time" in schema.notes[0]


def test_a_short_log_learns_no_weekday_and_an_items_date_is_no_event_time():
    assert [each.name for each in inferred({"ts": times(0, 3, 500)}).signature.features] == [
        "ts:hour",
        "device",
    ]
    assert not inferred({"ts": times(0, 1, 500)}).signature.clock
    shuffled = random.permutation(times(-300, 290, 500)).tolist()
    assert inferred({"published": shuffled}).config.data.time is None
    assert inferred({"sent": shuffled}).config.data.time == "sent"
    assert inferred({"sent": shuffled[:50] * 10}).config.data.time is None
    assert (
        inferred({"published": shuffled, "t": times(0, 9, 500)}).config.features["published"].type
        == "time"
    )
    with pytest.raises(ConfigError, match="'Mars/Base' is not a time zone"):
        inferred({"ts": shuffled}, timezone="Mars/Base")


def news(first_day, rows):
    """Clicks are likelier in the evening, at the weekend, and on articles of under a day."""
    shown = times(first_day, 14, rows)
    article = np.array([(each - MONDAY).days * 10 for each in shown]) - random.integers(1, 60, rows)
    published = [MONDAY + timedelta(each / 10) for each in article.tolist()]
    logit = [
        -2.5 + (at.hour >= 18) + (at.weekday() >= 5) + 1.5 * (at - since < timedelta(1))
        for at, since in zip(shown, published, strict=True)
    ]
    click = random.random(rows) < 1 / (1 + np.exp(-np.array(logit)))
    return pa.table(
        {"shown_at": shown, "article": article.astype(str), "published": published, "click": click}
    )


def test_a_model_stays_right_in_a_later_fortnight_and_a_catalogues_items_grow_older(fit, tmp_path):
    _, ranker = fit(news(0, 30_000), item="article", timezone=ZONE)
    later = crossrank.evaluate(tmp_path / "model", news(28, 20_000))
    assert later["calibration"] == pytest.approx(1, abs=0.08)
    assert later["auc"] > 0.675  # the truth has 0.69, and the hour and weekday alone 0.65

    catalog = write_rows(
        tmp_path / "items.csv", [{"article": "new", "published": "2026-07-01 08:00"}]
    )
    ranker = crossrank.Ranker.load(tmp_path / "model", catalog=catalog, precision="fp32")

    def at(when):
        return by_index(ranker.rank({"shown_at": when}, ["new"]))[0]

    assert at("2026-07-01 12:00") > 2 * at("2026-07-08 12:00")
    assert at("2026-07-08 17:30") < 0.7 * at("2026-07-08 18:30")
    assert (
        at("2026-07-08 18:30") == at("2026-07-08T16:30:00Z") == at(1783528200) == at(1783528200000)
    )

    with Server(
        tmp_path / "model",
        "--catalog",
        catalog,
        "--request-log",
        tmp_path / "log",
        "--precision",
        "fp32",
    ) as server:
        before, answer = time.time(), server.rank({"candidates": ["new"]})
    (line,) = map(json.loads, next((tmp_path / "log").iterdir()).read_text().splitlines())
    assert "absent" not in answer
    assert before - 1 < datetime.fromisoformat(line["shown_at"]).timestamp() < time.time()
    run(
        "score",
        tmp_path / "model",
        tmp_path / "log",
        "--out",
        tmp_path / "again.jsonl",
        "--precision",
        "fp32",
    )
    assert json.loads((tmp_path / "again.jsonl").read_text())["probability"] == pytest.approx(
        by_index(answer)[0], abs=1e-6
    )


def test_without_a_known_zone_the_servers_clock_is_not_used(fit):
    _, ranker = fit(news(0, 3000), item="article")
    candidates = [{"id": "1", "published": "2026-01-05"}]
    answer = ranker.rank({}, candidates)
    assert answer["absent"] == ["shown_at"]
    assert by_index(answer) == by_index(ranker.rank({"shown_at": None}, candidates))
