"""Which products may run in 8 bits, and the range of each one's input."""

import numpy as np

from crossrank_service.model.predictor import TILE_ROWS
from crossrank_service.model.runtime import open_session

from .quantise import InputRange
from .trace import Array, Node, terms_of, walk
from .tuned import Site, TunedBuilder, tuned_inputs

_HEADROOM, _NARROWEST = 1.25, 16
_EXACT = ("input", "shift", "Relu", "Add", "Mul", "columns", "Concat")
"""Operators that round alike on every CPU, and whatever else is in the batch."""


def from_tables(site: Site) -> bool:
    return site.part != "whole" or site.node.args[0].op == "input"


def input_ranges(
    logit: Node, context_width: int, ends: Array, sample: Array
) -> dict[Site, InputRange]:
    """x0 lies between the two rows of `ends`. Later values get headroom over `sample`'s instead.

    Rounding to 8 bits turns a difference in the last bit of a float into a whole step. So a product
    is listed only if all before it are too, or are exact.
    """
    fp32, steady = TunedBuilder(logit, context_width), set[Node]()
    # The graph for one request has these in another form.
    of_cross = {term for node in walk(logit) for term in terms_of(node) if context_width}
    for node in walk(logit):
        is_wide = node.op == "linear" and min(node.weight.shape) >= _NARROWEST
        if steady.issuperset(node.args) and node not in of_cross and (is_wide or node.op in _EXACT):
            steady.add(node)
    inputs = {site: x for site, (x, _) in fp32.products.items() if site.node in steady}
    if not (outputs := {f"{x}_seen": x for x in inputs.values()}):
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
        site: InputRange(*(bounded[x] if from_tables(site) else _HEADROOM * sampled[x]).tolist())
        for site, x in inputs.items()
    }
