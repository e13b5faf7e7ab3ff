import csv
import gzip
from datetime import date

import pyarrow as pa
import pytest

from crossrank_service.errors import DataError
from crossrank_service.tables.arrays import values_of
from crossrank_service.tables.reader import Table
from crossrank_service.tables.writer import write_table

TYPED = {
    "ad": pa.array(["007", 'a,"b"']),
    "tags": pa.array([["x", "é"], None]),
    "day": pa.array([date(2027, 1, 2), None]),
    "p": pa.array([0.1, float("nan")], pa.float32()),
}


@pytest.mark.parametrize("zipped", ["", ".gz"])
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_text_comes_back_as_it_was_written(tmp_path, suffix, zipped):
    values = ["007", "1=1", 'a,"b"', "tab\there", "two\r\nlines", "\\N", "鞋", None]
    column, path = pa.array(values), tmp_path / f"out{suffix}{zipped}"
    parts = (column[:2], column[2:2], column[2:])
    write_table(path, ({'a "b", c': part, "n": pa.repeat("1", len(part))} for part in parts))
    read = [
        each for batch in Table(path).batches() for each in values_of(batch.columns['a "b", c'])
    ]
    assert read == values
    assert list(tmp_path.iterdir()) == [path]


def test_csv_quotes_only_where_needed_and_holds_lists_as_json(tmp_path):
    write_table(tmp_path / "out.csv.gz", [TYPED])
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == (
        'ad,tags,day,p\n007,"[""x"",""é""]",2027-01-02,0.1\n"a,""b""",,,nan\n'
    )


def test_json_lines_keep_types_and_are_valid_json(tmp_path):
    write_table(tmp_path / "out.jsonl", [TYPED])
    assert (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines() == [
        '{"ad":"007","tags":["x","é"],"day":"2027-01-02","p":0.1}',
        '{"ad":"a,\\"b\\"","tags":null,"day":null,"p":null}',
    ]


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_in_a_spreadsheet_text_stays_text_and_numbers_stay_numbers(tmp_path, suffix):
    formulas = [
        "=1+1",
        "+A1",
        "-2+3",
        "@SUM(A1)",
        " =1",
        "\t1",
        "\uff1d1",
        '=HYPERLINK("x")',
        "-1+cmd|a",
    ]
    harmless = ["-5", "+3.5", "-1,5", "-1e-3", "-$5.50", "-12%", "-", "a=1"]
    texts, path = formulas + harmless, tmp_path / f"out{suffix}"
    write_table(path, [{"=name": pa.array(texts), "n": pa.repeat(-1.5, len(texts))}])
    with path.open(newline="", encoding="utf-8") as file:
        found = list(csv.reader(file, delimiter="," if suffix == ".csv" else "\t"))
    assert found == [
        ["'=name", "n"],
        *([f"'{each}", "-1.5"] for each in formulas),
        *([each, "-1.5"] for each in harmless),
    ]


@pytest.mark.parametrize("name", ["out.csv.gz", "out.parquet"])
def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path, name):
    def batches():
        yield TYPED
        raise DataError("bad row")

    (tmp_path / name).write_text("earlier")
    with pytest.raises(DataError, match="bad row"):
        write_table(tmp_path / name, batches())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(("name", "message"), [("out.xlsx", r"\.csv"), ("no/out.csv", "no folder")])
def test_a_bad_place_is_refused_before_any_batch_is_made(tmp_path, name, message):
    batches = iter([TYPED])
    with pytest.raises(DataError, match=message):
        write_table(tmp_path / name, batches)
    assert next(batches) is TYPED
