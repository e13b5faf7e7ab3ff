"""Offline training: from a click log to a bundle."""

import os

# Read when torch loads. By default its idle threads spin for so long that one busy neighbour on
# the machine makes training several times slower.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
