"""A model on a device, seen from the main process, which never loads torch."""

from dataclasses import dataclass

import numpy as np

from pairpick.embedding.models import Model
from pairpick.runtime.helper import Message, torch_helper
from pairpick_index import Array


@dataclass(frozen=True)
class Embedder:
    model: Model
    device: str

    @classmethod
    def start(cls, model: Model, device: str) -> "Embedder":
        """Load the network. `device` may be "auto"."""
        return cls(model, cls(model, device)._call("prepare")["device"])

    def embed(self, inputs: list[Array], threads: int) -> Array:
        return self._call("embed", pixels=np.stack(inputs), threads=threads)["embeddings"]

    def _call(self, function: str, **arguments: object) -> Message:
        return torch_helper.call(
            f"pairpick.embedding.inference:{function}",
            name=self.model.name,
            files=self.model.files,
            model_id=self.model.id,
            device=self.device,
            **arguments,
        )
