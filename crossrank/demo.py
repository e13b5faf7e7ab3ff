"""`crossrank demo`."""

import json
import os
import shlex
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from crossrank_service.catalog.builder import NO_SOURCES
from crossrank_service.errors import ConfigError
from crossrank_service.features.times import DAY
from crossrank_service.http.workers import listen, serve
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import Manifest
from crossrank_service.serving.settings import Settings

from .api import require_training_extra

_ROWS = 120_000


def run_demo(port: int, out: Path | None, then_serve: bool) -> None:
    require_training_extra()
    with TemporaryDirectory(prefix="crossrank-") as scratch:
        directory = ModelDirectory(out := out or Path(scratch, "synthetic-ads"))
        store = os.environ.get("CROSSRANK_FEEDBACK") or f"{scratch}/events"
        settings = Settings.read(model=out, port=port, feedback=store)
        listener = listen(settings) if then_serve else None  # a busy port fails before training
        if not directory.live():
            _train(Path(scratch), out)
        manifest = Manifest.read(directory.bundle())
        if not manifest.config.data.synthetic:
            raise ConfigError(f"{out} holds a real model; give the demo another --out")
        if listener:
            url = f"http://{settings.host}:{listener.getsockname()[1]}"
            body = shlex.quote(json.dumps(manifest.example))
            print(
                f"\nA model of synthetic data is starting. Open {url}, or run:\n", file=sys.stderr
            )
            print(f"curl {url}/rank -H 'Content-Type: application/json' -d {body}\n", flush=True)
            event = {"request_id": "r1", "event": "shown", "candidates": ["a17", "a42"]}
            print(
                f"Tell it what was shown or clicked by posting to {url}/feedback, such as "
                f"{json.dumps(event)}\n",
                file=sys.stderr,
            )
            listener.listen()  # a curl that comes before the workers do waits for them
            serve(settings, listener)


def _train(scratch: Path, out: Path) -> None:
    from crossrank_export.dataset.synthetic import CONFIG, SyntheticAds
    from crossrank_export.pipeline import train

    print(f"Making a synthetic ad log of {_ROWS:,} rows", file=sys.stderr)
    ads, log, valid = SyntheticAds(), scratch / "synthetic.csv", scratch / "synthetic-valid.csv"
    now = time.time()
    ads.write(log, _ROWS, period=(now - 7 * DAY, now - DAY))
    best = ads.write(valid, _ROWS // 6, seed=1, period=(now - DAY, now))
    config = CONFIG | {"train": {"trials": 1}}
    how = NO_SOURCES, config, {"time": "shown_at", "counts": True}
    outcome = train(log, out, valid, *how, example=ads.example(now - DAY))
    assert outcome is not None
    auc = outcome.metrics["auc"]
    print(f"AUC on synthetic data: {auc:.4f}; the best possible is {best:.4f}", file=sys.stderr)
