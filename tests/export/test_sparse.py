"""The embeddings' hand-written optimiser, against autograd and a dense optimiser."""

import numpy as np
import pytest
import torch

from crossrank_export.training.sparse import SparseOptimiser
from crossrank_service.features.embedding import Embeddings
from crossrank_service.features.feature import Feature
from crossrank_service.features.vocabulary import Codes

FEATURES = [
    Feature(name="ad", type="category", known=30, dim=16),
    Feature(name="price", type="number", knots=(0, 1, 2, 3), dim=3),
    Feature(name="fixed", type="category", known=2, dim=4, stacked=True),
    Feature(name="tags", type="list", known=20, dim=9),
]
RATE, ROWS = 0.01, 6


def drawn(random):
    """Codes, and the share of each table row in each row's vector: x = mixture @ table."""
    index = np.stack([random.integers(each.rows - 1, size=ROWS) for each in FEATURES], 1).astype(
        "i4"
    )
    amount, listed = np.zeros(index.shape, "f4"), []
    mixtures = [np.zeros((ROWS, each.rows)) for each in FEATURES]
    for row in range(ROWS):
        amount[row, 1] = share = random.choice([0, random.random()])
        mixtures[0][row, index[row, 0]] = mixtures[2][row, index[row, 2]] = 1
        mixtures[1][row, index[row, 1] : index[row, 1] + 2] = 1 - share, share
        tokens = random.integers(2, 8, size=random.integers(5))  # some twice, and sometimes none
        index[row, 3], amount[row, 3] = len(listed) * (len(tokens) > 0), len(tokens)
        np.add.at(mixtures[3][row], tokens if len(tokens) else [0], max(len(tokens), 1) ** -0.5)
        listed += tokens.tolist()
    return Codes(index, amount, np.array(listed, "i4")), list(map(torch.tensor, mixtures))


def loss_of(x0, target):
    return (torch.tanh(x0 * x0.roll(5, dims=1) * 3 + x0) - target).square().mean()


class Dense:
    """Row-wise RMSProp with L2, which decays every row at every step."""

    def __init__(self, table, l2, anchored):
        self.table, self.l2 = table, l2
        self.anchor = table.detach().clone() * anchored
        self.square = torch.zeros(len(table), 1, dtype=torch.float64)
        self.size = self._size(self.square)

    def _size(self, square):
        return RATE / (square.sqrt() + self.l2 / 100 + 1e-9)

    @torch.no_grad()
    def step(self, step, named):
        gradient, self.table.grad = self.table.grad, None
        self.square = 0.99 * self.square + 0.01 * gradient.square().mean(1, keepdim=True)
        # A row's step size is renewed only by a batch that names it.
        self.size = torch.where(
            named[:, None], self._size(self.square / (1 - 0.99**step)), self.size
        )
        self.table -= self.size * gradient
        self.table.lerp_(self.anchor, 1 - torch.exp(-self.l2 * self.size))


@pytest.mark.parametrize(("l2", "anchored"), [(0, False), (1e-3, False), (1e-3, True)])
def test_lazy_sparse_steps_equal_dense_steps_on_autograds_gradient(l2, anchored):
    random, embeddings = np.random.default_rng(0), Embeddings(FEATURES)
    embeddings.table[:] = random.normal(0, 0.5, len(embeddings.table))
    start = embeddings.table.copy()
    tables = [
        torch.tensor(embeddings.of(at), dtype=torch.float64, requires_grad=True) for at in range(4)
    ]
    dense = {at: Dense(tables[at], l2, anchored) for at in (0, 1, 3)}
    sparse = SparseOptimiser(embeddings, RATE, l2, anchored)
    for step in range(1, 61):
        (codes, mixtures), target = (
            drawn(random),
            torch.tensor(random.normal(size=(ROWS, embeddings.width))),
        )
        sparse.prepare(codes)
        x0 = torch.tensor(embeddings.vectors(codes), requires_grad=True)
        expected = torch.hstack(list(map(torch.matmul, mixtures, tables, strict=True)))
        torch.testing.assert_close(x0.double(), expected, atol=2e-5, rtol=0)
        loss_of(x0, target).backward()
        sparse.step(x0.grad.numpy())
        loss_of(expected, target).backward()
        for at, each in dense.items():
            each.step(step, mixtures[at].any(dim=0))
    sparse.settle()
    assert embeddings.table == pytest.approx(
        torch.cat([each.flatten() for each in tables]).detach(), abs=2e-5
    )
    assert np.abs(embeddings.table - start).max() > 0.05
