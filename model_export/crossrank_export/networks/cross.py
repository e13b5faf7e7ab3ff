"""DCN-V2's cross layers. Each takes x0 and x, both [rows, d], and gives the next x."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class FullCross(nn.Module):
    """x0 * (W x + b) + x, with W [d, d]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.w = nn.Linear(width, width)
        nn.init.zeros_(self.w.bias)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(x, x0, self.w(x))

    def factors(self) -> tuple[Tensor, Tensor]:
        """[d, r] and [r, d], whose product is W."""
        return self.w.weight, torch.eye(self.w.in_features)


class LowRankCross(nn.Module):
    """x0 * (U (V^T x) + b) + x, with U and V [d, r]."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.v = nn.Linear(width, rank, bias=False)
        self.u = nn.Linear(rank, width)
        nn.init.zeros_(self.u.bias)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(x, x0, self.u(self.v(x)))

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.u.weight, self.v.weight


class MixtureCross(nn.Module):
    """sum_i g_i * x0 * (U_i tanh(C_i tanh(V_i^T x)) + b) + x, with g = softmax(G x).

    The gates sum to one, so the experts need no loop: all V_i stand side by side, as do all U_i,
    and the C_i [r, r] form one block-diagonal matrix.
    """

    spread: Tensor

    def __init__(self, width: int, rank: int, experts: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, experts, bias=False)
        self.v = nn.Linear(width, experts * rank, bias=False)
        self.c = nn.Parameter(torch.randn(experts, rank, rank) / rank**0.5)
        self.u = nn.Linear(experts * rank, width)
        nn.init.zeros_(self.u.bias)
        spread = torch.eye(experts).repeat_interleave(rank, dim=0)  # [experts * r, experts]
        self.register_buffer("spread", spread, persistent=False)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        gates = functional.linear(torch.softmax(self.gate(x), dim=1), self.spread)
        mixed = torch.tanh(functional.linear(torch.tanh(self.v(x)), torch.block_diag(*self.c)))  # type: ignore[no-untyped-call]
        return torch.addcmul(x, x0, self.u(gates * mixed))

    def factors(self) -> tuple[Tensor, Tensor]:
        """Of the W that the layer amounts to near x = 0."""
        return self.u.weight, torch.block_diag(*self.c) @ self.v.weight / len(self.c)  # type: ignore[no-untyped-call]
