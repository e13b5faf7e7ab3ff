"""One epoch of a peer on encoded rows. Prints rows a second, as shipped and with our tuning."""

import json
import sys
import time
from unittest.mock import MagicMock

import numpy as np
import torch

sys.modules["requests"] = MagicMock()  # or DeepCTR-Torch asks PyPI for its latest version

peer, cross, path = sys.argv[1:]
saved = np.load(path)
index, labels, sizes = saved["index"].astype(np.int64), saved["labels"], saved["sizes"].tolist()
names, BATCH = [f"f{at}" for at in range(len(sizes))], 1024
columns = dict(zip(names, index.T, strict=True))

if peer == "torch-rechub":
    from torch_rechub.basic.features import SparseFeature
    from torch_rechub.models.ranking import DCNv2
    from torch_rechub.trainers import CTRTrainer
    from torch_rechub.utils.data import TorchDataset

    features = [SparseFeature(name, size, 16) for name, size in zip(names, sizes, strict=True)]
    mlp = {"dims": [512, 256], "dropout": 0.2}
    model = DCNv2(features, 3, mlp, use_low_rank_mixture=cross == "mixture", low_rank=64)

    def as_shipped():
        loader = torch.utils.data.DataLoader(TorchDataset(columns, labels), BATCH, shuffle=True)
        CTRTrainer(model).train_one_epoch(loader)

    def predict(rows):
        return model(dict(zip(names, rows.T, strict=True)))
else:
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import DCN, DCNMix

    features = [SparseFeat(name, size, 16) for name, size in zip(names, sizes, strict=True)]
    shape = {"cross_num": 3, "dnn_hidden_units": (512, 256), "dnn_dropout": 0.2}
    if cross == "mixture":
        model = DCNMix([], features, low_rank=64, **shape)
    else:
        model = DCN([], features, cross_parameterization="matrix", **shape)
    model.compile("adam", "binary_crossentropy")

    def predict(rows):
        return model(rows.float())

    def as_shipped():
        model.fit(columns, labels, batch_size=BATCH, verbose=0)


def tuned():
    """The peer's network in a bare loop, with fused Adam and bfloat16, and no regularisation."""
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for rows in torch.randperm(len(labels)).split(BATCH):
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            predicted = predict(torch.from_numpy(index)[rows]).reshape(-1)
        optimiser.zero_grad()
        torch.nn.BCELoss()(predicted.float(), torch.from_numpy(labels)[rows]).backward()
        optimiser.step()


def rate(epoch):
    began = time.perf_counter()
    epoch()
    return len(labels) / (time.perf_counter() - began)


print(json.dumps([rate(as_shipped), rate(tuned)]))
