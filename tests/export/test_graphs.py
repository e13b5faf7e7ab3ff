"""Every architecture's graphs against PyTorch."""

import json
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import crossrank
from crossrank_export.dataset.synthetic import CONFIG, SyntheticAds
from crossrank_export.graphs import fast as fast_search
from crossrank_export.graphs import limits
from crossrank_export.graphs.cuts import cut
from crossrank_export.graphs.layers import Layers
from crossrank_export.graphs.refit import Refitter
from crossrank_export.graphs.trace import trace
from crossrank_export.graphs.tuned import tuned_inputs
from crossrank_export.graphs.unusual import unusual_codes
from crossrank_export.networks.trained import Trained
from crossrank_export.release import bundle
from crossrank_export.release.reexport import export
from crossrank_service.errors import BundleError, ConfigError
from crossrank_service.features.batch import concatenate
from crossrank_service.model.device import plain_inputs
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.runtime import TunedGraph, open_session
from crossrank_service.model.version import ModelVersion
from crossrank_service.serving.servable import Servable
from tests.harness import by_index, logit

ARCHITECTURES = [
    *(
        {"cross": c, "structure": s}
        for c in ("full", "low-rank", "mixture")
        for s in ("parallel", "stacked")
    ),
    {"kind": "deep-crossing"},
    {"kind": "deep-crossing", "layer_norm": True},
]
WIDTHS = {"device": {"type": "category", "dim": 3}, "title": {"type": "text", "dim": 21}}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "synthetic.csv"
    SyntheticAds(ads=400, base_logit=-1).write(path, 1900)
    return path


@pytest.mark.parametrize(
    "architecture", ARCHITECTURES, ids=lambda each: "-".join(map(str, each.values()))
)
def test_graphs_agree_with_pytorch_and_int8_with_itself(
    architecture, log, ads, rows, tmp_path, monkeypatch
):
    monkeypatch.setattr(fast_search, "_REFITS_SHARE", 1e9)  # it is refitted, as for a large log
    monkeypatch.setattr(fast_search, "_REFIT_STEPS", range(1, 61))
    config = CONFIG | {"model": architecture, "train": {"max_epochs": 8, "trials": 1}}
    config["features"] = CONFIG["features"] | WIDTHS
    crossrank.train(log, tmp_path, config=config, valid=ads / "test.csv")
    model = ModelVersion(ModelDirectory(tmp_path).bundle(), precision="fp32")
    trained, reader = Trained.load(model.folder, model.manifest), Servable(model).reader
    plain = open_session(model.folder / "model.onnx")
    onnx.checker.check_model(model.folder / "model.onnx")
    assert {node.domain for node in onnx.load(model.folder / "model.onnx").graph.node} == {""}
    for size in (1, 2, 7, 1000):
        batch = reader.from_python({"candidates": rows[:size]}).resolution.batch
        tuned = model.predictor.predict(batch)["click"]
        codes = trained.vocabulary.codes(batch)
        expected = trained.probabilities(codes)[0]
        assert tuned == pytest.approx(expected, abs=1e-5)
        assert plain.run(None, plain_inputs(trained.embeddings, codes))[0] == pytest.approx(
            expected, abs=1e-5
        )

    fast = ModelVersion(model.folder, precision="int8").predictor
    together = fast.predict(batch)["click"]
    alone = [fast.predict(batch.take(slice(row, row + 1)))["click"][0] for row in range(1000)]
    assert together == pytest.approx(alone, abs=1e-6)
    # One context for all, which a large request takes through the graph for one request.
    context = {name: rows[0][name] for name in CONFIG["data"]["context"]}
    own = [{name: row[name] for name in row if name not in context} for row in rows[:200]]
    shared = reader.from_python({"context": context, "candidates": own}).resolution.batch
    for predictor in (model.predictor, fast):
        apart = [
            predictor.predict(shared.take(slice(at, at + 5)))["click"] for at in range(0, 200, 5)
        ]
        both = predictor.predict(
            concatenate([shared.take(slice(120)), shared.take(slice(120, None))])
        )
        assert both["click"] == pytest.approx(np.concatenate(apart), abs=1e-6)
    # A graph that ignored its input would be off by the logits' whole spread.
    moves, spread = np.abs(logit(together) - logit(expected)), np.std(logit(expected))
    assert 0 < np.quantile(moves, 0.99) < min(0.05, spread / 4)


@pytest.mark.parametrize("written_by", ["this release", "format 1"])
def test_int8_keeps_its_limit_however_often_a_word_or_an_item_is_repeated(model, rows, written_by):
    model = (
        model if written_by == "this release" else Path(__file__).parents[1] / "service/formats/1"
    )
    exact, fast = (crossrank.Ranker.load(model, precision=each) for each in ("fp32", "int8"))
    words = sorted({word for row in rows for word in row["title"].split()})[::4]
    tags = sorted({tag for row in rows for tag in row["tags"].split("|")})
    candidates = [
        {
            "query": f"{words[at - 1]} " * times,
            "title": f"{word} " * times,
            "tags": [tags[at % len(tags)]] * times,
        }
        for at, word in enumerate(words)
        for times in (1, 2, 3, 5, 10, 30)
    ]
    moves = np.abs(
        np.subtract(*(logit(by_index(each.rank({}, candidates))) for each in (exact, fast)))
    )
    assert 0 < moves.max() < 0.25


def test_a_graph_that_differs_from_pytorch_is_not_written(own_model, ads, monkeypatch):
    before, simplify = sorted(own_model.iterdir()), bundle.simplify
    monkeypatch.setattr(
        bundle, "simplify", lambda node: simplify(node).linear(np.float32([[1.001]]))
    )
    with pytest.raises(BundleError, match="differs from PyTorch"):
        export(own_model, ads / "test.csv", None)
    assert sorted(own_model.iterdir()) == before


def test_int8_cuts_less_and_then_gives_up_the_graph_to_stay_within_its_limits(
    own_model, ads, monkeypatch
):
    def cost(limit):
        monkeypatch.setitem(limits.LIMITS, "logit_p99", limit)
        version = export(own_model, ads / "test.csv", None).version
        return version, json.loads((own_model / version / "manifest.json").read_text())["int8"]

    _, whole = cost(0.05)
    assert "x128 to " in whole["cuts"]
    _, partial = cost(0.3 * whole["logit_p99"])
    assert partial["logit_p99"] <= 0.3 * whole["logit_p99"]
    assert partial["share_of_work"] > whole["share_of_work"]
    version, none = cost(1e-9)
    assert not none["kept"]
    opened = ModelVersion(own_model / version)
    assert (opened.precision, opened.passed_over[-1][:22]) == ("fp32", "there is no int8 graph")
    with pytest.raises(BundleError, match="has no int8 graph: logit_p99 is"):
        crossrank.Ranker.load(own_model, version=version, precision="int8")


def test_refitting_wins_back_a_deep_cut_s_error_on_new_rows_and_the_same_each_time(model, rows):
    version = ModelVersion(ModelDirectory(model).bundle(), precision="fp32")
    trained = Trained.load(version.folder, version.manifest)
    exact, embeddings = TunedGraph(version.folder / "tuned-fp32.onnx"), trained.embeddings
    batch = Servable(version).reader.from_python({"candidates": rows}).resolution.batch
    usual = trained.vocabulary.codes(batch)

    def drawn(seed):
        return embeddings.vectors(unusual_codes(embeddings.features, usual, 2000, seed))

    def errors():
        layers, seeds, new = Layers(trace(trained)), count(2), drawn(0)
        expected = exact.logits(**tuned_inputs(new, trained.context_width))
        cut(layers, torch.from_numpy(drawn(1)), trained.context_width, price=1e-6)
        before = layers.values(torch.from_numpy(new))[layers.all[-1]].numpy() - expected
        Refitter(trained, exact, lambda: drawn(next(seeds))).refit(layers, steps=200)
        after = layers.values(torch.from_numpy(new))[layers.all[-1]].numpy() - expected
        return [float(np.quantile(abs(each), 0.99)) for each in (before, after)]

    before, after = errors()
    assert after < 0.8 * before
    assert errors() == [before, after]


def test_a_full_cross_factorises_exactly_at_full_rank_and_is_not_promoted(
    log, model, tmp_path, capsys
):
    live = crossrank.train(
        log, tmp_path, config=CONFIG | {"model": {"cross": "full"}, "train": {"trials": 1}}
    ).version
    full = crossrank.Ranker.load(tmp_path, precision="fp32").score(log)
    width = ModelVersion(tmp_path / live).predictor.embeddings.width

    def gap(rank):
        version = export(tmp_path, log, rank).version
        return np.abs(
            crossrank.Ranker.load(tmp_path, version=version, precision="fp32").score(log) - full
        ).max()

    assert gap(width) < 1e-5 < gap(1)
    assert "rank 1: AUC" in capsys.readouterr().err
    assert ModelDirectory(tmp_path).live() == live
    with pytest.raises(ConfigError, match="factorises a full cross"):
        export(model, log, 8)


def test_the_fast_graph_s_sums_cannot_saturate_and_auto_takes_it(log, ads, tmp_path):
    """So it is the same with the instructions that saturate as with those that do not."""
    config = CONFIG | {"model": {"embedding_dim": 64}, "train": {"max_epochs": 2, "trials": 1}}
    crossrank.train(log, tmp_path, config=config, valid=ads / "test.csv")
    version = ModelVersion(ModelDirectory(tmp_path).bundle())
    assert (version.precision, version.manifest.int8["products_in_8_bits"] > 0) == ("int8", True)
    graph, features = version.folder / "tuned-int8.onnx", version.manifest.features
    weights = map(onnx.numpy_helper.to_array, onnx.load(graph).graph.initializer)
    assert 2 * 255 * max(int(abs(each).max()) for each in weights if each.dtype == np.int8) < 2**15
    extreme = np.random.default_rng(0).choice(
        np.float32([-9, 9]), (500, sum(f.dim for f in features))
    )
    inputs = tuned_inputs(extreme, sum(each.dim for each in features if each.context))
    quick, exact = (
        open_session(graph, exact_sums=each).run(None, inputs)[0] for each in (False, True)
    )
    assert np.array_equal(quick, exact)
