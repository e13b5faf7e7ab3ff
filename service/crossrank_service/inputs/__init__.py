"""JSON, Arrow and tensors to a `FeatureBatch`.

Each form is first turned into the keys that it gives (`Given`). `resolution.py` then settles, for
all forms alike, where each feature's value comes from.
"""
