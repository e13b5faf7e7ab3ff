"""A trained model to a bundle, whose graphs are checked against PyTorch before it is sealed."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from crossrank_service.errors import BundleError
from crossrank_service.features.feature import Feature
from crossrank_service.inputs.requests import RequestReader
from crossrank_service.model.manifest import GRAPHS, PROBES, Manifest
from crossrank_service.model.probes import TOLERANCE
from crossrank_service.model.runtime import TunedGraph, open_session
from crossrank_service.model.version import ModelVersion
from crossrank_service.quality import measure, sigmoid

from ..dataset.spool import Examples, Spool
from ..graphs.int8 import int8_graph
from ..graphs.plain import plain_graph, plain_inputs
from ..graphs.rewrite import simplify
from ..graphs.trace import multiply_adds, trace
from ..graphs.tuned import TunedBuilder, tuned_logits
from ..graphs.unusual import unusual_codes
from ..networks.trained import Trained
from ..progress import say
from ..report.page import write_report

PLAIN_GRAPH = "model.onnx"
_CHECKED_SIZES = (1, 2, 7, 1000)
_SAMPLE_ROWS = 100_000


class Provenance(NamedTuple):
    """What a bundle keeps of its log and its training, as `Manifest` describes it."""

    columns: Sequence[str]
    split_by: Sequence[Feature]
    training: dict[str, Any]
    requests: list[dict[str, Any]]
    """They become the probes, and the first of them the example."""


def write_bundle(folder: Path, model: Trained, valid: Spool, provenance: Provenance) -> Manifest:
    columns, split_by, training, requests = provenance
    model.save(folder)
    traced, sample = trace(model), valid.sample(_SAMPLE_ROWS)
    logit = simplify(traced)
    graphs = {
        PLAIN_GRAPH: plain_graph(traced, model.embeddings, folder),
        GRAPHS["fp32"]: TunedBuilder(logit, model.context_width).model(),
    }
    int8, int8_cost, envelope = int8_graph(logit, model, sample)
    say("int8: kept" if int8 else f"int8: left out, as {int8_cost['reason']}")
    for name, graph in (graphs | ({GRAPHS["int8"]: int8} if int8 else {})).items():
        (folder / name).write_bytes(graph.SerializeToString())

    tuned = TunedGraph(folder / GRAPHS["fp32"])
    _check_graphs(folder, tuned, model, sample)
    _write_probes(folder, model, columns, requests)
    manifest = Manifest(
        features=tuple(model.vocabulary.features),
        columns=tuple(columns),
        config=model.config,
        metrics=measure_model(tuned, model, valid),
        int8=int8_cost,
        envelope=envelope,
        split_by=tuple(split_by),
        training=training | {"multiply_adds": multiply_adds(traced)},
        example=requests[0],
    )
    write_report(folder / "report.html", manifest, model, tuned, sample)
    manifest.write(folder)
    ModelVersion(folder, "cpu", "fp32")  # replays the probes, as a server will
    return manifest


def measure_model(graph: TunedGraph, model: Trained, rows: Spool) -> dict[str, float]:
    scored = [(tuned_logits(graph, model, each.codes), each.labels, each.groups) for each in rows]
    logits, labels, groups = map(np.concatenate, zip(*scored, strict=True))
    data = model.config.data
    return measure(labels, sigmoid(logits), data.negative_keep_rate, groups if data.group else None)


def _check_graphs(folder: Path, tuned: TunedGraph, model: Trained, rows: Examples) -> None:
    plain = open_session(folder / PLAIN_GRAPH)
    unusual = unusual_codes(model.vocabulary.features, rows.codes, 200, seed=0)
    usual = [rows.codes.take(np.arange(size) % len(rows)) for size in _CHECKED_SIZES]
    for codes in (*usual, unusual):
        expected = model.probabilities(codes)
        for name, found in (
            (PLAIN_GRAPH, plain.run(None, plain_inputs(model.embeddings, codes))[0]),
            (GRAPHS["fp32"], sigmoid(tuned_logits(tuned, model, codes))),
        ):
            gap = np.abs(found - expected).max()
            if found.shape != expected.shape or not gap <= TOLERANCE["fp32"]:
                raise BundleError(f"{name} differs from PyTorch by {gap:.2g}; nothing was written")


def _write_probes(
    folder: Path, model: Trained, columns: Sequence[str], requests: list[dict[str, Any]]
) -> None:
    features, int8_file = model.vocabulary.features, folder / GRAPHS["int8"]
    reader = RequestReader(features, columns, model.config.data.item)
    int8 = TunedGraph(int8_file) if int8_file.exists() else None
    probes = []
    for request in requests:
        codes = model.vocabulary.codes(reader.from_python(request).resolution.batch)
        probes.append({"request": request, "fp32": model.probabilities(codes).tolist()})
        if int8:
            probes[-1]["int8"] = sigmoid(tuned_logits(int8, model, codes)).tolist()
    (folder / PROBES).write_text(json.dumps(probes), encoding="utf-8")
