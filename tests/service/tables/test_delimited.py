import gzip

import pytest

from crossrank_service.errors import DataError
from crossrank_service.tables import files
from crossrank_service.tables.layout import Layout
from crossrank_service.tables.reader import Table

CLEAN = [{"click": "1", "ad": "a"}, {"click": "0", "ad": "b"}]


@pytest.fixture
def table(tmp_path):
    def open_table(content, expect=(), **layout):
        path = tmp_path / "clicks.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Table(path, Layout(**layout), expect)

    return open_table


def rows(table):
    return [
        {name: column[row].as_py() for name, column in batch.columns.items()}
        for batch in table.batches()
        for row in range(len(batch))
    ]


@pytest.mark.parametrize("expect", [(), ("click",), ("click", "ad")])
@pytest.mark.parametrize(
    "content",
    [
        "click,ad\n1,a\n0,b",
        "click;ad\n1;a\n0;b\n",
        "click\tad\n1\ta\n0\tb\n",
        "click|ad\n1|a\n0|b\n",
        "\ufeffclick,ad\r\n1,a\r\n0,b\r\n",
        "click,ad\r1,a\r0,b\r",
        '"click","ad"\n"1","a"\n"0","b"\n',
        "sep=;\nclick;ad\n1;a\n0;b\n",
        "Report\n\nclick,ad\n1,a\n0,b\n",
        "Report,\n,\nclick,ad\n1,a\n0,b\n",
        "click,\nclick,ad\n1,a\n0,b\n",
        "Report, June\nclick;ad\n1;a\n0;b\n",
        "\nclick,ad\n\n1,a\n,\n0,b\n\n",
        "click,ad\n1,a\n  \n,,,\n0,b\n",
        'click, "ad"\n1, a\n0, "b"\n',
        " click , ad\n1,a\n0,b\n",
        ",click,ad\n0,1,a\n1,0,b\n",
        "Unnamed: 0,click,ad\n0,1,a\n1,0,b\n",
        "click,ad,,\n1,a,,\n0,b,,\n",
        gzip.compress(b"click,ad\n1,a\n0,b\n", mtime=0),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(table, content, expect):
    assert rows(table(content, expect)) == CLEAN


def test_values_are_verbatim_and_only_empty_is_null(table):
    values = ["007", "1.10", "12345678901234567890123", "NA", "NULL", r"\N", " x ", '5" nail', ""]
    content = "click,ad\n" + "".join(f"1,{value}\n" for value in values)
    assert [row["ad"] for row in rows(table(content))] == [*values[:-1], None]


def test_decimal_commas_are_not_taken_for_the_delimiter(table):
    assert rows(table("a;b\n1,5;2,5\n3,5;4,5\n")) == [
        {"a": "1,5", "b": "2,5"},
        {"a": "3,5", "b": "4,5"},
    ]


@pytest.mark.parametrize("size", [1, 7, 20, 1000])
def test_quoted_line_breaks_and_row_numbers_survive_any_block_size(table, monkeypatch, size):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", size)
    log = table('Report\r\nclick,ad\r\n1,"a\r\n""b"",\nc"\r\n\r\n0,""\r\n1,d\r\n')
    assert [row["ad"] for row in rows(log)] == ['a\r\n"b",\nc', None, "d"]
    places = [batch.place(row) for batch in log.batches() for row in range(len(batch))]
    assert places == [f"{log.files[0]}, row {number}" for number in (3, 5, 6)]


def test_expected_names_find_the_header_below_rows_of_metadata(table):
    assert rows(table("Account,Acme\nclick,ad\n1,a\n0,b\n", ["click", "ad"])) == CLEAN


def test_a_value_that_equals_an_expected_name_is_not_the_header(table):
    assert table("event,ad\nview,a\nclick,b\nview,c\n", ["click"]).columns == ["event", "ad"]


def test_headers_take_the_expected_spelling(table):
    log = table(" CLICK ,Ad Id,Price,price\n1,a,2,3\n", ["click", "ad_id", "price"])
    assert log.columns == ["click", "ad_id", "Price", "price"]


@pytest.mark.parametrize(
    "content", ["1\ta\n0\tb\n", "click,ad\n1,a\n0,b\n", "Ad;Click\na;1\nb;0\n"]
)
def test_given_names_serve_with_or_without_a_header(table, content):
    assert rows(table(content, columns=["click", "ad"])) == CLEAN


def test_options_settle_what_cannot_be_found(table):
    assert rows(table("made by\nclick ad\n1 a\n0 b\n", skip=1, delimiter=" ")) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1", "cp1252"])
def test_another_encoding_names_the_option_that_reads_it(table, encoding):
    content = "click,ad\n1,café\n".encode(encoding)
    with pytest.raises(DataError, match=r"clicks.csv is not utf-8 .* encoding = "):
        rows(table(content))
    assert rows(table(content, encoding=encoding)) == [{"click": "1", "ad": "café"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("click,ad\n1,a\n0,b,x\n1,c,y\n", "row 3: expected 2 fields, found 3"),
        ("click,ad\n1,a,x\n0,b,y\n", "row 2: expected 2 fields, found 3"),
        ("click;ad\n1;a\n0\n1;b\n", "row 3: expected 2 fields, found 1"),
        ("click;ad\n1\n0\n1\n", "row 2: expected 2 fields, found 1"),
        ('click,ad\n1,a\n0,"b\n1,c\n', "row 3: a quoted value is not closed"),
        ('click,ad\n1,"a\n0,"b"\n1,c\n', "row 2: a quoted value is not closed"),
        ("click,ad,\n1,a,\n0,b,x\n", "row 3: column 3 has a value but no name"),
        ("click,ad,ad\n1,a,b\n", "2 columns named 'ad'"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("click,ad\n", "has no rows"),
        ("click,ad\n,\n", "has no rows"),
        (gzip.compress(b"click,ad\n" + b"1,a\n" * 99, mtime=0)[:-9], "cannot read"),
    ],
)
@pytest.mark.parametrize("expect", [(), ("click",)])
def test_a_bad_file_is_refused_with_its_place(table, content, message, expect):
    with pytest.raises(DataError, match=message) as caught:
        rows(table(content, expect))
    assert "clicks.csv" in str(caught.value)
