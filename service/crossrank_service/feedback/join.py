"""`join`: the request log and the events, as a log to train on.

The events are held in memory, as some forty bytes each, and the request log streams past them.
"""

import re
import time
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..features.feature import Feature
from ..features.times import HOUR
from ..features.values import UnreadableError, number, plain_value, spell
from ..inputs.request_types import REQUEST_ID
from ..model.predictor import named
from ..segments import whole_lines
from ..storage.addresses import in_a_bucket, is_within, spelled
from ..storage.bucket import locate, under
from ..storage.downloads import download
from ..storage.scratch import scratch_folder
from ..tables.writer import write_table
from .events import zone_margin
from .logged import SHADOW_PREFIX, Logged
from .outcomes import Outcomes, id_text
from .shadow_scores import ShadowScores
from .store import Store

_BATCH_ROWS = 16_384
_POSITION = re.compile(r"(.*[\W_])?(position|pos|rank|slot)([\W_].*)?", re.IGNORECASE)
_Row = dict[str, Any]


def join(
    requests: Path, store: Store, window: float, out: Path, since: float, until: float
) -> dict[str, int]:
    """Write a row for each candidate shown, of the requests served from `since` up to `until`.

    Returns what became of the requests and the events.
    """
    if is_within(out, requests):
        raise DataError(f"{spelled(out)} is inside the request log; give --out another place")
    with _local(requests, since) as folder:
        if not (files := sorted(folder.glob("*.jsonl"))):
            raise DataError(
                f"{spelled(requests)} is not a folder that `serve --request-log` has written to"
            )
        joiner = _Joiner(files, store, window, since, until)
        write_table(out, joiner.batches())
    return joiner.report()


@contextmanager
def _local(requests: Path, since: float) -> Iterator[Path]:
    """Of a bucket's files, those that were written too early to matter are left there."""
    if not (remote := in_a_bucket(requests)):
        yield requests
        return
    bucket, key = locate(remote)
    found = {k: v for k, v in bucket.list(under(key)) if k.endswith(".jsonl")}
    recent = {name: each for name, each in found.items() if each.modified > since - HOUR}
    with scratch_folder() as root:
        yield download(bucket, key, recent or dict(list(found.items())[-1:]), root)


def _described(files: Sequence[Path], store: Store) -> dict[Path, Logged]:
    """Each file's version, as its server told the store; oldest first."""
    by_version: dict[str, Logged | None] = {}
    found = {}
    for file in files:
        version = re.split("-(?:fp32|int8)-", file.name)[0]
        if version not in by_version:
            is_there = store.load(Logged.file_name(version), content := BytesIO())
            by_version[version] = (
                Logged.model_validate_json(content.getvalue()) if is_there else None
            )
        if logged := by_version[version]:
            found[file] = logged
    if not found:
        raise DataError(
            "the feedback store knows none of this request log's versions; "
            "give --feedback what `serve --feedback` had"
        )
    return found


class _Joiner:
    def __init__(
        self, files: Sequence[Path], store: Store, window: float, since: float, until: float
    ) -> None:
        self._window, self._since, self._until, self._now = window, since, until, time.time()
        of_shadows = [each for each in files if each.name.startswith(SHADOW_PREFIX)]
        files = sorted(set(files) - set(of_shadows))
        self._files = _described(files, store)
        versions = list(self._files.values())
        self._newest = newest = versions[-1]
        self._features = {each.name: each for logged in versions for each in logged.features}
        self._labels = list(dict.fromkeys(name for each in versions[::-1] for name in each.labels))
        self._fixed = [each for each in self._features.values() if each.serve_as is not None]
        items = [each.item for each in versions if each.item]
        self._outcomes = Outcomes(store, since, self._labels, items, [f.name for f in self._fixed])
        self._scores = [f"served_{name}" for name in named(dict.fromkeys(self._labels))]
        self._shadows = ShadowScores(of_shadows, self._scores, (since, until))
        self._time = newest.time or self._free("time")
        self._group = newest.group or self._free("request_id")
        self._counts = Counter[str](files_of_unknown_versions=len(files) - len(self._files))
        self._joined, self._held_back = array("q"), array("q")

    def _free(self, name: str) -> str:
        return f"served_{name}" if name in self._features or name in self._labels else name

    def report(self) -> dict[str, int]:
        found = {
            "rows": self._counts["rows"],
            "requests": len(np.unique(self._joined)),
            "requests_held_back": len(np.unique(self._held_back)),
            **{f"rows_with_{name}": self._counts[f"with {name}"] for name in self._labels},
            **self._outcomes.report(),
        }
        rare = ("labels_after_the_window", "unreadable_lines", "files_of_unknown_versions")
        return found | {name: self._counts[name] for name in rare if self._counts[name]}

    def batches(self) -> Iterator[dict[str, pa.Array]]:
        rows: list[_Row] = []
        for file, logged in self._files.items():
            for lines, _ in whole_lines(file):
                rows += self._shown(lines, logged)
                if len(rows) >= _BATCH_ROWS:
                    yield self._columns(rows)
                    rows = []
        if rows or not self._counts["rows"]:
            yield self._columns(rows)

    def _shown(self, lines: list[bytes], logged: Logged) -> list[_Row]:
        """Those that were shown, each with its labels and its position."""
        heads, readable = [], []
        for line in lines:
            with suppress(msgspec.DecodeError):
                heads.append(logged.decode_head(line))
                readable.append(line)
        self._counts["unreadable_lines"] += len(lines) - len(heads)
        found, rows = self._outcomes.claim(heads), []
        for at in np.flatnonzero(found.positions >= 0).tolist():
            head = heads[at]
            if not self._since <= head.served_at < self._until:
                continue
            is_open = self._time_of(head, logged) + self._window > self._now
            requests, request = self._held_back if is_open else self._joined, hash(head.request)
            if not requests or requests[-1] != request:
                requests.append(request)
            if not is_open:
                row = msgspec.json.decode(readable[at])
                row |= dict(zip(self._labels, (found.labelled_at[at] > 0).tolist(), strict=True))
                self._place(row, int(found.positions[at]), found.given.get(at, {}))
                is_late = found.labelled_at[at] > head.served_at + self._window
                self._counts["labels_after_the_window"] += int(is_late.sum())
                rows.append(row)
        return rows

    def _time_of(self, head: Any, logged: Logged) -> float:
        """When a request's window opened: when it was served, or earlier if it says so."""
        own = number(logged.clock, head.time) if logged.clock else None
        return min(head.served_at, np.inf if own is None else own + zone_margin(logged.clock))

    def _place(self, row: _Row, position: int, given: _Row) -> None:
        """The model was given each `serve_as`, but training needs what the user really saw."""
        for feature in self._fixed:
            top = spell(feature.serve_as)
            if _POSITION.fullmatch(feature.name) and top.isdigit():
                row[feature.name] = int(top) + position
        for name, value in given.items():
            with suppress(UnreadableError):  # no model has had to read it
                row[name] = plain_value(self._features[name], value)
        row["served_position"] = position

    def _columns(self, rows: list[_Row]) -> dict[str, pa.Array]:
        def values(name: str) -> list[Any]:
            return [row.get(name) for row in rows]

        newest = self._newest
        columns = {
            name: pa.array(values(name), pa.bool_()).cast(pa.int8()) for name in self._labels
        }
        self._counts.update({f"with {name}": sum(values(name)) for name in self._labels})
        self._counts["rows"] += len(rows)
        columns |= {name: _typed(values(name), each) for name, each in self._features.items()}
        if self._time not in columns:
            columns[self._time] = _timestamps(values("served_at"), "UTC")
        if self._group not in columns:
            groups = [id_text(row.get(self._group)) or row[REQUEST_ID] for row in rows]
            columns[self._group] = pa.array(groups, pa.string())
        if not any(_POSITION.fullmatch(each.name) for each in self._fixed):
            columns[self._free("position")] = pa.array(values("served_position"), pa.int32())
        columns |= {name: pa.repeat(1, len(rows)) for name in newest.counted_once}
        for name in (REQUEST_ID, "served_version", "served_id"):
            columns[name] = pa.array(list(map(id_text, values(name))), pa.string())
        for name in ("served_at", *self._scores):
            columns[name] = pa.array(values(name), pa.float64())
        return columns | self._shadows.columns(rows)


def _typed(values: list[Any], feature: Feature) -> pa.Array:
    """Values as they were sent, as one column of a type that gives the same keys."""
    if feature.is_date:
        seconds = {each: number(feature, each) for each in set(values)}
        return _timestamps(list(map(seconds.__getitem__, values)), feature.timezone)
    kind = {
        "number": pa.float64(),
        "list": pa.list_(pa.string()),
        "vector": pa.list_(pa.float64()),
    }.get(feature.type, pa.string())
    if not feature.is_bag:
        with suppress(pa.ArrowException, OverflowError):  # as a rule they are of that type already
            return pa.array(values, kind)
    return pa.array([plain_value(feature, each) for each in values], kind)


def _timestamps(seconds: list[Any], zone: str | None) -> pa.Array:
    times = np.array(seconds, np.float64).clip(-6e10, 2e11)
    micros = pa.array((np.nan_to_num(times) * 1e6).round().astype(np.int64), mask=np.isnan(times))
    return micros.cast(pa.timestamp("us", zone))
