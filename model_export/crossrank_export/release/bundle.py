"""A trained model to a bundle, whose graphs are checked against PyTorch before it is sealed."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from crossrank_service.errors import BundleError
from crossrank_service.feedback.counts import COUNTS_FILE, Counts
from crossrank_service.inputs.requests import RequestReader
from crossrank_service.inputs.signature import Signature
from crossrank_service.model.device import plain_inputs
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import (
    FIRST_PRODUCTS,
    FOR_ONE_REQUEST,
    GRAPHS,
    PLAIN_GRAPH,
    PROBES,
    Manifest,
    Precision,
    reseal,
)
from crossrank_service.model.probes import TOLERANCE
from crossrank_service.model.runtime import TunedGraph, open_session
from crossrank_service.model.version import ModelVersion
from crossrank_service.quality import joined, measure

from ..dataset.fingerprints import Fingerprints
from ..dataset.spool import Examples, Spool
from ..graphs.fast import fast_graph
from ..graphs.plain import plain_graph
from ..graphs.rewrite import simplify
from ..graphs.trace import multiply_adds, trace
from ..graphs.tuned import tuned_graphs, tuned_probabilities
from ..graphs.unusual import unusual_codes
from ..networks.trained import Trained
from ..progress import say
from ..report.page import REPORT, name_report, write_report

ABOUT_THE_LOG = "columns", "side_columns", "clock", "counting", "is_joined", "split_by"
_CHECKED_SIZES = (1, 2, 7, 1000)
_SAMPLE_ROWS = 100_000


class Provenance(NamedTuple):
    """What a bundle keeps of its log and its training, as `Manifest` describes it."""

    about: dict[str, Any]
    """The manifest's fields of the names in `ABOUT_THE_LOG`."""
    training: dict[str, Any]
    requests: list[dict[str, Any]]
    """They become the probes, and the first of them the example."""
    seen: Fingerprints
    counts: Counts | None


def write_bundle(folder: Path, model: Trained, valid: Spool, provenance: Provenance) -> Manifest:
    labels = model.config.data.labels
    provenance.seen.save(folder)
    if provenance.counts:
        provenance.counts.save(folder / COUNTS_FILE)
    model.save(folder)
    traced, sample = trace(model), valid.sample(_SAMPLE_ROWS)
    (folder / PLAIN_GRAPH).write_bytes(plain_graph(traced, model, folder).SerializeToString())
    _write_graphs(folder, "fp32", tuned_graphs(simplify(traced), model.context_width))
    tuned = TunedGraph(folder / GRAPHS["fp32"])
    _check_graphs(folder, tuned, model, sample)
    fast, cost, envelope, _ = fast_graph(traced, model, tuned, sample, provenance.training)
    _write_graphs(folder, "int8", fast)
    say(
        f"int8: kept, at {cost['share_of_work']:.0%} of the work"
        if fast
        else f"int8: left out, as {cost['reason']}"
    )
    manifest = Manifest(
        features=tuple(model.vocabulary.features),
        **provenance.about,
        parents={
            name: labels[at] for name, at in zip(labels, model.parent_of, strict=True) if at >= 0
        },
        config=model.config,
        metrics=measure_model(tuned, model, valid),
        int8=cost,
        envelope=envelope,
        training=provenance.training | {"multiply_adds": multiply_adds(traced)},
        example=provenance.requests[0],
    )
    _write_probes(folder, model, manifest.signature, provenance.requests)
    write_report(folder, manifest, model, tuned, sample)
    manifest.write(folder)
    for precision in list(GRAPHS)[: 1 + bool(fast)]:
        ModelVersion(folder, "cpu", precision)  # replays the probes, as a server will
    return manifest


def add_version(directory: ModelDirectory, draft: Path) -> str:
    """Name a bundle, in its report too, and put it in the directory."""
    with directory.lock():
        name_report(draft, directory.name, name := directory.next_version())
        reseal(draft, REPORT)
        return directory.add(draft, name)


def _write_graphs(folder: Path, precision: Precision, graphs: Sequence[onnx.ModelProto]) -> None:
    for graph, names in zip(graphs, (GRAPHS, FOR_ONE_REQUEST, FIRST_PRODUCTS), strict=False):
        (folder / names[precision]).write_bytes(graph.SerializeToString())


def measure_model(graph: TunedGraph, model: Trained, rows: Spool) -> dict[str, Any]:
    scored = [
        (tuned_probabilities(graph, model, each.codes), each.outcomes, each.groups) for each in rows
    ]
    (probabilities, outcomes, groups), data = zip(*scored, strict=True), model.config.data
    by_group = np.concatenate(groups)
    return measure(
        data.labels,
        joined(outcomes),
        np.hstack(probabilities),
        data.negative_keep_rate,
        by_group if by_group.any() else None,
        bool(data.impressions),
    )


def _check_graphs(folder: Path, tuned: TunedGraph, model: Trained, rows: Examples) -> None:
    plain = open_session(folder / PLAIN_GRAPH)
    unusual = unusual_codes(model.vocabulary.features, rows.codes, 200, seed=0)
    usual = [rows.codes.take(np.arange(size) % len(rows)) for size in _CHECKED_SIZES]
    for codes in (*usual, unusual):
        expected = model.probabilities(codes)
        for name, found in (
            (
                PLAIN_GRAPH,
                np.stack(plain.run(None, plain_inputs(model.embeddings, codes))[-len(expected) :]),
            ),
            (GRAPHS["fp32"], tuned_probabilities(tuned, model, codes)),
        ):
            gap = np.abs(found - expected).max()
            if found.shape != expected.shape or not gap <= TOLERANCE["fp32"]:
                raise BundleError(f"{name} differs from PyTorch by {gap:.2g}; nothing was written")


def _write_probes(
    folder: Path, model: Trained, signature: Signature, requests: list[dict[str, Any]]
) -> None:
    reader, int8_file = RequestReader(signature), folder / GRAPHS["int8"]
    int8 = TunedGraph(int8_file) if int8_file.exists() else None
    probes = []
    for request in requests:
        codes = model.vocabulary.codes(reader.from_python(request).resolution.batch)
        probes.append({"request": request, "fp32": model.probabilities(codes).ravel().tolist()})
        if int8:
            probes[-1]["int8"] = tuned_probabilities(int8, model, codes).ravel().tolist()
    (folder / PROBES).write_text(json.dumps(probes), encoding="utf-8")
