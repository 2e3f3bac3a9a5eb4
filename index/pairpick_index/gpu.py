"""Move a FAISS index to the GPUs, within the limits of FAISS's GPU code."""

import sys
from typing import Any

import faiss
import numpy as np

MAX_K = 2048  # the GPU kernels' limit, for both k and the number of probes


def probe() -> None:
    """Exits with 3 if FAISS has no GPU build, and fails in any way if it can't use the GPU."""
    if not hasattr(faiss, "StandardGpuResources"):
        sys.exit(3)
    if faiss.get_num_gpus() == 0:
        sys.exit("it finds no GPU; the driver may be too old")
    index = faiss.index_cpu_to_all_gpus(faiss.IndexFlatL2(8))
    index.add(vectors := np.eye(8, dtype=np.float32))
    if index.search(vectors, 1)[1].ravel().tolist() != list(range(8)):
        sys.exit("its results are wrong; it needs compute capability 7.0")


def to_gpus(index: Any, k: int) -> Any | None:
    """A copy of `index` on every GPU, or None where it does not fit."""
    if k > MAX_K:
        return None
    try:
        return faiss.index_cpu_to_all_gpus(index)
    except RuntimeError:  # FAISS reports a failed allocation, as everything else, this way
        return None
