"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Iterator
from html import escape
from itertools import combinations
from pathlib import Path

import numpy as np

from crossrank_service.features.vocabulary import MISSING_ROW, UNKNOWN_ROW
from crossrank_service.model.manifest import Manifest
from crossrank_service.model.runtime import TunedGraph

from ..dataset.spool import Examples
from ..graphs.limits import LIMITS
from ..networks.trained import Trained
from . import charts, findings
from .charts import Axis, Cell
from .wording import COSTS, METRICS

REPORT = "report.html"
_MODEL, _VERSION = "<!--model-->", "<!--version-->"
_MOST_CROSSED, _PAIRS = 40, 12
_Section = tuple[str, str, str]


def write_report(
    folder: Path, manifest: Manifest, model: Trained, graph: TunedGraph, rows: Examples
) -> None:
    """`name_report` completes it, once the version has a name."""
    config, data = manifest.config.model, manifest.config.data
    kind = "Deep Crossing"
    if config.kind == "dcn-v2":
        kind = f"DCN-V2 with {config.cross} cross layers, {config.structure}"
    summary = (
        f"{kind}. It predicts {' and '.join(data.labels)}, was trained on "
        f"{manifest.training['rows']:,} {'synthetic ' * data.synthetic}rows, and takes "
        f"{manifest.training['multiply_adds']:,} multiply-adds a candidate. "
        "All figures are from validation rows."
    )
    rises = findings.importance(model, graph, rows)
    sections = (
        _metrics(manifest),
        *_curves(manifest, model, graph, rows),
        _fast_graph(manifest),
        _features(model, rises, rows),
        *_crosses(model, sorted(list(rises)[:_MOST_CROSSED]), rows),
    )
    body = "".join(
        f"<section><h2>{title}</h2><p>{escape(about)}</p>{chart}</section>"
        for title, about, chart in sections
    )
    style = (Path(__file__).with_name("static") / "report.css").read_text(encoding="utf-8")
    (folder / REPORT).write_text(
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{_MODEL} {_VERSION}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{style}</style>'
        f"<h1>{_MODEL} <small>version {_VERSION}</small></h1><p>{escape(summary)}</p>"
        f"<main>{body}</main>",
        encoding="utf-8",
    )


def name_report(folder: Path, model: str, version: str) -> None:
    text = (folder / REPORT).read_text(encoding="utf-8")
    named = text.replace(_MODEL, escape(model)).replace(_VERSION, escape(version))
    (folder / REPORT).write_text(named, encoding="utf-8")


def _metrics(manifest: Manifest) -> _Section:
    by_label = manifest.metrics.get("labels") or {manifest.config.data.labels[0]: manifest.metrics}

    def spelled(value: float | None) -> str:
        return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"

    lines = [
        [title, *(spelled(each.get(key)) for each in by_label.values()), meaning]
        for key, (title, meaning) in METRICS.items()
        if any(key in each for each in by_label.values())
    ]
    return "Metrics", "Of the exact graph, in fp32.", charts.table(["", *by_label, ""], lines)


def _fast_graph(manifest: Manifest) -> _Section:
    cost = manifest.int8
    verdict = f"There is none, so the model is served in fp32: {cost.get('reason')}."
    if cost["kept"]:
        verdict = (
            f"It does {cost['share_of_work']:.0%} of the exact graph's work, with "
            f"{cost['products_in_8_bits']:.0f} of its products in 8 bits. The layers that were "
            f"cut, as inputs x rank x outputs: {cost['cuts'] or 'none'}."
        )
    measured = [
        (title, form.format(cost[key]), form.format(LIMITS[key]))
        for key, (title, form) in COSTS.items()
        if key in cost
    ]
    costs = charts.table(["Against fp32", "Measured", "Limit"], measured) if measured else ""
    return "The fast graph (int8)", verdict, costs


def _curves(
    manifest: Manifest, model: Trained, graph: TunedGraph, rows: Examples
) -> Iterator[_Section]:
    rates = {"this model": findings.calibration(model, graph, rows)}
    axes = Axis("predicted click rate", is_share=True), Axis("observed click rate", is_share=True)
    about = "Rows in ten bins by their prediction. Above the line, the model predicts too few."
    yield "Calibration", about, charts.lines(rates, *axes, diagonal="perfect")

    epochs, training, validation = zip(*manifest.training["curve"], strict=True)
    curves = {"training": (epochs, training), "validation": (epochs, validation)}
    axes = Axis("epoch", is_whole=True), Axis("log loss")
    about = "Training rows are partly masked, so their loss can be the higher one."
    yield "Learning curves", about, charts.lines(curves, *axes)


def _features(model: Trained, rises: dict[int, float], rows: Examples) -> _Section:
    states = rows.codes.states()
    lines: list[list[Cell]] = []
    for column in rises:
        feature = model.vocabulary.features[column]
        shares = [float((states[:, column] == row).mean()) for row in (UNKNOWN_ROW, MISSING_ROW)]
        rise = f"{rises[column]:.4f}", rises[column] / max(*rises.values(), 1e-9)
        lines.append([feature.name, rise, *((f"{each:.1%}", each) for each in shares)])
    about = (
        "A feature's importance is the rise in log loss when it is shuffled. "
        "A value is unknown if training saw it rarely or never."
    )
    return "Features", about, charts.table(["", "Importance", "Unknown", "Missing"], lines)


def _crosses(model: Trained, columns: list[int], rows: Examples) -> Iterator[_Section]:
    if not (matrices := findings.cross_factors(model)):
        return
    names = [model.vocabulary.features[column].name for column in columns]
    blocks = findings.cross_strengths(model, matrices[0][0], matrices[0][1], rows, columns)
    both_ways = np.hypot(blocks, blocks.T)
    if pairs := sorted(combinations(range(len(names)), 2), key=lambda pair: -both_ways[pair]):
        shares = {
            pair: float(both_ways[pair] / (both_ways[pairs[0]] or 1)) for pair in pairs[:_PAIRS]
        }
        lines: list[list[Cell]] = [
            [names[a], names[b], (f"{share:.0%}", share)] for (a, b), share in shares.items()
        ]
        about = (
            "The pairs of features that the first cross layer multiplies most: the size of their "
            "weights, in both directions, as a share of the strongest pair's."
        )
        yield "Strongest crosses", about, charts.table(["Feature", "With", "Strength"], lines)
    curves = {}
    for at, factors in enumerate(matrices):
        values = findings.singular_values(*factors)
        values = values[values > 1e-4 * values[0]] / values[0]
        curves[f"layer {at + 1}"] = list(range(1, len(values) + 1)), values.tolist()
    about = "Of each cross matrix. The faster they fall, the less a lower rank costs."
    axes = Axis("rank", is_whole=True), Axis("share of the largest", is_share=True)
    yield "Singular values", about, charts.lines(curves, *axes)
