"""Trains on the GPU, proves that CUDA gives the CPU's scores, and times both."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

import crossrank
from crossrank_export.dataset.synthetic import CONFIG, SyntheticAds
from crossrank_service.offline.generator import generate

from .rig import WORK, Server, hardware, print_table
from .workload import requests_for

_SHAPES = {
    "The default shape": {},
    "Full cross, 1024-512-256": {"cross": "full", "embedding_dim": 64, "hidden": [1024, 512, 256]},
}
_SIZES, _TOLERANCE = (10, 100, 1000), 1e-5


def main():
    WORK.mkdir(exist_ok=True)
    rows = []
    with TemporaryDirectory() as folder:
        SyntheticAds().write(log := Path(folder, "synthetic.parquet"), 60_000)
        for title, shape in _SHAPES.items():
            config = CONFIG | {"model": shape, "train": {"trials": 1, "max_epochs": 2}}
            crossrank.train(
                log, model := Path(folder, str(len(rows))), config=config, device="cuda"
            )
            on_cpu, on_gpu = (
                crossrank.Ranker.load(model, provider=each, precision="fp32")
                for each in ("cpu", "cuda")
            )
            if not (gap := np.abs(on_cpu.score(log) - on_gpu.score(log)).max()) <= _TOLERANCE:
                sys.exit(f"{title}: CUDA's probabilities differ from the CPU's by {gap:.2g}")
            for provider in ("cpu", "cuda"):
                rates = []
                flags = "--provider", provider, "--workers", 1
                with (
                    Server.crossrank(model, b'{"candidates": []}', *flags) as server,
                    server.running(),
                ):
                    for size in _SIZES:
                        requests = requests_for(on_cpu._servable.version, log, size)
                        timings = generate(
                            f"{server.url}/rank", list(map(msgspec.json.encode, requests)), 3
                        )
                        rates.append(f"{timings.summary()['requests_per_second']:,.0f}")
                rows.append([title, provider, *rates, f"{gap:.1g}"])
    print_table(
        ["Requests a second", "Provider", *map("{:,} candidates".format, _SIZES), "Gap"], rows
    )
    print(f"CUDA gives the CPU's probabilities. {hardware()}")


if __name__ == "__main__":
    try:
        main()
    except crossrank.CrossrankError as error:
        sys.exit(f"gpu-check: {error}")
