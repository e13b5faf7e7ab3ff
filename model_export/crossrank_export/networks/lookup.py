"""The embedding lookup in PyTorch, against which the kernels and the plain graph are checked."""

import torch
from torch import Tensor
from torch.nn import functional

from crossrank_service.features.embedding import Embeddings
from crossrank_service.features.vocabulary import Codes


def look_up(embeddings: Embeddings, codes: Codes) -> Tensor:
    """x0, as [rows, d]."""
    vectors = []
    for column, feature in enumerate(embeddings.features):
        table = torch.from_numpy(embeddings.of(column))
        if feature.length:
            vectors.append(torch.from_numpy(codes.weights(column, feature.length)) @ table)
            continue
        if feature.is_bag:
            rows = torch.from_numpy(codes.padded(column))
            weights = (rows >= 0) / (rows >= 0).sum(dim=1, keepdim=True).sqrt()
        else:
            index = torch.tensor(codes.index[:, column]).long()
            share = torch.tensor(codes.amount[:, column])
            rows = torch.stack([index, index + (share > 0)], dim=1)
            weights = torch.stack([1 - share, share], dim=1)
        vectors.append(
            functional.embedding_bag(
                rows.clamp(min=0), table, mode="sum", per_sample_weights=weights
            )
        )
    return torch.cat(vectors, dim=1)
