"""A trained model to a bundle, whose graphs are checked against PyTorch before it is sealed."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crossrank_service.bundle.manifest import GRAPHS, PROBES, Manifest
from crossrank_service.encoder.vocabulary import Codes
from crossrank_service.errors import BundleError
from crossrank_service.model import NO_LIMIT, PROBE_TOLERANCE, Model
from crossrank_service.quality import measure
from crossrank_service.request.decoder import Decoder
from crossrank_service.request.schema import Schema
from crossrank_service.runtime import TunedGraph, open_session

from .graphs.int8 import int8_graph
from .graphs.plain import plain_graph, plain_inputs
from .graphs.rewrite import simplify
from .graphs.trace import multiply_adds
from .graphs.tuned import TunedBuilder, sigmoid, tuned_logits
from .graphs.unusual import unusual_codes
from .log.spool import Rows, Spool
from .progress import say
from .report.page import write_report
from .trained import Trained

PLAIN_GRAPH = "model.onnx"
_CHECKED_SIZES = (1, 2, 7, 1000)
_SAMPLE_ROWS = 100_000


def write_bundle(
    folder: Path,
    model: Trained,
    valid: Spool,
    columns: Sequence[str],
    requests: list[dict[str, Any]],
    training: dict[str, Any],
) -> Manifest:
    """`requests` become the probes, and the first of them the example."""
    model.save(folder)
    traced, sample = model.traced(), valid.sample(_SAMPLE_ROWS)
    logit = simplify(traced)
    graphs = {
        PLAIN_GRAPH: plain_graph(traced, model.embeddings, folder),
        GRAPHS["fp32"]: TunedBuilder(logit, model.context_width).model(),
    }
    int8, int8_cost = int8_graph(logit, model, sample)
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
        training=training | {"multiply_adds": multiply_adds(traced)},
        example=requests[0],
    )
    write_report(folder / "report.html", manifest, model, tuned, sample)
    manifest.write(folder)
    Model(folder, "cpu", "fp32")  # replays the probes, as a server will
    return manifest


def measure_model(graph: TunedGraph, model: Trained, rows: Spool) -> dict[str, float]:
    scored = [(tuned_logits(graph, model, each.codes), each.labels, each.groups) for each in rows]
    logits, labels, groups = map(np.concatenate, zip(*scored, strict=True))
    data = model.config.data
    return measure(labels, sigmoid(logits), data.negative_keep_rate, groups if data.group else None)


def _check_graphs(folder: Path, tuned: TunedGraph, model: Trained, rows: Rows) -> None:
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
            if found.shape != expected.shape or not gap <= PROBE_TOLERANCE["fp32"]:
                raise BundleError(f"{name} differs from PyTorch by {gap:.2g}; nothing was written")


def _write_probes(
    folder: Path, model: Trained, columns: Sequence[str], requests: list[dict[str, Any]]
) -> None:
    features, int8_file = model.vocabulary.features, folder / GRAPHS["int8"]
    schema = Schema(features, columns, ())
    decoder = Decoder(schema, features, model.config.data.item, None, NO_LIMIT)
    int8 = TunedGraph(int8_file) if int8_file.exists() else None
    probes = []
    for request in requests:
        keys = decoder.from_python(request).keys
        index, amount, rows = model.vocabulary.look_up(decoder.as_served(keys.cells))
        codes = Codes(index.clip(min=0), amount, rows)  # what was not sent is missing
        probes.append({"request": request, "fp32": model.probabilities(codes).tolist()})
        if int8:
            probes[-1]["int8"] = sigmoid(tuned_logits(int8, model, codes)).tolist()
    (folder / PROBES).write_text(json.dumps(probes), encoding="utf-8")
