"""Exact search in torch, for accelerators that FAISS has no build for (Windows, Apple)."""

import numpy as np
import torch

from pairpick_index import Array, Neighbours, in_batches


@torch.inference_mode()
def search(vectors: Array, queries: Array, k: int, device: str, block: int = 2**27) -> Neighbours:
    """The k nearest `vectors` of each query, holding at most `block` distances at a time."""
    stored = torch.tensor(vectors, device=device)
    norms = stored.square().sum(1)

    def nearest(rows: slice) -> tuple[Array, Array]:
        asked = torch.tensor(queries[rows], device=device)
        partial, ids = torch.addmm(norms, asked, stored.T, alpha=-2).topk(
            min(k, len(vectors)), largest=False
        )
        distances = (partial + asked.square().sum(1, keepdim=True)).clamp(min=0).sqrt()
        return ids.int().cpu().numpy(), distances.cpu().numpy()

    parts = in_batches(nearest, len(queries), max(1, block // len(vectors)))
    return Neighbours(*(np.concatenate(column) for column in zip(*parts, strict=True)))
