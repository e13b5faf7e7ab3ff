"""Makes requests for a running server's model out of a user's rows, and measures it."""

import json
import os
import urllib.request
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from ..errors import ConfigError
from ..features.feature import Feature
from ..inputs.columns import plain_values
from ..inputs.log_table import LogTable
from ..inputs.signature import Signature
from ..model.config import ConfigSource, DataConfig
from ..tables.reader import RowBatch, Source
from .generator import generate

_ROWS, _CANDIDATES_IN_ALL = 50_000, 200_000


def read_rows(rows: RowBatch, features: Sequence[Feature]) -> list[dict[str, Any]]:
    """As a client would send them: numbers as numbers, and missing values as null."""
    columns = {
        each.name: [
            int(x) if type(x) is float and x % 1 == 0 else x for x in plain_values(rows, each)
        ]
        for each in features
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def make_requests(
    rows: Sequence[dict[str, Any]], context: Sequence[str], candidates: int, count: int
) -> list[dict[str, Any]]:
    """Each is a random draw of rows, with the first one's context."""
    own = [{name: value for name, value in row.items() if name not in context} for row in rows]
    return [
        {
            "context": {name: rows[drawn[0]][name] for name in context},
            "candidates": [own[row] for row in drawn],
        }
        for drawn in np.random.default_rng(0).integers(len(rows), size=(count, candidates)).tolist()
    ]


def bench(
    url: str,
    data: Source,
    config: ConfigSource,
    candidates: int,
    rate: float | None,
    connections: int,
    seconds: float,
) -> dict[str, float]:
    url = url.rstrip("/").removesuffix("/rank")
    url = url if url.startswith(("http://", "https://")) else f"http://{url}"
    key = os.environ.get("CROSSRANK_API_KEY")
    headers = {"authorization": f"Bearer {key}"} if key else {}
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(
            urllib.request.Request(f"{url}/model", headers=headers), timeout=10
        ) as answer:
            card = json.load(answer)
    except (OSError, ValueError) as error:
        raise ConfigError(f"no crossrank server answers at {url}/model: {error}") from None

    clock = card["time"] and Feature(**card["time"])
    signature = Signature([Feature(**each) for each in card["features"]], clock=clock)
    trained = DataConfig(label=card["labels"], item=card["item"], **card["reading"])
    reading = trained.unless(config)
    places = reading.reformatted(signature, trained).inputs()
    table = LogTable(data, reading, trained, places)
    # The server may have a feature from a side table, and the time from its own clock.
    if card["catalog"] or card["users"] or clock:
        places = {name: each for name, each in places.items() if name in table.columns}
    fields = list(places.values())
    rows = read_rows(table.head(_ROWS, list(places)), fields)
    context = [field.name for field in fields if field.context]
    count = min(max(_CANDIDATES_IN_ALL // candidates, 4), 2000)
    requests = make_requests(rows, context, candidates, count)
    bodies = list(map(msgspec.json.encode, requests))
    found = generate(f"{url}/rank", bodies, seconds, rate, connections, headers).summary()
    return {"candidates_per_second": found["requests_per_second"] * candidates, **found}
