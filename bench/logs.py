"""Each real log, whole or sampled: as crossrank reads it, and as a flat table for trees."""

import tomllib
from typing import NamedTuple

import numpy as np
import pandas as pd

from .rig import BENCH, WORK


class Log(NamedTuple):
    example: str
    files: str
    """With `{}` where the log comes split."""
    numbers: tuple[str, ...]
    """For the trees, which take every other feature as a category."""
    unused: tuple[str, ...] = ()

    @property
    def data(self):
        return tomllib.loads((BENCH.parent / "examples" / self.example).read_text())["data"]


LOGS = {
    "Criteo": Log("criteo.toml", "criteo/{}.tsv.gz", tuple(f"I{n}" for n in range(1, 14))),
    "MovieLens": Log("movielens.toml", "movielens-1m/{}.parquet", ()),
    "RankLens": Log("ranklens.toml", "ranklens/{}.parquet", (), ("request_id",)),
    "Hillstrom": Log(
        "hillstrom.toml", "hillstrom/emails.csv.gz", ("recency", "history"), ("conversion",)
    ),
    "AirFrance": Log("airfrance.toml", "airfrance/keywords.csv", ("Search Engine Bid",)),
    "EB-NeRD": Log(
        "ebnerd.toml", "ebnerd/behaviors_{}.parquet", ("hour",), ("impression_id", "session_id")
    ),
}
SIZES = 5000, 20_000, None


def _read(path, data):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    options = {"sep": "\t", "names": data["columns"]} if "columns" in data else {}
    return pd.read_csv(
        path, dtype=str, keep_default_na=False, encoding=data.get("encoding"), **options
    )


def _parts(folder, log):
    """Training rows, validation rows if the log has its own, and test rows."""
    if "ebnerd" in log.files:
        train, test = (
            _read(folder / log.files.format(each), log.data) for each in ("train", "val")
        )
        return train, None, test
    if "{}" in log.files:
        return [
            _read(folder / log.files.format(each), log.data) for each in ("train", "valid", "test")
        ]
    whole = _read(folder / log.files, log.data).sample(frac=1, random_state=0)
    return whole[len(whole) // 3 :], None, whole[: len(whole) // 3]


def _sampled(train, data, size):
    """About `size` candidates, in whole requests."""
    request = train[data["group"]] if "group" in data else pd.Series(range(len(train)), train.index)
    shown = (
        train[data["item"]].map(len).mean() if "time" in data else len(train) / request.nunique()
    )
    chosen = request.drop_duplicates().sample(round(size / shown), random_state=0)
    return train[request.isin(chosen)]


def _flat(log, train, valid, test):
    data = log.data
    if valid is None:
        order = (
            train[data["time"]]
            if "time" in data
            else pd.Series(np.random.default_rng(0).random(len(train)), train.index)
        )
        order = order.groupby(train[data["group"]]).transform("first") if "group" in data else order
        train, valid = train[order < order.quantile(0.9)], train[order >= order.quantile(0.9)]
    parts = {"train": train, "valid": valid, "test": test}
    frame = pd.concat([each.assign(_part=name) for name, each in parts.items()], ignore_index=True)
    label = data["label"] if isinstance(data["label"], str) else data["label"][0]
    if "time" in data:
        frame = frame.explode(data["item"], ignore_index=True)
        frame[label] = [
            item in clicked for item, clicked in zip(frame[data["item"]], frame[label], strict=True)
        ]
        times = frame.pop(data["time"]).dt
        frame = frame.assign(hour=times.hour, weekday=times.day_of_week)

    def numbers(column):
        return pd.to_numeric(
            column.astype(str).str.replace("[$,]", "", regex=True), "coerce"
        ).astype(float)

    shown = numbers(frame.pop(data["impressions"])) if "impressions" in data else 1.0
    clicks = (
        np.minimum(frame.pop(label).astype(float), shown)
        if label != "Clicks"
        else np.minimum(numbers(frame.pop(label)), shown)
    )
    frame = frame.drop(columns=[*data.get("ignore", ()), *log.unused])
    for name in frame:
        is_number = name in log.numbers or (
            log.example == "ranklens.toml"
            and pd.api.types.is_numeric_dtype(frame[name])
            and not name.endswith("_id")
        )
        frame[name] = numbers(frame[name]) if is_number else frame[name].map(str)
    return frame.assign(_clicks=clicks, _impressions=shown)


def prepared(folder, name, size):
    """A folder with train, test and perhaps valid, and flat; or None if the log is too small."""
    out, log = WORK / "quality" / f"{name}-{size or 'all'}", LOGS[name]
    if not (out / "flat.parquet").exists():
        train, valid, test = _parts(folder, log)
        if size and size > len(train):
            return None
        if size:
            train, valid = _sampled(train, log.data, size), None
        out.mkdir(parents=True, exist_ok=True)
        for part, frame in {"train": train, "valid": valid, "test": test}.items():
            if frame is not None:
                frame.to_parquet(out / f"{part}.parquet", index=False)
        _flat(log, train, valid, test).to_parquet(out / "flat.parquet")
    return out
