"""Move a FAISS index to the GPUs, within the limits of FAISS's GPU code."""

from typing import Any

import faiss

MAX_K = 2048  # the GPU kernels' limit, for both k and the number of probes


def to_gpus(index: Any, k: int) -> Any | None:
    """A copy of `index` on every GPU, or None where it does not fit."""
    if k > MAX_K or faiss.get_num_gpus() == 0:
        return None
    try:
        return faiss.index_cpu_to_all_gpus(index)
    except RuntimeError:  # FAISS reports a failed allocation, as everything else, this way
        return None
