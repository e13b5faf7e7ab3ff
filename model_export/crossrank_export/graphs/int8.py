"""Chooses which products run in 8 bits, and keeps the graph only if it costs next to nothing."""

from typing import NamedTuple

import numpy as np
import onnx

from crossrank_service.model.envelope import Bounds, Envelope
from crossrank_service.model.predictor import TILE_ROWS
from crossrank_service.model.runtime import Graph, GuardedGraph, TunedGraph, open_session
from crossrank_service.native.kernel import Doubles
from crossrank_service.quality import auc, log_loss

from ..dataset.spool import Examples
from ..networks.trained import Trained
from .quantise import InputRange
from .trace import Array, Node
from .tuned import Site, TunedBuilder, probabilities_of_vectors, tuned_inputs, tuned_probabilities
from .unusual import unusual_codes
from .worst_case import at_the_edge, climb, extremes, fit_envelope

LIMITS = {
    "auc_drop": 0.0002,
    "logloss_rise": 0.001,
    "mean_shift": 0.005,
    "logit_p99": 0.05,
    "logit_worst": 0.25,
}
_HEADROOM, _SCALE_ROWS, _CHECKED_ROWS, _UNUSUAL_ROWS = 1.25, 5000, 40_000, 3000
_MOST_FLOATS = 8_000_000
_NARROWEST, _WORTHWHILE_SHARE = 16, 0.25

Cost = dict[str, float | str | bool]


class Int8(NamedTuple):
    graph: onnx.ModelProto | None
    cost: Cost
    envelope: dict[str, Bounds]


def int8_graph(logit: Node, model: Trained, valid: Examples) -> Int8:
    """Put every wide product in 8 bits, then the least exact back in fp32 until it passes."""
    features, embeddings, width = model.vocabulary.features, model.embeddings, model.context_width
    unusual_rows = min(_UNUSUAL_ROWS, max(_MOST_FLOATS // embeddings.width, 500))
    order, cut = (
        np.random.default_rng(0).permutation(len(valid)),
        min(len(valid) // 4 + 1, _SCALE_ROWS),
    )
    for_scales, checked = valid.take(order[:cut]), valid.take(order[cut:][:_CHECKED_ROWS])
    odd = unusual_codes(features, checked.codes, unusual_rows, seed=2)
    usual_x0 = embeddings.vectors(for_scales.codes)
    envelope = fit_envelope(embeddings, usual_x0)
    odd_x0 = embeddings.vectors(unusual_codes(features, for_scales.codes, unusual_rows, seed=1))
    edge_x0 = at_the_edge(embeddings, envelope, odd_x0, seed=1)
    searched = at_the_edge(embeddings, envelope, embeddings.vectors(odd), seed=2)

    def build(int8: dict[Site, InputRange]) -> onnx.ModelProto:
        return TunedBuilder(logit, width, int8).model()

    builder, fp32 = TunedBuilder(logit, width), TunedGraph(build({}).SerializeToString())

    def moves(graph: Graph, x0: Array) -> Doubles:
        return _moves(*(probabilities_of_vectors(each, model, x0) for each in (graph, fp32)))

    def cost_of(int8: dict[Site, InputRange]) -> dict[str, float]:
        graph = TunedGraph(build(int8).SerializeToString())
        served = GuardedGraph(graph, Envelope(features, envelope), fp32)
        found = _cost(
            exact,
            [tuned_probabilities(served, model, each) for each in (checked.codes, odd)],
            checked,
            model,
        )
        worst = moves(graph, climb(lambda x0: moves(graph, x0), embeddings, searched, seed=2)).max()
        return found | {"logit_worst": max(found["logit_worst"], float(worst))}

    sizes = {site: weight.size for site, (_, weight) in builder.products.items()}
    ranges = _ranges(
        builder, width, extremes(embeddings, envelope), np.vstack([usual_x0, odd_x0, edge_x0])
    )
    exact = [tuned_probabilities(fp32, model, each) for each in (checked.codes, odd)]
    cost: Cost = {"reason": "the model is too small to gain from it"}
    harm: dict[Site, float] = {}
    while (share := sum(map(sizes.__getitem__, ranges)) / sum(sizes.values())) >= _WORTHWHILE_SHARE:
        found = cost_of(ranges)
        over = [
            f"{name} is {found[name]:.2g}" for name in LIMITS if not found[name] <= LIMITS[name]
        ]
        if not over:
            return Int8(
                build(ranges), {"kept": True, "share_of_products": share, **found}, envelope
            )
        cost = {"reason": f"{' and '.join(over)}, over the limit", **found}
        harm = harm or {
            site: float(
                np.linalg.norm(
                    moves(TunedGraph(build({site: within}).SerializeToString()), edge_x0)
                )
            )
            for site, within in ranges.items()
        }
        del ranges[max(ranges, key=harm.__getitem__)]
    return Int8(None, {"kept": False, **cost}, {})


def _from_tables(site: Site) -> bool:
    return site.part != "whole" or site.node.args[0].op == "input"


def _ranges(
    fp32: TunedBuilder, context_width: int, ends: Array, sample: Array
) -> dict[Site, InputRange]:
    """x0 lies between the two rows of `ends`. Later values get headroom over `sample`'s instead."""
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
        runs = (session.run(None, tuned_inputs(tile, context_width)) for tile in tiles)
        found = np.array([[(each.min(), each.max()) for each in run] for run in runs])
        return dict(
            zip(outputs.values(), np.c_[found[..., 0].min(0), found[..., 1].max(0)], strict=True)
        )

    bounded, sampled = seen(ends), seen(sample)
    return {
        site: InputRange(*(bounded[x] if _from_tables(site) else _HEADROOM * sampled[x]).tolist())
        for site, x in wide.items()
    }


def _moves(a: Doubles, b: Doubles) -> Doubles:
    """How far each row's logit is from the other's, for the label where that is most."""
    a, b = (each.clip(1e-300, 1 - 1e-15) for each in (a, b))
    return np.abs(np.log(a / (1 - a)) - np.log(b / (1 - b))).max(axis=0)  # type: ignore[no-any-return]


def _cost(
    exact: list[Doubles], found: list[Doubles], rows: Examples, model: Trained
) -> dict[str, float]:
    """For the label where each is most. The lists have `rows`' probabilities, then others'."""
    moves, costs = list(map(_moves, exact, found)), []
    for label, pair in enumerate(zip(exact[0], found[0], strict=True)):
        counts = rows.outcomes.counts(label, model.config.data.negative_keep_rate)
        areas, losses = ([each(*counts, scores) for scores in pair] for each in (auc, log_loss))
        means = [sum(counts) @ scores for scores in pair]
        costs.append(
            [
                np.nan_to_num(areas[0] - areas[1]),
                losses[1] / losses[0] - 1,
                abs(means[1] / means[0] - 1),
            ]
        )
    return dict(zip(LIMITS, np.max(costs, axis=0).tolist(), strict=False)) | {
        "logit_p99": max(float(np.quantile(each, 0.99)) for each in moves),
        "logit_worst": max(float(each.max()) for each in moves),
    }
