"""A synthetic sponsored-search log, whose true click probabilities are known.

Clicks depend on planted crosses: the query's topic with the ad's, the device with the advertiser,
and the segment with the price. Lower positions are looked at less, and better ads tend to be
shown higher, as in a real log. A log may have times, and users. Its ads then come and go within a
few days, and differ more by what no feature shows.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossrank_service.quality import auc
from crossrank_service.tables.writer import write_table

CONFIG: dict[str, Any] = {
    "data": {
        "label": "click",
        "group": "request_id",
        "item": "ad_id",
        "context": ["query", "device", "segment"],
        "synthetic": True,
    },
    "features": {"position": {"type": "category", "serve_as": 0}},
}
_TOPICS = {
    "running": "shoes socks watch jacket",
    "camping": "tent stove lantern backpack",
    "coffee": "grinder beans kettle machine",
    "gaming": "laptop mouse headset chair",
    "garden": "hose seeds mower shed",
    "baby": "stroller monitor crib carrier",
}
_ADJECTIVES = ["best", "cheap", "new", "light", "premium", "used", "compact", "durable"]
_ADVERTISERS = ["acme", "borealis", "cobalt", "dune", "ember", "fjord", "granite", "helix"]
_DEVICES, _SEGMENTS = ["mobile", "desktop", "tablet"], ["thrifty", "regular", "lavish"]
_TAGS = ["sale", "free shipping", "eco", "bestseller"]
_PHRASES = [
    f"{adjective} {topic} {thing}"
    for topic, things in _TOPICS.items()
    for thing in things.split()
    for adjective in _ADJECTIVES
]
_SLOTS, _BATCH_REQUESTS = 5, 20_000
_RUNNING, _ADS_A_DAY = 60, 50
Period = tuple[float, float]
"""When a log starts and ends, in seconds."""


class SyntheticAds:
    """The world: the same `ads` for every log drawn from it."""

    def __init__(
        self, ads: int = 600, base_logit: float = -2.6, shuffle: float = 1, users: int = 0
    ) -> None:
        """`shuffle` is the noise, in the logit, with which a request's ads are put in order."""
        random = np.random.default_rng(0)
        self._base_logit, self._shuffle = base_logit, shuffle
        self._phrase = random.integers(len(_PHRASES), size=ads)
        self._advertiser = random.integers(len(_ADVERTISERS), size=ads)
        self._price = np.round(random.lognormal(3.8, 0.7, ads), 2)
        self._tags = random.integers(2 ** len(_TAGS), size=ads)
        self._quality = random.normal(0, 0.35, ads) + 0.4 * (self._tags & 1)
        self._device_fit = random.normal(0, 0.5, (len(_DEVICES), len(_ADVERTISERS)))
        self._appeal, self._eagerness = random.normal(0, 0.6, ads), random.normal(0, 0.5, users)

    def batches(
        self, rows: int, seed: int = 0, period: Period | None = None
    ) -> Iterator[dict[str, pa.Array]]:
        """The log's columns, with `truth` as shown and `truth_on_top` at position 0."""
        random, requests = np.random.default_rng([seed, 1]), rows // _SLOTS
        for first in range(0, requests, _BATCH_REQUESTS):
            count = min(_BATCH_REQUESTS, requests - first)
            times = period and np.interp(np.arange(first, first + count) + 1, (0, requests), period)
            yield self._batch(random, first, count, times)

    def _batch(
        self, random: np.random.Generator, first: int, count: int, times: np.ndarray | None
    ) -> dict[str, pa.Array]:
        query, device, segment = (
            random.integers(len(of), size=(count, 1)) for of in (_PHRASES, _DEVICES, _SEGMENTS)
        )
        ad = random.integers(len(self._phrase), size=(count, _SLOTS))
        more, hidden = {}, np.zeros(ad.shape)
        if times is not None:
            running = random.permuted(np.tile(np.arange(_RUNNING), (count, 1)), axis=1)[:, :_SLOTS]
            ad = (running + (times[:, None] * _ADS_A_DAY // 86_400).astype(int)) % len(self._phrase)
            hidden += self._appeal[ad]
            more["shown_at"] = pa.array(times.astype(int).repeat(_SLOTS), pa.timestamp("s", "UTC"))
        if len(self._eagerness):
            user = random.integers(len(self._eagerness), size=count)
            hidden += self._eagerness[user, None]
            more["user_id"] = pa.array([f"u{each}" for each in user.repeat(_SLOTS)])
        per_topic = len(_PHRASES) // len(_TOPICS)
        logit = (
            self._base_logit
            + hidden
            + self._quality[ad]
            + 2.0 * (query // per_topic == self._phrase[ad] // per_topic)
            + self._device_fit[device, self._advertiser[ad]]
            + 0.7 * (segment - 1) * (np.log(self._price[ad]) - 3.8)
        )
        position = np.argsort(np.argsort(random.normal(0, self._shuffle, ad.shape) - logit))
        truth = 1 / (1 + np.exp(0.3 * position - logit))

        def names(of: list[str], which: np.ndarray) -> pa.Array:
            return pa.array(of).take(np.broadcast_to(which, ad.shape).ravel())

        tag_sets = [
            "|".join(tag for bit, tag in enumerate(_TAGS) if bits >> bit & 1)
            for bits in range(2 ** len(_TAGS))
        ]
        return {
            "click": pa.array((random.random(ad.shape) < truth).ravel().astype(np.int8)),
            "request_id": pa.array(np.arange(first, first + count).repeat(_SLOTS)),
            "query": names(_PHRASES, query),
            "device": names(_DEVICES, device),
            "segment": names(_SEGMENTS, segment),
            "ad_id": pc.binary_join_element_wise("a", pa.array(ad.ravel()).cast(pa.string()), ""),
            "title": names(_PHRASES, self._phrase[ad]),
            "advertiser": names(_ADVERTISERS, self._advertiser[ad]),
            "price": pa.array(self._price[ad].ravel()),
            "tags": names(tag_sets, self._tags[ad]),
            "position": pa.array(position.ravel()),
            **more,
            "truth": pa.array(truth.ravel()),
            "truth_on_top": pa.array(1 / (1 + np.exp(-logit.ravel()))),
        }

    def example(self, time: float) -> dict[str, Any]:
        """A request for some ads that run at that time: two on its topic, and three that are not.

        Their bids differ, so that the order by expected value is not that by probability.
        """
        running = (np.arange(_RUNNING // 2) + int(time * _ADS_A_DAY // 86_400)) % len(self._phrase)
        best_first = running[np.argsort(-(self._quality + self._appeal)[running])]
        topics = self._phrase[best_first] // (len(_PHRASES) // len(_TOPICS))
        is_on_topic = topics == np.bincount(topics).argmax()
        on, off = best_first[is_on_topic], best_first[~is_on_topic]
        ads = off[len(off) // 2], on[1], off[len(off) // 4], on[0], off[-2]
        candidates = [
            {
                "id": f"a{ad}",
                "title": _PHRASES[self._phrase[ad]],
                "advertiser": _ADVERTISERS[self._advertiser[ad]],
                "price": float(self._price[ad]),
                "tags": [tag for bit, tag in enumerate(_TAGS) if self._tags[ad] >> bit & 1],
                "bid": bid,
            }
            for ad, bid in zip(ads, (0.6, 0.9, 1.5, 0.5, 0.8), strict=True)
        ]
        query = f"best {_PHRASES[self._phrase[on[0]]].split(maxsplit=1)[1]}"
        context = {"query": query, "device": "mobile", "segment": "regular"}
        return {"context": context, "candidates": candidates}

    def write(self, path: Path, rows: int, seed: int = 0, period: Period | None = None) -> float:
        """Write a log without its truth, and return the AUC that the truth has on it."""
        labels, truths = [], []

        def without_truth() -> Iterator[dict[str, pa.Array]]:
            for batch in self.batches(rows, seed, period):
                labels.append(batch["click"].to_numpy())
                truths.append(batch.pop("truth").to_numpy())
                del batch["truth_on_top"]
                yield batch

        write_table(path, without_truth())
        clicks, chances = np.concatenate(labels), np.concatenate(truths)
        return auc(clicks, 1 - clicks, chances)
