"""CatBoost or LightGBM with its defaults, stopped early. Writes its test probabilities."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

peer, folder = sys.argv[1], Path(sys.argv[2])
frame = pd.read_parquet(folder / "flat.parquet")
part, clicks, shown = (frame.pop(name) for name in ("_part", "_clicks", "_impressions"))
categories = [name for name in frame if not pd.api.types.is_float_dtype(frame[name])]
frame = frame.astype(dict.fromkeys(categories, "category"))
frame.columns = [f"c{at}" for at in range(frame.shape[1])]


def rows(name):
    """A row for the clicks and a row for the rest, where there are any."""
    own = np.flatnonzero(part == name)
    weights = np.c_[clicks[own], (shown - clicks)[own]].ravel()
    kept = weights > 0
    return frame.iloc[own.repeat(2)[kept]], np.tile([1, 0], len(own))[kept], weights[kept]


(x, y, w), (valid_x, valid_y, valid_w), test = rows("train"), rows("valid"), frame[part == "test"]
if peer == "CatBoost":
    from catboost import CatBoostClassifier, Pool

    named = list(frame.select_dtypes("category"))
    model = CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False)
    valid = Pool(valid_x, valid_y, named, weight=valid_w)
    model.fit(Pool(x, y, named, weight=w), eval_set=valid, early_stopping_rounds=100)
else:
    from lightgbm import LGBMClassifier, early_stopping

    model = LGBMClassifier(n_estimators=1000, n_jobs=1, verbose=-1)
    stop = [early_stopping(100, verbose=False)]
    model.fit(
        x, y, w, eval_X=(valid_x,), eval_y=(valid_y,), eval_sample_weight=[valid_w], callbacks=stop
    )
np.save(folder / f"{peer}.npy", model.predict_proba(test)[:, 1])
