"""Python and the command line give the same results, and refuse the same mistakes."""

import inspect
import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import crossrank
from crossrank_service.errors import DataError, RequestError
from tests.harness import by_index, run


def test_a_rankers_signatures_can_be_inspected():
    assert "catalog" in inspect.signature(crossrank.Ranker.load).parameters
    assert "data" in inspect.signature(crossrank.Ranker.score).parameters


def test_ranker_answers_as_the_server_does(ranker, server):
    answer = server.rank(ranker.example | {"top_k": 2})
    assert ranker.rank(**ranker.example, top_k=2, request_id=answer["request_id"]) == answer
    with pytest.raises(RequestError, match=r"candidates\[0\]\.prise: unknown feature"):
        ranker.rank({}, [{"prise": 1}])


def test_ranker_takes_numpy_values_and_a_catalogue(ranker, model):
    items = pd.DataFrame({"ad_id": ["a1", "a2"], "price": [10, 99.5]})
    expected = by_index(ranker.rank(None, items.to_dict("records")))
    assert by_index(ranker.rank(None, {name: items[name].to_numpy() for name in items})) == expected
    assert by_index(ranker.rank(None, [{"id": "a1", "price": np.int32(10)}])) == expected[:1]
    assert (
        by_index(crossrank.Ranker.load(model, catalog=items).rank(None, ["a1", "a2"])) == expected
    )


@pytest.mark.parametrize(
    "unused",
    [b"\xdc\xff", datetime.now(UTC), np.int64(1), {1, 2}, object()],
    ids=lambda v: type(v).__name__,
)
def test_ranker_takes_any_python_value_in_an_unused_column(ranker, unused):
    rows = [{"click": unused, "request_id": [unused], "price": 5}, {"price": 7}]
    assert by_index(ranker.rank(None, rows)) == by_index(
        ranker.rank(None, [{"price": 5}, {"price": 7}])
    )


def test_evaluate_gives_the_same_from_a_frame_and_the_command_line(model, ads):
    printed = json.loads(run("evaluate", model, ads / "test.csv", "--json").stdout)
    assert crossrank.evaluate(model, pd.read_csv(ads / "test.csv")) == pytest.approx(printed)
    assert printed["rows"] == 5000


def test_a_table_that_lacks_a_feature_is_refused(ranker, model, ads):
    frame = pd.read_csv(ads / "test.csv")
    assert len(ranker.score(frame.drop(columns=["position", "click"]))) == len(frame)
    for use in (ranker.score, lambda data: crossrank.evaluate(model, data)):
        with pytest.raises(DataError, match="has no column 'price'"):
            use(frame.drop(columns="price"))


def test_a_failed_score_leaves_no_output_and_overwrites_no_input(model, ads, tmp_path):
    data = shutil.copy(ads / "test.csv", tmp_path / "data.csv")
    assert "is the input" in run("score", model, data, "--out", data, status=1).stderr
    with data.open("a") as file:
        file.write("0,1,q,mobile,regular,a1,t,acme,cheap,,0\n")
    done = run("score", model, data, "--out", tmp_path / "out.csv", status=1)
    assert "data.csv, row 5002, column 'price'" in done.stderr
    assert list(tmp_path.iterdir()) == [data]


def without(modules, *arguments):
    code = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    code += "from crossrank.cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_training_without_its_extra_says_which_to_add():
    done = without(["torch"], "train", "log.csv", "--out", "model")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert '".[train]"' in done.stderr


def test_help_loads_no_heavy_library():
    done = without(["numpy", "torch", "fastapi", "numba"], "serve", "--help")
    assert "--max-candidates" in done.stdout


def test_no_candidates_give_no_results(ranker):
    assert ranker.rank(candidates=[])["results"] == []
