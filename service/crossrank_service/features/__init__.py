"""What a feature is, and the way from a value to its vector.

- A *value* is what JSON can hold: null, a boolean, a number, a string or an array of those.
- A *key* is a value made independent of its spelling. `values.py` defines the rule, and `keys.py`
  applies it at speed. A `FeatureBatch` holds keys.
- A *code* names rows of the feature's embedding table (`vocabulary.py`).
- A *vector* is what those rows add up to (`embedding.py`).
"""
