"""Chooses which products run in 8 bits, and keeps the graph only if it costs next to nothing."""

import numpy as np
import onnx

from crossrank_service.encoder.vocabulary import Codes
from crossrank_service.quality import measure
from crossrank_service.runtime import TunedGraph, open_session
from crossrank_service.scorer import TILE_ROWS

from ..log.spool import Rows
from ..trained import Trained
from .quantise import InputRange
from .trace import Array, Node
from .tuned import Site, TunedBuilder, sigmoid, tuned_inputs, tuned_logits
from .unusual import unusual_codes

LIMITS = {
    "auc_drop": 0.0002,
    "logloss_rise": 0.001,
    "mean_shift": 0.005,
    "logit_p99": 0.05,
    "logit_worst": 0.25,
}
_HEADROOM, _SCALE_ROWS, _CHECKED_ROWS, _UNUSUAL_ROWS = 1.25, 5000, 40_000, 3000
_NARROWEST, _WORTHWHILE_SHARE = 16, 0.25

Cost = dict[str, float | str | bool]


def int8_graph(logit: Node, model: Trained, valid: Rows) -> tuple[onnx.ModelProto | None, Cost]:
    """Put every wide product in 8 bits, then the least exact back in fp32 until it passes."""
    features, order = model.vocabulary.features, np.random.default_rng(0).permutation(len(valid))
    cut = min(len(valid) // 4 + 1, _SCALE_ROWS)
    for_scales, checked = valid.take(order[:cut]), valid.take(order[cut:][:_CHECKED_ROWS])
    odd_for_scales = unusual_codes(features, for_scales.codes, _UNUSUAL_ROWS, seed=1)
    odd = unusual_codes(features, checked.codes, _UNUSUAL_ROWS, seed=2)

    def build(int8: dict[Site, InputRange]) -> onnx.ModelProto:
        return TunedBuilder(logit, model.context_width, int8).model()

    def logits(int8: dict[Site, InputRange], *some: Codes) -> list[Array]:
        graph = TunedGraph(build(int8).SerializeToString())
        return [tuned_logits(graph, model, codes) for codes in some]

    fp32 = TunedBuilder(logit, model.context_width)
    sizes = {site: weight.size for site, (_, weight) in fp32.products.items()}
    ranges = _ranges(fp32, model, [for_scales.codes, odd_for_scales])
    exact, exact_for_scales = logits({}, checked.codes, odd), logits({}, odd_for_scales)[0]
    cost: Cost = {"reason": "the model is too small to gain from it"}
    harm: dict[Site, float] = {}
    while (share := sum(map(sizes.__getitem__, ranges)) / sum(sizes.values())) >= _WORTHWHILE_SHARE:
        found = _cost(exact, logits(ranges, checked.codes, odd), checked, model)
        over = [
            f"{name} is {found[name]:.2g}" for name in LIMITS if not found[name] <= LIMITS[name]
        ]
        if not over:
            return build(ranges), {"kept": True, "share_of_products": share, **found}
        cost = {"reason": f"{' and '.join(over)}, over the limit", **found}
        harm = harm or {
            site: float(np.std(logits({site: within}, odd_for_scales)[0] - exact_for_scales))
            for site, within in ranges.items()
        }
        del ranges[max(ranges, key=harm.__getitem__)]
    return None, {"kept": False, **cost}


def _from_tables(site: Site) -> bool:
    return site.part != "whole" or site.node.args[0].op == "input"


def _ranges(fp32: TunedBuilder, model: Trained, some: list[Codes]) -> dict[Site, InputRange]:
    """x0 is read from tables, whose extremes bound it. Later values get headroom instead."""
    wide = {
        site: x
        for site, (x, weight) in fp32.products.items()
        if len(weight) >= _NARROWEST and (weight.shape[1] >= _NARROWEST or _from_tables(site))
    }
    outputs = {f"{x}_seen": x for x in wide.values()}
    if not outputs:
        return {}
    session = open_session(fp32.finish(outputs, None).SerializeToString())

    def seen(x0: Array) -> dict[str, Array]:
        """The least and the greatest value of each product's input."""
        tiles = (x0[at : at + TILE_ROWS] for at in range(0, len(x0), TILE_ROWS))
        runs = (session.run(None, tuned_inputs(tile, model.context_width)) for tile in tiles)
        ends = np.array([[(each.min(), each.max()) for each in run] for run in runs])
        return dict(
            zip(outputs.values(), np.c_[ends[..., 0].min(0), ends[..., 1].max(0)], strict=True)
        )

    tables = [model.embeddings.of(column) for column in range(len(model.vocabulary.features))]
    extremes = seen(np.hstack([np.stack([table.min(0), table.max(0)]) for table in tables]))
    sampled = seen(np.vstack([model.embeddings.vectors(codes) for codes in some]))
    ranges = {}
    for site, x in wide.items():
        ranges[site] = InputRange(
            *(extremes[x] if _from_tables(site) else _HEADROOM * sampled[x]).tolist()
        )
    return ranges


def _cost(exact: list[Array], found: list[Array], rows: Rows, model: Trained) -> dict[str, float]:
    """Each list has the logits of `rows`, then those of the unusual rows."""
    keep_rate = model.config.data.negative_keep_rate
    before, after = (measure(rows.labels, sigmoid(each[0]), keep_rate) for each in (exact, found))
    moves = [np.abs(a - b) for a, b in zip(exact, found, strict=True)]
    return {
        "auc_drop": before.get("auc", 0) - after.get("auc", 0),
        "logloss_rise": after["logloss"] / before["logloss"] - 1,
        "mean_shift": float(abs(sigmoid(found[0]).mean() / sigmoid(exact[0]).mean() - 1)),
        "logit_p99": max(float(np.quantile(each, 0.99)) for each in moves),
        "logit_worst": max(float(each.max()) for each in moves),
    }
