"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

import numpy as np

from crossrank_service.features.vocabulary import MISSING_ROW, UNKNOWN_ROW
from crossrank_service.model.manifest import Manifest
from crossrank_service.model.runtime import TunedGraph

from ..dataset.spool import Examples
from ..graphs.limits import LIMITS
from ..networks.trained import Trained
from . import charts, findings

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>crossrank report</title>
<meta name="viewport" content="width=device-width"><style>
body{font:14px/1.5 system-ui,sans-serif;color:#0f172a;
max-width:1080px;margin:2rem auto;padding:0 1rem}
main{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(440px,100%),1fr));gap:0 3rem}
h2{font-size:17px;margin-bottom:0}p{color:#475569;margin:.2rem 0 .6rem}
svg{width:100%;font-size:11px}
table{border-collapse:collapse;width:100%}
th,td{text-align:left;padding:1px 8px;overflow-wrap:anywhere}
td{border-top:1px solid #e2e8f0;background:linear-gradient(90deg,#bfdbfe var(--bar),#0000 0)}
</style>"""
_MOST_CROSSED = 40
_Section = tuple[str, str, str]


def write_report(
    path: Path, manifest: Manifest, model: Trained, graph: TunedGraph, rows: Examples
) -> None:
    config = manifest.config.model
    kind = (
        f"DCN-V2, {config.cross}, {config.structure}"
        if config.kind == "dcn-v2"
        else "Deep Crossing"
    )
    data = "synthetic rows" if manifest.config.data.synthetic else "rows"
    summary = (
        f"Trained on {manifest.training['rows']:,} {data}; "
        f"{manifest.training['multiply_adds']:,} multiply-adds a candidate. "
        "All figures are from validation rows."
    )
    rises = findings.importance(model, graph, rows)
    sections = (
        *_quality(manifest, model, graph, rows),
        _features(model, rises, rows),
        *_crosses(model, sorted(list(rises)[:_MOST_CROSSED]), rows),
    )
    body = "".join(
        f"<section><h2>{title}</h2><p>{escape(about)}</p>{chart}</section>"
        for title, about, chart in sections
    )
    path.write_text(f"{_HEAD}<h1>{kind}</h1><p>{summary}</p><main>{body}</main>", encoding="utf-8")


def _quality(
    manifest: Manifest, model: Trained, graph: TunedGraph, rows: Examples
) -> Iterator[_Section]:
    by_label = manifest.metrics.get("labels") or {"fp32": manifest.metrics}
    places = {
        name: 4 * (name not in ("rows", "impressions", "clicks"))
        for name in next(iter(by_label.values()))
    }
    metrics = [
        [name, *(f"{each.get(name, np.nan):,.{places[name]}f}" for each in by_label.values())]
        for name in places
    ]
    yield (
        "Metrics",
        "Calibration is predicted over observed clicks.",
        charts.table(["", *by_label], metrics),
    )

    cost = manifest.int8
    verdict = f"There is no int8 graph: {cost.get('reason')}."
    if cost["kept"]:
        verdict = (
            f"The fast graph does {cost['share_of_work']:.0%} of the exact one's work, with "
            f"{cost['products_in_8_bits']} of its products in 8 bits. The layers that were cut, as "
            f"inputs x rank x outputs: {cost['cuts'] or 'none'}."
        )
    measured = [
        (name, f"{cost[name]:.2g}", f"{limit:g}") for name, limit in LIMITS.items() if name in cost
    ]
    yield "What int8 cost", verdict, charts.table(["", "against fp32", "limit"], measured)

    epochs, training, validation = zip(*manifest.training["curve"], strict=True)
    curves = {"training": (epochs, training), "validation": (epochs, validation)}
    about = "Training rows are partly masked, so their loss can be the higher one."
    yield "Learning curves", about, charts.lines(curves, "epoch", "log loss")

    predicted, observed = findings.calibration(model, graph, rows)
    rates = {"model": (predicted, observed), "perfect": (predicted, predicted)}
    about = "Rows in ten bins by their prediction."
    yield "Calibration", about, charts.lines(rates, "predicted click rate", "observed click rate")


def _features(model: Trained, rises: dict[int, float], rows: Examples) -> _Section:
    states = rows.codes.states()
    lines: list[list[str | tuple[str, float]]] = []
    for column in rises:
        feature = model.vocabulary.features[column]
        shares = [float((states[:, column] == row).mean()) for row in (UNKNOWN_ROW, MISSING_ROW)]
        rise = f"{rises[column]:.4f}", rises[column] / (max(rises.values()) or 1)
        lines.append(
            [feature.name, feature.type, rise, *((f"{each:.1%}", each) for each in shares)]
        )
    about = "Importance is the rise in log loss when the feature is shuffled."
    return "Features", about, charts.table(["", "type", "importance", "unknown", "missing"], lines)


def _crosses(model: Trained, columns: list[int], rows: Examples) -> Iterator[_Section]:
    matrices = findings.cross_factors(model)
    if not matrices:
        yield "Feature crosses", "Deep Crossing has no cross matrices to show.", ""
        return
    names = [model.vocabulary.features[column].name for column in columns]
    about = "The first cross layer's weight for each pair of features; darker is stronger."
    yield (
        "Feature crosses",
        about,
        charts.heat_map(
            names, findings.cross_strengths(model, matrices[0][0], matrices[0][1], rows, columns)
        ),
    )
    curves = {}
    for at, factors in enumerate(matrices):
        values = findings.singular_values(*factors)
        values = values[values > 1e-4 * values[0]] / values[0]
        curves[f"layer {at + 1}"] = list(range(1, len(values) + 1)), values.tolist()
    about = "Of each cross matrix. The faster they fall, the less a lower rank costs."
    yield "Singular values", about, charts.lines(curves, "rank", "share of the largest")
