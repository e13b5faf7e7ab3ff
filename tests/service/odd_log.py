"""A synthetic log with the kinds of value whose keys depend on the bundle format."""

import unicodedata
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa

CONFIG = {
    "data": {"label": "click", "item": "ad_id", "context": ["device"], "synthetic": True},
    "features": {"version": {"type": "category"}, "tier": {"type": "category"}},
    "model": {"embedding_dim": 4, "rank": 16, "hidden": [16]},
    "train": {"trials": 1},
}


def odd_log(rows):
    """Made by arithmetic, so that it never changes."""
    at = np.arange(rows)
    values = {
        "device": ["Mobile", "mobile", "Desktop"],
        "ad_id": [f"Ad{n}" for n in range(11)],
        "brand": ["Café", unicodedata.normalize("NFD", "Café"), "\uff21cme", "Acme", "NA"],
        "version": pa.array([14.2, 15.1], pa.float32()),
        "tier": [Decimal(f"1.{n}0") for n in range(7)],
        "listed": [(date(2026, 1, 1) + timedelta(9 * n)).strftime("%d/%m/%Y") for n in range(13)],
        "price": [f"{n},5" for n in range(17)],
        "tags": [["Eco", "sale"], ["eco"], ["New", "Sale"], []] * 5,
        "title": [f"{a} {b}" for a in ("Große", "\ufb01ne", "red", "OLD") for b in ("Tür", "hat")],
    }
    places = {
        name: (at + at // (n + 23)) % len(each) for n, (name, each) in enumerate(values.items())
    }
    logit = sum(place % 2 * 0.8 for place in places.values()) - 4
    chance = at * 2654435761 % 1009 / 1009
    columns = {name: pa.array(each).take(places[name]) for name, each in values.items()}
    return pa.table(columns | {"click": chance < 1 / (1 + np.exp(-logit))})
