"""The one encoder: raw values -> keys -> codes -> vectors.

- A *key* is a value made independent of its spelling and of where it came from (`keys.py`).
  Requests become keys in `packed.py`, tables in `columns.py`.
- A *code* names rows of the feature's embedding table (`vocabulary.py`).
- A *vector* is what those rows add up to (`embedding.py`).
"""
