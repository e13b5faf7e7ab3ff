"""`export`: a new version from the live one's weights, perhaps with its cross layers factorised."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import torch

from crossrank_service.bundle.directory import ModelDirectory
from crossrank_service.bundle.manifest import GRAPHS, PROBES, Manifest, no_pause
from crossrank_service.errors import ConfigError
from crossrank_service.runtime import TunedGraph
from crossrank_service.tables.reader import Source

from .bundle import measure_model, write_bundle
from .log.dataset import Log
from .log.spool import Rows, Spool
from .networks.cross import FullCross, LowRankCross
from .outcome import Outcome
from .progress import say
from .trained import Trained

_FITTING_ROWS = 20_000


def export(path: Path, valid: Source, rank: int | None, version: str | None = None) -> Outcome:
    directory = ModelDirectory(path)
    source = directory.bundle(version)
    old = Manifest.read(source, verify=no_pause)
    model = Trained.load(source, old)
    requests = [probe["request"] for probe in json.loads((source / PROBES).read_bytes())]
    with Spool() as rows:
        Log.for_validation(valid, old.config).spool(model.vocabulary, rows, rows)
        rows.check("validation")
        before = measure_model(TunedGraph(source / GRAPHS["fp32"]), model, rows)
        if rank is not None:
            model = factorised(model, rank, rows.sample(_FITTING_ROWS))
        with directory.draft() as draft:
            new = write_bundle(draft, model, rows, old.columns, requests, old.training)
            with directory.lock():
                version = directory.add(draft)
    if rank is not None:
        say(
            f"rank {rank}: AUC {before['auc']:.4f} -> {new.metrics['auc']:.4f}, "
            f"log loss {before['logloss']:.4f} -> {new.metrics['logloss']:.4f}, multiply-adds "
            f"{old.training['multiply_adds']:,} -> {new.training['multiply_adds']:,}"
        )
    return Outcome(version, new.metrics)


def factorised(model: Trained, rank: int, rows: Rows) -> Trained:
    """Each full W as U V^T, by the SVD of W x over `rows`.

    W's own SVD would spend its rank on directions that x never takes. No label is used.
    """
    config, width = model.config.model, model.embeddings.width
    if (config.kind, config.cross) != ("dcn-v2", "full"):
        raise ConfigError('--rank factorises a full cross: train with cross = "full" first')
    if not 1 <= rank <= width:
        raise ConfigError(f"the rank must be from 1 to the width of x0, {width}")
    tower = copy.deepcopy(model.tower)
    assert isinstance(tower.cross, torch.nn.ModuleList)
    x = x0 = torch.from_numpy(model.embeddings.vectors(rows.codes))
    with torch.no_grad():
        for at, full in enumerate(tower.cross):
            assert isinstance(full, FullCross)
            w = full.matrix()
            u = torch.linalg.svd(w @ (x.T @ x) @ w.T).U[:, :rank]
            tower.cross[at] = low = LowRankCross(width, rank)
            low.load_state_dict({"u.weight": u, "v.weight": u.T @ w, "u.bias": full.w.bias})
            x = low(x0, x)
    config = config.model_copy(update={"cross": "low-rank", "rank": rank})
    return replace(model, tower=tower, config=model.config.model_copy(update={"model": config}))
