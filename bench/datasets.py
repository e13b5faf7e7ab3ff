"""The real data sets, and default models of them, trained once and kept."""

import json
import shutil
import subprocess
import time

from .rig import BENCH, CROSSRANK, WORK

SETS = {
    "Criteo sample": ("criteo/{}.tsv.gz", "criteo.toml"),
    "MovieLens-1M": ("movielens-1m/{}.parquet", "movielens.toml"),
    "RankLens": ("ranklens/{}.parquet", "ranklens.toml"),
}


def split(data, name, part):
    return data / SETS[name][0].format(part)


def trained(data, name, tag, model=None, **train):
    """The model directory, and how long `crossrank train` took. Only `model` sets the network."""
    folder = WORK / "models" / f"{name.split()[0]}-{tag}"
    seconds = folder.with_suffix(".seconds")
    if not seconds.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        example = (BENCH.parent / "examples" / SETS[name][1]).read_text().partition("[model]")[0]
        for section, options in (("model", model or {}), ("train", train)):
            example += f"\n[{section}]\n" + "".join(
                f"{k} = {json.dumps(v)}\n" for k, v in options.items()
            )
        folder.with_suffix(".toml").write_text(example)
        command = [
            *CROSSRANK,
            "train",
            split(data, name, "train"),
            "--valid",
            split(data, name, "valid"),
        ]
        began = time.perf_counter()
        with folder.with_suffix(".log").open("w") as log:
            command += ["--config", folder.with_suffix(".toml"), "--out", folder]
            subprocess.run(command, stdout=log, stderr=log, check=True)
        seconds.write_text(str(time.perf_counter() - began))
    return folder, float(seconds.read_text())
