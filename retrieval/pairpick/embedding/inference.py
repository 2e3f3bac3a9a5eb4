"""Run a network over photos in torch. These functions run in the helper process."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pairpick.core.errors import PairpickError
from pairpick.embedding.models import CHECKPOINT, STAGES, Model
from pairpick.embedding.networks import Network, as_images, fold_batch_norms, pretrained
from pairpick.runtime.devices import fast_precision
from pairpick_index import Array
from pairpick_index.torch_search import in_batches

CPU_BATCH = 8  # photos; more are no quicker on one thread
GPU_BATCH = 256  # halved when memory runs out


@lru_cache(maxsize=1)
def _network(model: Model, device: str) -> Network:
    if model.name == CHECKPOINT:
        from pairpick.embedding.fc7 import load_network

        network: Network = load_network(Path(model.files[0]))
    else:
        network = pretrained(model.name, model.files)
    fold_batch_norms(network)
    precision = torch.float32 if model.spec.exact and device == "cpu" else fast_precision(device)
    if model.spec.overflows and precision == torch.float16:
        precision = torch.bfloat16 if device == "cuda" else torch.float32
    return network.to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]


def prepare(model: Model, device: str) -> None:
    _network(model, device)


def embed(model: Model, device: str, pixels: Array, threads: int, padded: bool) -> Array:
    """(n, side, side, 3) uint8 to (n, dimensions) float32."""
    network = _network(model, device)
    precision = next(network.parameters()).dtype

    @torch.inference_mode()
    def run(batch: Array) -> Array:
        return network(as_images(torch.tensor(batch, device=device)).to(precision)).cpu().numpy()

    if device == "cpu":
        # `padded` fills the batches, each on one thread: a photo's embedding then has the same bits
        # whatever its company and the core count, so a resumed run equals a clean one.
        torch.set_num_threads(1)
        count = -(-len(pixels) // CPU_BATCH)
        full = np.resize(pixels, (count, CPU_BATCH, *pixels.shape[1:]))
        parts = list(_pool(threads).map(run, full if padded else np.array_split(pixels, count)))
    else:
        parts = in_batches(lambda rows: run(pixels[rows]), len(pixels), GPU_BATCH)
    embeddings = np.concatenate(parts)[: len(pixels)]
    if not np.isfinite(embeddings).all():
        raise PairpickError(f"The weights in {model.files[0]} overflow; use other weights.")
    return embeddings


@torch.inference_mode()
def pooled_stages(model: Model, photo: Array) -> Array:
    """(1, 3, side, side) standardised, to what `engine.embed` gives, but in float32 throughout."""
    return _trunk(model).pooled_stages(torch.tensor(photo), STAGES)[0].numpy() / len(STAGES) ** 0.5


@lru_cache(maxsize=1)
def _trunk(model: Model) -> Any:
    return pretrained(model.name, model.files).trunk


@lru_cache(maxsize=1)
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
