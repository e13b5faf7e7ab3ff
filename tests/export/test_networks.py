"""The layers, against cases small enough for paper, and against TorchRec's outputs."""

import json
import math

import pytest
import torch

from crossrank_export.networks.cross import FullCross, LowRankCross, MixtureCross
from crossrank_export.networks.dropout import Dropout
from crossrank_export.networks.towers import ResidualUnit, sized, stacked_table
from crossrank_service.features.feature import Feature
from crossrank_service.model.config import ModelConfig
from tests.harness import real_data


def layer(kind, weights):
    """From the notation of the paper."""
    w = {name: torch.tensor(value, dtype=torch.float64) for name, value in weights.items()}
    width = len(w["b"])
    if kind == "full":
        module, state = FullCross(width), {"w.weight": w["W"], "w.bias": w["b"]}
    elif kind == "low-rank":
        module = LowRankCross(width, w["U"].shape[1])
        state = {"u.weight": w["U"], "v.weight": w["V"].T, "u.bias": w["b"]}
    else:
        module = MixtureCross(width, w["U"].shape[2], len(w["U"]))
        state = {"u.weight": torch.hstack([*w["U"]]), "v.weight": torch.hstack([*w["V"]]).T}
        state |= {"c": w["C"], "gate.weight": w["G"], "u.bias": w["b"]}
    module.double().load_state_dict(state)
    return module


def cross(kind, weights):
    x0, x = torch.tensor([[[1, 2]], [[3, -1]]], dtype=torch.float64)
    return layer(kind, weights)(x0, x)[0].tolist()


def test_full_cross_on_paper():
    # W x + b = (1, 5) + (10, 20); times x0 = (11, 50); plus x.
    assert cross("full", {"W": [[1, 2], [3, 4]], "b": [10, 20]}) == [14, 49]


def test_low_rank_cross_on_paper():
    # V^T x = 3 - 2 = 1; U 1 + b = (15, 27); times x0 = (15, 54); plus x.
    assert cross("low-rank", {"U": [[5], [7]], "V": [[1], [2]], "b": [10, 20]}) == [18, 53]


def test_mixture_cross_on_paper():
    # G x = (0, ln 3), so the gates are 1/4 and 3/4. V_1^T x = 3 and V_2^T x = -1.
    weights = {"U": [[[4], [0]], [[0], [4]]], "V": [[[1], [0]], [[0], [1]]], "C": [[[2]], [[5]]]}
    weights |= {"G": [[0, 0], [0, -math.log(3)]], "b": [10, 20]}
    first, second = math.tanh(2 * math.tanh(3)), math.tanh(5 * math.tanh(-1))
    assert cross("mixture", weights) == pytest.approx([first + 10 + 3, 2 * (3 * second + 20) - 1])


@pytest.mark.parametrize("kind", ["full", "low-rank", "mixture"])
def test_cross_layers_reproduce_torchrec(kind):
    vectors = json.loads(real_data("cross-layer-vectors.json").read_text())
    x = x0 = torch.tensor(vectors["x0"], dtype=torch.float64)
    for weights in vectors[kind]["layers"]:
        x = layer(kind, weights)(x0, x)
    torch.testing.assert_close(x, torch.tensor(vectors[kind]["output"], dtype=torch.float64))


@pytest.mark.parametrize(("layer_norm", "expected"), [(False, [13, 0]), (True, [1, 0])])
def test_residual_unit_on_paper(layer_norm, expected):
    # relu(W0 x + b0) = relu(1 + 4 + 1) = 6; x + W1 6 + b1 = (1, 2) + (12, -6) + (0, 1) = (13, -3).
    unit = ResidualUnit(2, 1, layer_norm, Dropout([])).eval()
    state = {
        "inner.weight": [[1, 2]],
        "inner.bias": [1],
        "outer.weight": [[2], [-1]],
        "outer.bias": [0, 1],
    }
    unit.load_state_dict(
        {name: torch.tensor(each).float() for name, each in state.items()}, strict=False
    )
    assert unit(torch.tensor([[1.0, 2.0]]))[0].tolist() == pytest.approx(expected)


def test_deep_crossing_embeds_only_features_of_256_dimensions_or_more():
    config = ModelConfig(kind="deep-crossing")
    small, large = (
        sized(Feature(name="x", type="category", known=n), 16, config) for n in (253, 254)
    )
    assert [(each.stacked, each.dim) for each in (small, large)] == [(True, 255), (False, 16)]
    number = Feature(name="x", type="number", knots=(0, 1, 5))
    assert stacked_table(number).tolist() == [[0.5, 1], [0.5, 1], [0, 0], [0.5, 0], [1, 0]]
