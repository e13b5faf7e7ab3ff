import subprocess
import sys
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from crossrank_service.errors import DataError
from crossrank_service.tables.arrays import values_of
from crossrank_service.tables.layout import Layout
from crossrank_service.tables.reader import Table


def arrow(source):
    return pa.concat_tables(pa.table(batch.columns) for batch in Table(source).batches())


def values(source):
    return {
        name: values_of(column) for name, column in next(Table(source).batches()).columns.items()
    }


def save(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def test_columns_are_matched_by_name_across_files_in_natural_order(tmp_path):
    save(tmp_path, {"day_10.csv": "AD;Click\nb;0\n", "day_2.csv": "click,ad\n1,a\n"})
    assert arrow(str(tmp_path / "*.csv")).to_pydict() == {"click": ["1", "0"], "ad": ["a", "b"]}


def test_listed_files_keep_their_order_and_their_odd_names(tmp_path):
    save(tmp_path, {"a.csv": "ad\nx\n", "it's [1].csv": "ad\ny\n"})
    assert arrow([tmp_path / "it's [1].csv", tmp_path / "a.csv"]).to_pydict() == {"ad": ["y", "x"]}


def test_a_spark_folder_gives_its_parts_and_partition_columns(tmp_path):
    parts = {
        "_SUCCESS": "",
        "_temporary/part-0": "x",
        "site=a%2Fb/.part-0.crc": "x",
        "site=a%2Fb/part-0": "",
        "site=a%2Fb/part-1": "click\n1\n",
        "site=__HIVE_DEFAULT_PARTITION__/part-0": "click\n0\n",
    }
    assert arrow(save(tmp_path, parts)).to_pydict() == {"click": ["0", "1"], "site": [None, "a/b"]}
    assert [len(batch) for batch in Table(tmp_path).batches(["site"])] == [1, 1]


def test_a_missing_column_names_the_file_and_the_nearest_name(tmp_path):
    table = Table(save(tmp_path, {"a.csv": "click,price\n1,2\n", "b.csv": "click,prize\n1,2\n"}))
    with pytest.raises(DataError, match=r"b\.csv has no column 'price'; did you mean 'prize'"):
        table.require(["click", "price"])
    with pytest.raises(DataError, match=r"b\.csv has no column 'price'"):
        next(table.batches())


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_batches_are_bounded_and_can_be_read_again(tmp_path, name):
    frame = pd.DataFrame({"a": list("vwxyz"), "b": range(5)}, index=[9, 3, 4, 1, 7])
    getattr(frame, f"to_{name[4:]}")(tmp_path / name)
    table = Table(tmp_path / name)
    assert table.columns == ["a", "b"]
    for _ in range(2):
        batches = [batch.columns for batch in table.batches(["A"], rows=2)]
        assert batches == [{"A": pa.array(list(letters))} for letters in ("vw", "xy", "z")]


def test_json_lines_are_read_as_json_with_keys_from_any_line(tmp_path):
    lines = [
        '\ufeff{"id": 12345678901234567890123, "v": 1.10, "q": "say \\"caf\\u00e9\\"\\n"}',
        "",
        '{"id": "007", "v": null, "q": "null", "tags": ["a\\"", 1.10]}',
        '{"id": "", "v": true, "tags": {"k": 1}}',
    ]
    assert values(save(tmp_path, {"log.json": "\r\n".join(lines)})) == {
        "id": [12345678901234567890123, "007", ""],
        "v": [1.1, None, True],
        "q": ['say "café"\n', "null", None],
        "tags": [None, ['a"', 1.1], {"k": 1}],
    }
    assert next(Table(tmp_path).batches()).place(1).endswith("log.json, row 3")


@pytest.mark.parametrize("line", ['{"a": 1', "[1]", '{"a": NaN}', '{"a": 1} {"a": 2}'])
def test_a_bad_json_line_is_refused_with_its_number(tmp_path, line):
    with pytest.raises(DataError, match=r"log\.jsonl, row 3: "):
        arrow(save(tmp_path, {"log.jsonl": '{"a": 1}\n\n' + line}))


def test_parquet_keeps_its_types_but_for_dictionaries_and_large_strings(tmp_path):
    stored = {
        "n": pa.array([2**62 + 1], pa.int64()),
        "kind": pa.array(["a"]).dictionary_encode(),
        "q.text": pa.array(["b"], pa.large_string()),
    }
    pq.write_table(pa.table(stored), tmp_path / "part-0")
    assert arrow(tmp_path) == pa.table({"n": [2**62 + 1], "kind": ["a"], "q.text": ["b"]})


def test_pandas_nan_is_null_and_mixed_columns_keep_each_value():
    frame = pd.DataFrame(
        {
            "mixed": [1, "a", float("nan")],
            "text": pd.Series(["x", float("nan"), None], [4, 5, 6], dtype=object),
            "tags": [["a"], "bc", None],
            "kind": pd.Categorical(["a", None, "a"]),
            "band": pd.cut([1, 3, 9], [0, 2, 4]),
            "huge": [2**70, 1, None],
            7: [0.5, float("nan"), 1.0],
        },
        index=pd.Index([4, 5, 6], name="ad"),
    )
    assert values(frame) == {
        "ad": [4, 5, 6],
        "mixed": [1, "a", None],
        "text": ["x", None, None],
        "tags": [["a"], "bc", None],
        "kind": ["a", None, "a"],
        "band": ["(0, 2]", "(2, 4]", None],
        "huge": [2**70, 1, None],
        "7": [0.5, None, 1.0],
    }


def test_polars_and_chunked_arrow_tables_give_plain_arrays():
    values = {"q": ["a", None], "kind": ["x", "y"], "tags": [["t"], []]}
    kinds = {"kind": pl.Categorical, "tags": pl.List(pl.Categorical)}
    assert arrow(pl.DataFrame(values, schema_overrides=kinds)) == pa.table(values)
    table = Table(pa.table({"n": pa.chunked_array([[1], [2]])}))
    (batch,) = table.batches()
    assert (table.files, batch.columns) == ([], {"n": pa.array([1, 2])})
    assert batch.place(1) == "the table, row 2"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.csv", "no such file"),
        ("*.tsv", "no such file"),
        ("broken.parquet", r"cannot read broken\.parquet"),
        ("book.xlsx", r"cannot unpack book\.xlsx"),
        ([], "is empty"),
        ([{"a": 1}], "cannot read a list"),
        (pa.table({"a": []}), "has no rows"),
    ],
)
def test_a_source_that_cannot_be_read_is_a_data_error(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(save(tmp_path, {"broken.parquet": "PAR1 cut", "book.xlsx": "PK\3\4"}))
    with pytest.raises(DataError, match=message):
        arrow(source)


@pytest.mark.parametrize("option", [{"delimiter": ";;"}, {"encoding": "ansi9"}, {"skip": -1}])
def test_a_layout_refuses_impossible_options(option):
    with pytest.raises(ValidationError):
        Layout(**option)


def test_the_layout_is_imported_without_arrow():
    code = "import sys, crossrank_service.tables.layout; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("how", ["zip", "zstd", "bz2"])
def test_a_compressed_file_is_read_by_its_content(tmp_path, how):
    path, text = tmp_path / "log", b"click,ad\n1,a\n"
    if how == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("data/log.csv", text)
            archive.writestr("__MACOSX/data/._log.csv", b"\0")
    else:
        with pa.output_stream(path, how) as out:
            out.write(text)
    assert values(path) == {"click": ["1"], "ad": ["a"]}


def test_sparks_backslashes_and_doubled_quotes_are_both_read(tmp_path):
    expected = {"name": ['27" monitor, new', 'a\\"b', "C:\\dir\\"], "n": ["1", "2", "3"]}
    spark = 'name,n\n"27\\" monitor, new",1\n"a\\\\\\"b",2\nC:\\dir\\,3\n'
    usual = 'name,n\n"27"" monitor, new",1\n"a\\""b",2\n"C:\\dir\\",3\n'
    assert values(save(tmp_path, {"log.csv": spark})) == expected
    assert values(save(tmp_path, {"log.csv": usual})) == expected


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("1 3:1 10:0.5", "libsvm"),
        ("0\t0:3:1 1:10:1", "libffm"),
        ("-1 |user u1 |ad a7", "Vowpal Wabbit"),
    ],
)
def test_a_sparse_format_is_refused_by_its_name(tmp_path, line, name):
    with pytest.raises(DataError, match=f"is in {name} format"):
        Table(save(tmp_path, {"log.txt": f"{line}\n" * 3}))


def test_a_byte_in_another_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "log.csv").write_bytes(b"ad,click\n" + b"a,1\n" * 5000 + b"caf\xe9,0\n")
    with pytest.raises(DataError, match="is not utf-8 text, at line 5002"):
        arrow(tmp_path)


@pytest.mark.parametrize("depth", [3000, 100_000])
def test_a_line_that_nests_too_deep_is_refused_with_its_row(tmp_path, depth):
    (file := tmp_path / "deep.jsonl").write_text(
        f'{{"a": 1}}\n{{"a": {"[" * depth}{"]" * depth}}}\n'
    )
    with pytest.raises(DataError, match="row 2"):
        list(Table(file).batches())
