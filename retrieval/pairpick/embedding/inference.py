"""Run a network over photos. These functions run in the helper process."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from pairpick.core.errors import PairpickError
from pairpick.embedding.models import CHECKPOINT
from pairpick.embedding.networks import Network, as_images, fold_batch_norms, pretrained
from pairpick.runtime.devices import choose_device, fast_precision
from pairpick.runtime.helper import Message
from pairpick_index import Array, torch_search
from pairpick_index.torch_search import in_batches

CPU_BATCH = 8
GPU_BATCH = 256


@lru_cache(maxsize=1)
def _network(name: str, files: tuple[str, ...], model_id: str, device: str) -> Network:
    """`model_id` is in the cache's key because a file may be replaced under the same path."""
    if name == CHECKPOINT:
        from pairpick.embedding.fc7 import load_network

        network: Network = load_network(Path(files[0]))
    else:
        network = pretrained(name, files)
    fold_batch_norms(network)
    # A checkpoint's distances should be those of its training, and raw fc7 values are large
    # enough to overflow float16.
    exact = name in (CHECKPOINT, "alexnet", "hybridcnn") and device == "cpu"
    precision = torch.float32 if exact else fast_precision(device)
    if name in (CHECKPOINT, "hybridcnn") and precision == torch.float16:
        precision = torch.bfloat16 if device == "cuda" else torch.float32
    return network.to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]


def prepare(name: str, files: list[str], model_id: str, device: str) -> Message:
    device = choose_device(device)
    _network(name, tuple(files), model_id, device)
    return {"device": device}


def embed(
    name: str, files: list[str], model_id: str, device: str, pixels: Array, threads: int
) -> Message:
    """(n, side, side, 3) uint8 to (n, dimensions) float32."""
    network = _network(name, tuple(files), model_id, device)
    precision = next(network.parameters()).dtype

    @torch.inference_mode()
    def run(batch: Array) -> Array:
        return network(as_images(torch.tensor(batch, device=device)).to(precision)).cpu().numpy()

    if device == "cpu":
        # Always full batches, each on one thread: a photo's embedding then has the same bits
        # whatever its company and the core count, so a resumed run equals a clean one.
        torch.set_num_threads(1)
        count = -(-len(pixels) // CPU_BATCH)
        padded = np.resize(pixels, (count, CPU_BATCH, *pixels.shape[1:]))
        parts = list(_pool(threads).map(run, padded))
    else:
        parts = in_batches(lambda rows: run(pixels[rows]), len(pixels), GPU_BATCH)
    embeddings = np.concatenate(parts)[: len(pixels)]
    if not np.isfinite(embeddings).all():
        raise PairpickError(f"The weights in {files[0]} overflow; use other weights.")
    return {"embeddings": embeddings}


@lru_cache(maxsize=1)
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))


def search(vectors: Array, queries: Array, k: int, device: str) -> Message:
    return torch_search.search(vectors, queries, k, device)._asdict()
