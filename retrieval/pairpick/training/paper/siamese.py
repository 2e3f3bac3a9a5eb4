"""Two branches that share one network: distances of pairs, and a step down the loss."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, linalg
from torch.nn import functional

from pairpick.core.recipes import Recipe
from pairpick.core.results import Progress, silent
from pairpick.evaluation.labels import Sample
from pairpick.runtime.devices import fast_precision
from pairpick.training.paper.fc7 import Fc7Network
from pairpick.training.paper.networks import as_images
from pairpick.training.paper.pairs import Batch, sides, views
from pairpick.training.scenes import Scene
from pairpick_index import Array

EMBEDDED_AT_ONCE = 16  # photos; it bounds the memory


def make_optimiser(network: Fc7Network, recipe: Recipe) -> torch.optim.Optimizer:
    """The first group is fc7, the second the rest of what is trained."""
    fc7 = list(network.fc7.parameters())
    rest = list(network.parameters())[: -len(fc7)]
    groups = [{"params": fc7, "lr": recipe.fc7_rate}, {"params": rest, "lr": recipe.trunk_rate}]
    return {"adadelta": torch.optim.Adadelta, "adam": torch.optim.Adam}[recipe.optimiser](groups)


@dataclass(frozen=True)
class Siamese:
    """The network stays in eval mode: batches of one scene would spoil its batch norms."""

    network: Fc7Network
    device: str
    progress: Progress = silent

    def _images(self, pixels: list[Array]) -> Tensor:
        return as_images(torch.from_numpy(np.stack(pixels)).to(self.device))

    def _mixed_precision(self, stepping: bool = False) -> torch.autocast:
        """Autocasts to bfloat16, which has the float32 range that squared raw distances need.

        A CPU that supports it uses it only for training steps, so that measured distances equal the
        index's.
        """
        if self.device == "cuda":
            able = torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.autocast("cuda", torch.bfloat16, enabled=able)
        able = stepping and fast_precision(self.device) == torch.bfloat16
        return torch.autocast("cpu", torch.bfloat16, enabled=able)

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        """Returns the distance D between the network's raw outputs, computed as an index does."""
        return distances(*(map(functional.normalize, (a, b)) if self.network.unit else (a, b)))

    @torch.no_grad()
    def measure(self, scene: Scene, pairs: Sample, stage: str) -> Tensor:
        """Returns the (pairs,) distances. Each distinct input is embedded once."""
        inputs, rows = np.unique(np.stack(sides(scene, pairs)), axis=1, return_inverse=True)
        parts = [torch.empty(0, self.network.fc7.out_features)]
        for start in range(0, total := inputs.shape[1], EMBEDDED_AT_ONCE):
            self.progress(stage, start, total)
            pixels = list(views(scene, *inputs[:, start : start + EMBEDDED_AT_ONCE]))
            with self._mixed_precision():
                parts.append(self.network.raw(self._images(pixels)).float().cpu())
        self.progress(stage, total, total)
        vectors, blocks = torch.cat(parts), torch.from_numpy(rows.reshape(2, -1)).split(4096, dim=1)
        return torch.cat([self.distances(*vectors[block]) for block in blocks])

    def loss(self, batch: Batch, margin: float) -> Tensor:
        scene = batch.split.scene
        images = self._images(list(views(scene, *sides(scene, batch.pairs))))
        with self._mixed_precision(stepping=True):
            vectors = self.network.raw(images).float()
        distance = self.distances(*vectors.chunk(2))
        return contrastive_loss(distance, distance.new_tensor(batch.pairs.labels), margin)


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean. Its gradient at 0 is 0, where a square root's would not be finite."""
    return linalg.vector_norm(a - b, dim=-1)


def contrastive_loss(distance: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The mean of ½·l·D² + ½·(1 − l)·max(0, m − D)², with l = 1 for a matching pair."""
    shortfall = (margin - distance).clamp(min=0)
    return (labels * distance.square() + (1 - labels) * shortfall.square()).mean() / 2
