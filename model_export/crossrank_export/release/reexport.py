"""`export`: a new version from the live one's weights, perhaps with its cross layers factorised."""

import copy
from dataclasses import replace
from pathlib import Path

import torch

from crossrank_service.catalog.builder import NO_SOURCES, SideSources
from crossrank_service.errors import ConfigError
from crossrank_service.feedback.counts import COUNTS_FILE, Counts
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.manifest import GRAPHS, Manifest, no_pause
from crossrank_service.model.probes import read_probes
from crossrank_service.model.runtime import TunedGraph
from crossrank_service.tables.reader import Source

from ..dataset.fingerprints import Fingerprints
from ..dataset.log import Log
from ..dataset.spool import Examples, Spool
from ..networks.cross import FullCross, LowRankCross
from ..networks.trained import Trained
from ..outcome import Outcome
from ..progress import say
from .bundle import ABOUT_THE_LOG, Provenance, add_version, measure_model, write_bundle

_FITTING_ROWS = 20_000


def export(
    path: Path,
    valid: Source,
    rank: int | None,
    version: str | None = None,
    sources: SideSources = NO_SOURCES,
) -> Outcome:
    directory = ModelDirectory(path)
    source = directory.bundle(version)
    old = Manifest.read(source, verify=no_pause)
    model = Trained.load(source, old)
    requests = [probe["request"] for probe in read_probes(source, old)]
    provenance = Provenance(
        {name: getattr(old, name) for name in ABOUT_THE_LOG},
        old.training,
        requests,
        Fingerprints.load(source),
        Counts.open(source / COUNTS_FILE) if old.counting else None,
    )
    with Spool() as rows:
        side_tables = sources.encoded(old.signature).side_tables
        log = Log.for_validation(valid, old.config, old.signature, sources, side_tables)
        log = replace(log, counts=log.replayed(old.signature, side_tables, source))
        for _, held_out in log.examples(model.vocabulary):
            rows.extend(held_out)
        rows.check("validation")
        before = measure_model(TunedGraph(source / GRAPHS["fp32"]), model, rows)
        if rank is not None:
            model = factorised(model, rank, rows.sample(_FITTING_ROWS))
        with directory.draft() as draft:
            new = write_bundle(draft, model, rows, provenance)
            version = add_version(directory, draft)
    if rank is not None:
        say(
            f"rank {rank}: AUC {before['auc']:.4f} -> {new.metrics['auc']:.4f}, "
            f"log loss {before['logloss']:.4f} -> {new.metrics['logloss']:.4f}, multiply-adds "
            f"{old.training['multiply_adds']:,} -> {new.training['multiply_adds']:,}"
        )
    return Outcome(version, new.metrics)


def factorised(model: Trained, rank: int, rows: Examples) -> Trained:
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
            w = full.w.weight
            u = torch.linalg.svd(w @ (x.T @ x) @ w.T).U[:, :rank]
            tower.cross[at] = low = LowRankCross(width, rank)
            low.load_state_dict({"u.weight": u, "v.weight": u.T @ w, "u.bias": full.w.bias})
            x = low(x0, x)
    config = config.model_copy(update={"cross": "low-rank", "rank": rank})
    return replace(model, tower=tower, config=model.config.model_copy(update={"model": config}))
