"""A model on a device, seen from the main process, which never loads torch."""

from dataclasses import dataclass

import numpy as np

from pairpick.embedding.models import Model
from pairpick.runtime.helper import torch_helper
from pairpick_index import Array


@dataclass(frozen=True)
class Embedder:
    model: Model
    device: str

    @classmethod
    def start(cls, model: Model, device: str) -> "Embedder":
        """Load the network. `device` may be "auto"."""
        return cls(model, torch_helper().call(_prepare, model, device))

    def embed(self, inputs: list[Array], threads: int) -> Array:
        return torch_helper().call(_embed, self.model, self.device, np.stack(inputs), threads)


def _prepare(model: Model, device: str) -> str:
    from pairpick.embedding import inference

    return inference.prepare(model, device)


def _embed(model: Model, device: str, pixels: Array, threads: int) -> Array:
    from pairpick.embedding import inference

    return inference.embed(model, device, pixels, threads)
