"""Where training runs: one process or, under `torchrun`, several; on a GPU if there is one.

Every process reads the whole log and keeps the whole tables. Each takes its share of a batch
through the tower; DistributedDataParallel averages the tower's gradients, and the gradients of x0
are gathered, so that all make the same update to their tables.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from crossrank_service.cores import usable_cores
from crossrank_service.errors import ConfigError

from ..progress import say

_MOST_THREADS = 8


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    def share(self, rows: int) -> slice:
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def wrap(self, tower: nn.Module) -> nn.Module:
        if self.size == 1:
            return tower
        return nn.parallel.DistributedDataParallel(tower, broadcast_buffers=False)

    def agreed(self, value: float) -> float:
        """The first process's `value`, so that all take the same decision."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return shared.item()

    def gather(self, mine: Tensor, rows: int) -> Tensor:
        """Everyone's share of `rows` rows, in order."""
        if self.size == 1:
            return mine
        everyone = mine.new_zeros(rows, *mine.shape[1:])
        everyone[self.share(rows)] = mine
        distributed.all_reduce(everyone)
        return everyone


def choose_device(choice: str) -> torch.device:
    """A GPU that is there may be too old for this PyTorch, or full, so it is tried first."""
    if choice not in ("auto", "cpu", "cuda"):
        raise ConfigError(f"the device is auto, cpu or cuda, not {choice!r}")
    if choice == "cuda" or (choice == "auto" and torch.cuda.is_available()):
        try:
            ones = torch.ones(8, 8, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
            (ones @ ones).sum().item()
        except Exception as error:  # PyTorch raises several kinds, AssertionError among them
            cause = f"CUDA cannot be used: {str(error).strip().splitlines()[0]}"
            if choice == "cuda":
                raise ConfigError(cause) from None
            say(f"training on the CPU, as {cause}")
        else:
            return ones.device
    return torch.device("cpu")


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores(), _MOST_THREADS))
    on_gpu = device.type == "cuda"
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup(device)
        return
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
