"""A value has one key, whatever its column's type, its input form and its neighbours."""

import csv
import json
import random
import struct
import unicodedata
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from crossrank_service.features.feature import Feature
from crossrank_service.features.formats import NUMBER_FORMATS
from crossrank_service.features.hashing import hash_text
from crossrank_service.features.keys import MISSING
from crossrank_service.tables.cells import widened
from tests.service.forms import as_tensor, read, sent

WORDS = ["mobile", "Café", "ÅNGSTRÖM", "鞋子", "straße", "x7Kp2", "Ünïcode", "한국어", "🙂", "=1+1"]
STRINGS = pa.string(), pa.large_string(), pa.string_view(), pa.binary()


class Value(NamedTuple):
    json: list
    """Spellings that JSON can hold. The first sets the key that all must have."""
    typed: list
    """Arrow scalars."""


def with_texts(spellings, *typed):
    texts = [each for each in spellings if isinstance(each, str)]
    return Value(
        spellings, [*typed, *(pa.scalar(text, kind) for text in texts for kind in STRINGS)]
    )


def numeric(number, *texts):
    """`number` has at most six digits, so that every type holds it."""
    typed = [pa.scalar(float(number), kind) for kind in (pa.float32(), pa.float64())]
    typed.append(pa.scalar(Decimal(str(number)), pa.decimal128(12, 3)))
    if isinstance(number, int):
        typed += [pa.scalar(number, kind) for kind in (pa.int32(), pa.int64())]
    return with_texts([number, float(number), *texts], *typed)


def a_number(draw):
    whole = draw.randrange(-99_999, 99_999)
    return whole if draw.random() < 0.4 or whole % 100 == 0 else whole / 100


def forms_of(feature, text):
    spellings = [text, f" {text} ", unicodedata.normalize("NFD", text)]
    if feature.matching == "caseless":
        spellings += [text.upper(), text.casefold()]
    return spellings


def single(draw, feature):
    match draw.randrange(4):
        case 0:
            return numeric(number := a_number(draw), str(number))
        case 1:
            made = uuid.UUID(bytes=b"\xff" + draw.randbytes(15))
            return with_texts(
                [str(made)], pa.scalar(made.bytes, pa.uuid()), pa.scalar(made.bytes, pa.binary(16))
            )
        case 2:
            return with_texts([truth := draw.random() < 0.5, str(truth).lower()], pa.scalar(truth))
    return with_texts(forms_of(feature, " ".join(draw.sample(WORDS, draw.randint(1, 3)))))


def number(draw, feature):
    value = a_number(draw)
    text = f"{value:,}" if len(feature.format) == 7 else str(value)
    text = text.translate(str.maketrans(",.", ".,")) if feature.format[-2] == "," else text
    return numeric(value, text, f"{text} €", f"{float(value):.6e}")


def date(draw, feature):
    when = datetime(2020, 1, 1) + timedelta(days=draw.randrange(3000))
    typed = [
        pa.scalar(when.date()),
        *(pa.scalar(when, pa.timestamp(unit)) for unit in ("s", "us", "ns")),
    ]
    zoned = when.replace(tzinfo=ZoneInfo(feature.timezone or "UTC"))
    typed.append(pa.scalar(zoned, pa.timestamp("ms", "Asia/Tokyo")))
    spellings = [int(zoned.timestamp()), str(when.date()), str(when), zoned.isoformat()]
    spellings += [
        1000 * spellings[0],
        str(spellings[0]),
        zoned.astimezone(UTC).isoformat()[:-6] + "Z",
    ] * (feature.type == "time")
    own = [] if feature.format == "iso" else [when.strftime(feature.format)]
    return with_texts(spellings + own, pa.scalar(spellings[0]), *typed)


def a_vector(draw, feature):
    numbers = [draw.randrange(-999, 999) / 100 for _ in range(feature.length)]
    kinds = (
        pa.list_(pa.float32()),
        pa.large_list(pa.float64()),
        pa.list_(pa.float32(), feature.length),
    )
    texts = json.dumps(numbers), str(np.array(numbers)), "|".join(map(str, numbers))
    return with_texts([numbers, *texts], *(pa.scalar(numbers, kind) for kind in kinds))


def a_list(draw, feature):
    if draw.random() < 0.5:
        items = [a_number(draw) for _ in range(draw.randint(1, 4))]
        floats = list(map(float, items))
        typed = [
            pa.scalar(floats, pa.list_(pa.float32())),
            pa.scalar(floats, pa.list_(pa.float64(), len(items))),
        ]
    else:
        items = draw.sample(WORDS, draw.randint(1, 4))
        spelled = [draw.choice(forms_of(feature, each)) for each in items]
        typed = [pa.scalar(spelled, kind(pa.string())) for kind in (pa.list_, pa.large_list)]
    joined = feature.separator.join(map(str, items))
    return with_texts([items, joined, json.dumps(items), str(items)], *typed)


def feature(kind, **rules):
    return Feature(name="x", type=kind, **rules)


CASES = [
    *((feature("category", matching=each), single) for each in ("exact", "caseless")),
    (feature("category", boolean=True, context=True), single),
    (feature("text", matching="caseless"), single),
    (feature("text", matching="caseless", context=True), single),
    *((feature("number", format=each), number) for each in NUMBER_FORMATS),
    *((feature("number", format=each), date) for each in ("iso", "%d/%m/%Y", "%m/%d/%y", "%Y%m%d")),
    *(
        (feature("time", format=each, timezone="Europe/Copenhagen"), date)
        for each in ("iso", "%d/%m/%Y", "%y%m%d%H")
    ),
    (feature("time", format="iso"), date),
    (feature("vector", length=3), a_vector),
    (feature("list"), a_list),
    (feature("list", last=2), a_list),
    (feature("list", matching="caseless", separator=";"), a_list),
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("feature", "make"), CASES, ids=lambda each: getattr(each, "type", ""))
def test_every_type_and_form_gives_the_same_keys(feature, make, seed, tmp_path):
    draw = random.Random(seed)
    values = [make(draw, feature) for _ in range(60)]
    alone = [sent(feature, each.json[0])[0] for each in values]
    assert MISSING not in alone
    assert len(set(map(str, alone))) > 30

    def shuffled(spellings_of):
        """Every spelling of every value, and some missing ones, in any order; and their keys."""
        pairs = [
            (each, key)
            for value, key in zip(values, alone, strict=True)
            for each in spellings_of(value)
        ]
        pairs += [(None, MISSING)] * 3
        draw.shuffle(pairs)
        return map(list, zip(*pairs, strict=True))

    spellings, keys = shuffled(lambda value: value.json)
    for form in ("objects", "columns", "python"):
        assert sent(feature, *spellings, form=form) == keys
    assert [sent(feature, each, form="context")[0] for each in spellings[:20]] == keys[:20]
    assert as_tensor(feature, "BYTES", list(spellings)) == keys
    assert read(feature, pd.DataFrame({"x": spellings})) == keys
    (tmp_path / "log.jsonl").write_text(
        "".join(json.dumps({"x": each}) + "\n" for each in spellings)
    )
    assert read(feature, tmp_path / "log.jsonl") == keys

    texts, keys = shuffled(lambda value: [each for each in value.json if isinstance(each, str)])
    with (tmp_path / "log.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("row", "x"), *enumerate(texts)])
    assert read(feature, tmp_path / "log.csv") == keys
    raw = b"".join(
        struct.pack("<I", len(each)) + each for each in ((text or "").encode() for text in texts)
    )
    assert as_tensor(feature, "BYTES", texts, raw) == keys

    for kind in dict.fromkeys(each.type for value in values for each in value.typed):
        cells, keys = shuffled(
            lambda value, kind=kind: [each for each in value.typed if each.type == kind]
        )
        column = (
            pa.concat_arrays(
                [pa.nulls(1, kind) if each is None else pa.repeat(each, 1) for each in cells]
            )
            if kind != pa.uuid()
            else pa.array([each and each.as_py().bytes for each in cells], kind)
        )
        table = pa.table({"x": column})
        assert read(feature, table) == keys, kind
        assert read(feature, table[2:]) == keys[2:], kind
        if not pa.types.is_fixed_size_list(kind):  # Parquet cannot hold a null one
            pq.write_table(table, tmp_path / "log.parquet", row_group_size=7)
            assert read(feature, tmp_path / "log.parquet") == keys, kind
        if not pa.types.is_nested(kind) and kind != pa.uuid():
            assert read(feature, pa.table({"x": column.dictionary_encode()})) == keys, kind
            assert read(feature, pl.from_arrow(table)) == keys, kind
        if pa.types.is_floating(kind):
            numbers = column.drop_null().to_numpy()
            present, datatype = [key for key in keys if key != MISSING], f"FP{kind.bit_width}"
            assert as_tensor(feature, datatype, numbers, numbers.tobytes()) == present
            assert as_tensor(feature, datatype, numbers.tolist()) == present
            assert sent(feature, *numbers, form="python") == present


def test_a_narrow_float_is_the_shortest_decimal_that_it_stands_for():
    numbers = (
        np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
    )
    numbers = numbers[np.isfinite(numbers) & (np.abs(numbers) < 2**19)]
    assert widened(numbers).tolist() == [float(str(each)) for each in numbers]
    assert widened(np.float32([2**30 + 128, 14.2])).tolist() == [2**30 + 128, 14.2]
    assert widened(np.float16([0.1, 2050])).tolist() == [0.1, 2050]


def test_binary_ids_that_are_not_text_are_their_hex():
    assert read(feature("category"), pa.table({"x": [b"\x00\xfe"]})) == [hash_text("00fe")]


def test_a_tensor_of_no_items_is_an_empty_list():
    assert as_tensor(feature("list"), "BYTES", [], shape=[2, 0]) == [MISSING] * 2
