"""Move a FAISS index to the GPUs, within the limits of FAISS's GPU code."""

from contextlib import suppress
from typing import Any

import faiss

from pairpick_index import Array

MAX_K = 2048  # FAISS's GPU kernels limit both k and the number of probed lists to this.


def to_gpus(index: Any, k: int) -> Any | None:
    """A copy of `index` on every GPU, or None where it does not fit."""
    if k > MAX_K or faiss.get_num_gpus() == 0:
        return None
    try:
        return faiss.index_cpu_to_all_gpus(index)
    except RuntimeError:  # FAISS raises this for every failure, including a failed allocation.
        return None


def built_on_gpus(index: Any, training: Array, vectors: Array) -> Any | None:
    """Trains and fills the empty IVF `index` on the GPUs, and returns a copy on the CPU.

    Returns None if it does not fit on the GPUs.
    """
    lists = faiss.extract_index_ivf(index)
    with suppress(RuntimeError):
        if (assigning := to_gpus(faiss.IndexFlatL2(lists.d), 1)) is not None:
            lists.clustering_index = assigning
            index.train(training)
            lists.clustering_index = None
            if (filled := to_gpus(index, 1)) is not None:
                filled.add(vectors)
                return faiss.index_gpu_to_cpu(filled)
    return None
