"""The value rules, in requests and in files alike."""

import math
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossrank_service.errors import DataError, RequestError
from crossrank_service.features.embedding import Embeddings
from crossrank_service.features.feature import Feature
from crossrank_service.features.hashing import hash_text
from crossrank_service.features.keys import MISSING
from crossrank_service.features.unicode import normalise
from crossrank_service.features.values import UnreadableError, canonical, items
from crossrank_service.features.vocabulary import Vocabulary
from tests.service.forms import filed, meaning, request_batch, sent

CATEGORY, NUMBER, LIST, TEXT = (
    Feature(name="x", type=kind) for kind in ("category", "number", "list", "text")
)
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def test_the_hashes_that_bundles_store_never_change():
    assert [hash_text(each) for each in ("7", "trail shoes, size 44")] == [
        3304300704509632909,
        1669999598482221220,
    ]
    assert sent(TEXT, "Go 鞋子") == [
        [
            2439752705433012543,
            302061947491030698,
            2068765212217977866,
            4464297952127878307,
            1337454271057292226,
            2519803751039444563,
        ]
    ]


def test_spellings_of_a_whole_number_are_one_category():
    keys = sent(CATEGORY, 7, "7", 7.0, "7.0", " 7 ", "7.00")
    keys += filed(CATEGORY, 7) + filed(CATEGORY, 7.0) + filed(CATEGORY, "7.0")
    assert set(keys) == {hash_text("7")}
    assert sent(CATEGORY, -40, "-40.0", -0.0) == [hash_text("-40")] * 2 + [hash_text("0")]


def test_lookalikes_stay_apart():
    values = ["7", "007", "1.1", "1.10", "70", "a.0", "a", "2.0.0", "2.0x", ".0", "True", "true"]
    assert len(set(sent(CATEGORY, *values))) == len(values)
    assert sent(CATEGORY, 1.1) == sent(CATEGORY, "1.1") == filed(CATEGORY, 1.1)


@pytest.mark.parametrize("number", [2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1, 10**40 + 1])
def test_long_ids_stay_exact(number):
    assert sent(CATEGORY, number) == [hash_text(str(number))] != sent(CATEGORY, number - 1)


def test_a_float_too_large_to_be_exact_is_no_id():
    with pytest.raises(RequestError, match=r"candidates\[1\]\.x: 1e\+17 is a float too large"):
        sent(CATEGORY, "a", 1e17)
    with pytest.raises(DataError, match=r"row 2, column 'x'.*too large"):
        filed(CATEGORY, 1.0, 1e17)


def test_a_boolean_column_has_two_values_however_spelled():
    flag = CATEGORY.model_copy(update={"boolean": True})
    yes = sent(flag, True, "True", "TRUE", "yes", 1, "1.0") + filed(flag, True)
    no = sent(flag, False, "false", "N", 0) + filed(flag, False)
    assert (set(yes), set(no)) == ({hash_text("1")}, {hash_text("0")})


@pytest.mark.parametrize("feature", [CATEGORY, NUMBER, LIST, TEXT], ids=lambda each: each.type)
def test_null_empty_and_the_usual_spellings_are_missing(feature):
    values = [None, "", " ", "NA", "NULL", "\\N"]
    assert sent(feature, *values) == filed(feature, *values) == [MISSING] * len(values)


def test_nan_is_missing_in_a_file_and_an_error_in_a_request():
    assert filed(NUMBER, math.nan) == filed(NUMBER, "NaN") == [MISSING]
    for text in ("NaN", "inf", "-Infinity", "1e999"):
        with pytest.raises(RequestError, match=r"candidates\[0\]\.x: .* is not a finite number"):
            sent(NUMBER, text)


@pytest.mark.parametrize(
    ("form", "texts", "numbers"),
    [
        ("1234.5", ["3.5", "1e3", " 4 ", "-.5"], [3.5, 1000, 4, -0.5]),
        ("1234,5", ["3,5", "1,234", "1.234"], [3.5, 1.234, 1.234]),
        ("1,234.5", ["1,234.5", "1,234"], [1234.5, 1234]),
        ("1.234,5", ["1.234,5", "1.234", "1.5"], [1234.5, 1234, 1.5]),
        ("1234,5", ["1 234,5", "\N{MINUS SIGN}2"], [1234.5, -2]),
        (
            "1234.5",
            ["$5.50", "(2.50)", "3-", "12%", "\uff14\u00a0000"],
            [5.5, -2.5, -3, 0.12, 4000],
        ),
    ],
)
def test_numbers_are_read_in_their_features_format_or_else_plainly(form, texts, numbers):
    feature = NUMBER.model_copy(update={"format": form})
    assert filed(feature, *texts) == sent(feature, *texts) == sent(NUMBER, *numbers)


@pytest.mark.parametrize(
    ("form", "value", "expected"),
    [
        ("1234.5", "3,5", 'a number in the form "1234.5"'),
        ("1234.5", "2026-01-05", 'a number in the form "1234.5"'),
        ("%d/%m/%Y", "05/20/2026", 'a date in the form "%d/%m/%Y", as ISO'),
        ("iso", "20/05/2026", "a date as ISO"),
        ("iso", "46162", "a date as ISO"),  # a spreadsheet's count of days
    ],
)
def test_any_other_form_is_an_error_that_names_the_place_and_the_form(form, value, expected):
    feature = NUMBER.model_copy(update={"format": form})
    with pytest.raises(DataError, match=f"row 2, column 'x': '{value}' is not {expected}"):
        filed(feature, "", value)
    with pytest.raises(RequestError, match=rf"candidates\[1\].x: '{value}' is not {expected}"):
        sent(feature, None, value)


def test_words_match_in_any_case_and_form_and_ids_in_any_form_only():
    words = CATEGORY.model_copy(update={"matching": "caseless"})
    composed, decomposed = (unicodedata.normalize(each, "Mobilé") for each in ("NFC", "NFD"))
    assert len(set(sent(words, composed, decomposed, "MOBILÉ", "\uff4dobilé"))) == 1
    assert sent(words, "STRASSE") == sent(words, "Straße")
    assert sent(CATEGORY, composed) == sent(CATEGORY, decomposed) != sent(CATEGORY, "mobilé")


@seeded
@given(
    st.sampled_from(["caseless", "exact"]),
    st.lists(
        st.text(
            st.characters(codec="utf-8")
            | st.sampled_from("AZaz@[`{éÉİßΣς\u0301\u0323\u1100\u1161가")
        )
    ),
)
def test_the_kernel_normalises_as_python_does(matching, texts):
    feature, texts = (
        CATEGORY.model_copy(update={"matching": matching}),
        [f"#{each}#" for each in texts],
    )
    assert sent(feature, *texts) == [hash_text(normalise(each, matching)) for each in texts]


@pytest.mark.parametrize("matching", ["caseless", "exact"])
def test_the_kernel_normalises_every_single_character_as_python_does(matching):
    texts = [f"a{chr(point)}#" for point in range(0x30000) if not 0xD800 <= point < 0xE000]
    found = filed(CATEGORY.model_copy(update={"matching": matching}), *texts)
    assert found == [hash_text(normalise(each, matching)) for each in texts]


@pytest.mark.parametrize("value", ["['\\ud800']", "['a', 'b", '["a" "b"', "[0x" + "f" * 5000])
def test_a_broken_list_is_refused_with_its_place(value):
    with pytest.raises(RequestError, match=r"candidates\[0\]\.x: "):
        sent(LIST, value)


@pytest.mark.parametrize("feature", [CATEGORY, NUMBER, LIST, TEXT], ids=lambda each: each.type)
@pytest.mark.parametrize("form", ["objects", "python"])
def test_half_of_a_surrogate_pair_is_refused_as_a_wrong_value(feature, form):
    with pytest.raises(RequestError) as refusal:
        sent(feature, "1", "a\ud800", form=form)
    assert refusal.type is RequestError
    assert str(refusal.value).encode()


def test_a_feature_reads_requests_in_the_format_of_its_log():
    assert sent(NUMBER.model_copy(update={"format": "1234,5"}), "1,234", "3.5") == sent(
        NUMBER, 1.234, 3.5
    )
    day = NUMBER.model_copy(update={"format": "%d/%m/%Y"})
    assert sent(day, "02/01/1970", "1970-01-02T01:00:00+01:00", 86400) == sent(NUMBER, 86400) * 3


def test_a_list_is_its_items_however_it_was_saved():
    forms = [
        ["a", 7, 1.5],
        "a|7|1.5",
        " a | 7.0 ||1.5",
        '["a", 7, 1.5]',
        "['a', '7', '1.5']",
        "['a' '7' '1.5']",
    ]
    items = [hash_text(each) for each in ("a", "7", "1.5")]
    assert sent(LIST, *forms) == [items] * 6
    assert filed(LIST, *forms[1:]) == [items] * 5
    assert filed(LIST, ["a", "7", None, "1.5"], [], None) == [items, MISSING, MISSING]
    assert sent(LIST, "[new] a|b") == [[hash_text("[new] a"), hash_text("b")]]


def test_text_ignores_case_accents_and_punctuation():
    forms = ["café shoes", "CAFÉ, Shoes!", unicodedata.normalize("NFD", "Café\u00a0shoes")]
    first, *others = sent(TEXT, *forms)
    assert others == [first, first]
    assert len(first) == 2 + len("cafe") + len("shoes")


@pytest.mark.parametrize("value", [False, 127, 65535, 2**64 - 1, -(2**63), "a b c", "鞋a鞋a"])
def test_tokens_stay_inside_their_buffer_for_the_densest_values(value):
    spelled = str(value).lower()
    assert sent(TEXT, *[value] * 1000, form="columns") == sent(TEXT, spelled) * 1000


def test_unseen_words_and_chinese_share_tokens_with_their_neighbours():
    for one, near, far in (("running", "runner", "kettle"), ("跑步鞋", "男士跑步", "咖啡机")):
        one, near, far = map(set, sent(TEXT, one, near, far))
        assert len(one & near) >= 3
        assert not one & far


@pytest.mark.parametrize("value", ["a " * 9000, ["a"] * 9000])
def test_an_overlong_list_is_refused(value):
    with pytest.raises(RequestError, match=r"candidates\[0\]\.x: .* limit of 16,384 bytes"):
        sent(LIST, value)


@seeded
@given(st.sampled_from([CATEGORY, LIST, TEXT]), st.lists(st.text() | st.none(), min_size=1))
def test_any_text_has_one_meaning_in_objects_columns_and_files(feature, values):
    values = [*values, "a"]
    assert sent(feature, *values) == sent(feature, *values, form="columns")
    assert sent(feature, *values) == filed(feature, *values)


@seeded
@given(st.lists(st.floats(-1e300, 1e300) | st.integers(-(10**30), 10**30), min_size=1))
def test_any_number_has_one_meaning_as_a_number_and_as_text(values):
    texts = list(map(repr, values))
    assert sent(NUMBER, *values) == sent(NUMBER, *texts) == filed(NUMBER, *texts)


@seeded
@given(st.from_regex(r"-?[0-9]{0,9}\.?[0-9]{1,9}", fullmatch=True))
def test_a_decimal_as_text_is_the_number_that_python_reads(text):
    assert sent(NUMBER, text) == sent(NUMBER, float(text))


@seeded
@given(st.lists(st.integers() | st.booleans() | st.floats(-1e9, 1e9) | st.text(), min_size=1))
def test_a_value_does_not_depend_on_its_neighbours(values):
    assert sent(CATEGORY, *values) == [sent(CATEGORY, value)[0] for value in values]


@seeded
@given(st.sets(st.integers(0, 300), max_size=200))
def test_a_vocabulary_finds_its_values_and_no_others(known):
    keys = np.sort(np.array([hash_text(str(each)) for each in known], np.int64))
    vocabulary = Vocabulary.build([CATEGORY.model_copy(update={"known": len(keys)})], [keys])
    batch = request_batch(CATEGORY, list(range(301)))
    rows = {key: row for row, key in enumerate(keys.tolist(), 2)}
    assert vocabulary.codes(batch).index[:, 0].tolist() == [rows.get(k, 1) for k in meaning(batch)]


def vectors(feature, known, values):
    """With row r of the table filled with 10 r."""
    feature = feature.model_copy(update={"known": len(known), "dim": 9})
    keys = np.sort(np.array(list(map(hash_text, known)), np.int64))
    embeddings = Embeddings([feature], (10 * np.arange(feature.rows, dtype="f4")).repeat(9))
    found = embeddings.vectors(
        Vocabulary.build([feature], [keys]).codes(request_batch(feature, values))
    )
    assert (found == found[:, :1]).all()
    return found[:, 0].tolist()


def test_a_number_blends_its_two_knots_and_stops_at_the_ends():
    number = NUMBER.model_copy(update={"knots": (0.0, 1.0, 3.0)})
    values = [None, -1e308, 0, math.sinh(0.25), math.sinh(2), math.sinh(3), 10**400]
    assert vectors(number, [], values) == pytest.approx([0, 20, 20, 22.5, 35, 40, 40])


def test_a_list_pools_its_known_items_and_is_unknown_without_any():
    assert vectors(LIST, ["a", "b"], ["a|b|z", "z", []]) == pytest.approx([50 / 2**0.5, 10, 0])


@pytest.mark.parametrize(
    "text", ["[1.5, -2e-3, 4]", "[ 1.5 -2e-3\n  4. ]", "1.5|-2e-3|4", "{1.5;-2e-3, 4}"]
)
def test_a_vector_saved_as_text_is_its_numbers(text):
    assert canonical(Feature(name="x", type="vector", length=3), text) == [1.5, -0.002, 4]


@pytest.mark.parametrize("text", ["1,,2", "1,2", "1,2,3,4", "1 2 inf", "1,2,1e31"])
def test_text_that_is_not_such_a_vector_is_refused(text):
    with pytest.raises(UnreadableError):
        canonical(Feature(name="x", type="vector", length=3), text)


@given(st.lists(st.text(), min_size=1))
def test_a_list_as_python_prints_it_is_its_items(values):
    assert items(Feature(name="x", type="list"), repr(values)) == values
