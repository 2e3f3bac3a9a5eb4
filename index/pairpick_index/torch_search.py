"""Exact search in torch, for accelerators that FAISS has no build for (Windows, Apple)."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch

from pairpick_index import Array, Neighbours

T = TypeVar("T")


def in_batches(work: Callable[[slice], T], count: int, size: int) -> list[T]:
    """`work` on successive slices of range(count), halved whenever the device's memory runs out."""
    results: list[T] = []
    start = 0
    while start < count:
        try:
            results.append(work(slice(start, min(start + size, count))))
            start += size
        except RuntimeError as error:
            # CUDA raises a subclass; Apple's backend says it only in the message.
            if "out of memory" not in str(error) or size == 1:
                raise
            size //= 2
    return results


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
