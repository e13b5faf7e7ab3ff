"""What happened after ranking: events, the stores that keep them, counts, and the join.

An event's way is `events.py`, a store, then `shared.py` into `counts.py`. A log's rows take
`replay.py` into the same counts.
"""
