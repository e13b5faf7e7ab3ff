"""The fast graph: the least work, by lower ranks, fewer units and 8 bits, that keeps the limits."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from crossrank_service.features.vocabulary import Codes
from crossrank_service.model.envelope import Bounds
from crossrank_service.model.runtime import Graph, TunedGraph

from ..dataset.spool import Examples
from ..networks.trained import Trained
from .cuts import cut
from .int8 import from_tables, input_ranges
from .layers import Layers
from .limits import LIMITS, Check, moves
from .quantise import InputRange
from .refit import BATCH_ROWS, Refitter
from .rewrite import simplify
from .trace import Array, Node
from .tuned import Site, TunedBuilder, probabilities_of_vectors, tuned_graphs
from .unusual import unusual_codes
from .worst_case import at_the_edge, extremes, fit_envelope

_FITTED_ROWS, _CHECKED_ROWS, _UNUSUAL_ROWS, _MOST_FLOATS = 4000, 40_000, 3000, 8_000_000
_FOR_CUTS, _FOR_BOTH = 0.7, 0.82
"""Of the limit on the logit. The rest is the margin for rows that no one has seen."""
_ROUNDS, _WORTHWHILE = 8, 0.9
_REFITS, _REFIT_STEPS, _REFITS_SHARE = 4, range(50, 401), 0.4
"""Together, refits go through no more than that share of the rows that training did."""
_REFIT_FROM = 0.4
"""Of the error that cuts may have. With less, there is nothing to win back yet."""
_CLOSE_CHECKS = 3
"""A check takes time, so once so many have failed, only a graph with much less error gets one."""
_INT8_WORK, _INT8_PASS = 0.5, 8
"""In multiply-adds: for each of a product's, and for each value that goes in or comes out."""

Cost = dict[str, float | str | bool]


class Fast(NamedTuple):
    graphs: list[onnx.ModelProto]
    """As `tuned_graphs` gives them; or none."""
    cost: Cost
    envelope: dict[str, Bounds]
    logit: Node
    """The tower as it was cut, before `simplify`."""


class _Choice(NamedTuple):
    traced: Node
    logit: Node
    """Simplified."""
    shapes: list[str]
    int8: dict[Site, InputRange]


def fast_graph(
    traced: Node, model: Trained, exact: Graph, valid: Examples, training: Mapping[str, Any]
) -> Fast:
    """It is fitted to some of `valid`'s rows, without their labels, and checked on the others.

    `training` is the manifest's.
    """
    features, width = model.vocabulary.features, model.context_width
    unusual_rows = min(_UNUSUAL_ROWS, max(_MOST_FLOATS // model.embeddings.width, 500))
    order = np.random.default_rng(0).permutation(len(valid))
    fitted, checked = np.split(order, [min(len(valid) // 3 + 1, _FITTED_ROWS)])
    search, rows = (
        _Search(model, exact, valid.take(fitted), unusual_rows),
        valid.take(checked[:_CHECKED_ROWS]),
    )
    unusual = unusual_codes(features, rows.codes, unusual_rows, seed=2)
    check = Check(exact, model, search.envelope, rows, unusual)

    learned_rows = training["rows"] * max((epoch for epoch, *_ in training["curve"]), default=0)
    steps = min(int(_REFITS_SHARE * learned_rows) // _REFITS // BATCH_ROWS, _REFIT_STEPS[-1])
    choices = list(search.choices(traced, steps))
    full_work = _work(choices[0]._replace(int8={}), width)
    cost: Cost = {"reason": "the model is too small to gain from it"}
    allowed, failures = _FOR_BOTH * LIMITS["logit_p99"], count(1)
    for work, at in sorted((_work(each, width), at) for at, each in enumerate(choices)):
        if work > _WORTHWHILE * full_work:
            break
        choice = choices[at]
        graph = _opened(choice.logit, width, choice.int8)
        if not (error := search.error(graph)) <= allowed:
            if "logit_p99" not in cost:
                cost = {"reason": f"logit_p99 is {error:.2g}, too near its limit"}
            continue
        found = check.cost(graph)
        over = [
            f"{name} is {found[name]:.2g}" for name in LIMITS if not found[name] <= LIMITS[name]
        ]
        if not over:
            pairs = zip(choices[0].shapes, choice.shapes, strict=True)
            about: Cost = {
                "kept": True,
                "share_of_work": work / full_work,
                "cuts": "; ".join(f"{old} to {new}" for old, new in pairs if old != new),
                "products_in_8_bits": len({site.node for site in choice.int8}),
            }
            return Fast(
                tuned_graphs(choice.logit, width, choice.int8),
                about | found,
                search.envelope,
                choice.traced,
            )
        cost = {"reason": f"{' and '.join(over)}, over the limit", **found}
        if next(failures) >= _CLOSE_CHECKS:
            allowed = 0.8 * error
    return Fast([], {"kept": False, **cost}, {}, traced)


def _opened(logit: Node, context_width: int, int8: dict[Site, InputRange]) -> Graph:
    graph = TunedBuilder(logit, context_width, int8).model()
    return TunedGraph(graph.SerializeToString(), exact_sums=False)


def _work(choice: _Choice, context_width: int) -> float:
    """Multiply-adds for each candidate."""
    products = TunedBuilder(choice.logit, context_width).products.items()
    return sum(
        _INT8_WORK * weight.size + _INT8_PASS * sum(weight.shape)
        if site in choice.int8
        else weight.size
        for site, (_, weight) in products
        if site.part != "context"
    )


class _Search:
    def __init__(self, model: Trained, exact: Graph, rows: Examples, unusual_rows: int) -> None:
        self._model, self._exact, self._unusual_rows = model, exact, unusual_rows
        usual = model.embeddings.vectors(rows.codes)
        self.envelope = fit_envelope(model.embeddings, usual)
        odd = self._unusual(rows.codes, 2 * unusual_rows, seed=1)
        self._fitted = rows.codes.take(np.flatnonzero(np.arange(len(rows)) % 3 > 0))
        self._seeds = count(3)  # those below are of the rows that judge it
        # A third is left out of the fitting, to tell its error by.
        self._trials = [usual[::3], odd[::3]]
        self._x0: Array = np.vstack([each[np.arange(len(each)) % 3 > 0] for each in (usual, odd)])
        self._expected = [probabilities_of_vectors(exact, model, each) for each in self._trials]

    def _unusual(self, usual: Codes, rows: int, seed: int) -> Array:
        embeddings = self._model.embeddings
        x0 = embeddings.vectors(unusual_codes(embeddings.features, usual, rows, seed))
        if self.envelope:
            x0[1::6] = at_the_edge(embeddings, self.envelope, x0[1::6], seed)
        return x0

    def _draw(self) -> Array:
        """Rows to refit on. Most are new each time, so that they cannot be learned by heart."""
        fitted, rows, seed = self._fitted, self._unusual_rows, next(self._seeds)
        usual = fitted.take(np.random.default_rng(seed).integers(len(fitted.index), size=rows // 6))
        return np.vstack([self._unusual(fitted, rows, seed), self._model.embeddings.vectors(usual)])

    def error(self, graph: Graph) -> float:
        """An estimate of `logit_p99`."""
        found = (probabilities_of_vectors(graph, self._model, each) for each in self._trials)
        return max(
            float(np.quantile(each, 0.99))
            for each in map(moves, self._expected, found, strict=True)
        )

    def choices(self, traced: Node, refit_steps: int) -> Iterator[_Choice]:
        """The exact tower first; and each tower with all that may be in 8 bits, some and none."""
        model = self._model
        ends = extremes(model.embeddings, self.envelope)
        for tower, shapes in self._towers(traced, refit_steps):
            logit = simplify(tower)
            ranges = input_ranges(logit, model.context_width, ends, self._x0[::2])
            of_tables = {site: each for site, each in ranges.items() if from_tables(site)}
            for int8 in {len(each): each for each in (ranges, of_tables, {})}.values():
                yield _Choice(tower, logit, shapes, int8)

    def _towers(self, traced: Node, refit_steps: int) -> Iterator[tuple[Node, list[str]]]:
        """Ever more deeply cut. The error grows about as the root of the price of work."""
        layers, width = Layers(traced), self._model.context_width
        target = _FOR_CUTS * LIMITS["logit_p99"]
        # The first cut is slight, for a check on few rows, whose AUC any change moves by chance.
        price = target**2 / 100 / sum(f.numel() for each in layers.products for f in each.factors)

        def shapes() -> list[str]:
            sizes = ([*map(len, each.factors), each.width] for each in layers.products)
            return ["x".join(map(str, each)) for each in sizes]

        def error_now() -> float:
            return self.error(_opened(simplify(layers.node()), width, {}))

        yield traced, shapes()
        refitter = Refitter(self._model, self._exact, self._draw)
        refits = _REFITS if refit_steps in _REFIT_STEPS and len(self._fitted.index) else 0
        for _ in range(_ROUNDS):
            before = shapes()
            try:
                cut(layers, torch.from_numpy(self._x0), width, price)
            except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
                return
            error = error_now()
            if shapes() != before:
                if refits and error > _REFIT_FROM * target:
                    refitter.refit(layers, refit_steps)
                    error, refits = error_now(), refits - 1
                yield layers.node(), shapes()
            if not error < 0.9 * target:
                return
            price *= min((target / max(error, 1e-9)) ** 1.8, 12)
