"""Two branches that share one network: distances of pairs, and a step down the loss."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, linalg
from torch.nn import functional

from pairpick.core.edges import adjacency, decode
from pairpick.core.recipes import Recipe
from pairpick.lab.evaluation.labels import Sample
from pairpick.lab.training.fc7 import Fc7Network
from pairpick.lab.training.networks import as_images
from pairpick.lab.training.pairs import Batch, sides, views
from pairpick.lab.training.scenes import Scene
from pairpick.runtime.devices import fast_precision
from pairpick_index import Array

EMBEDDED_AT_ONCE = 16  # photos; it bounds the memory


def make_optimiser(network: Fc7Network, recipe: Recipe) -> torch.optim.Optimizer:
    """The first group is fc7, the second the rest of what is trained."""
    fc7 = list(network.fc7.parameters())
    rest = network.last_block if recipe.freeze else list(network.parameters())[: -len(fc7)]
    network.requires_grad_(False)
    for parameter in (*fc7, *rest):
        parameter.requires_grad_(True)
    groups = [{"params": fc7, "lr": recipe.fc7_rate}, {"params": rest, "lr": recipe.trunk_rate}]
    return {"adadelta": torch.optim.Adadelta, "adam": torch.optim.Adam}[recipe.optimiser](groups)


@dataclass(frozen=True)
class Siamese:
    """The network stays in eval mode: batches of one scene would spoil its batch norms."""

    network: Fc7Network
    device: str

    def _images(self, pixels: list[Array]) -> Tensor:
        return as_images(torch.from_numpy(np.stack(pixels)).to(self.device))

    def _mixed_precision(self, stepping: bool = False) -> torch.autocast:
        """bfloat16 has float32's range, which squared raw distances need.

        A CPU that has it uses it only for steps, so that measured distances are the index's.
        """
        if self.device == "cuda":
            able = torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.autocast("cuda", torch.bfloat16, enabled=able)
        able = stepping and fast_precision(self.device) == torch.bfloat16
        return torch.autocast("cpu", torch.bfloat16, enabled=able)

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        """D between raw vectors, as the index takes it."""
        return distances(*(map(functional.normalize, (a, b)) if self.network.unit else (a, b)))

    @torch.no_grad()
    def raw_vectors(
        self, scene: Scene, pairs: Sample, random: np.random.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Of the distinct inputs of `pairs`; and (2, pairs), the rows of each pair's two.

        With `random`, of a warped view of each input, in the same order.
        """
        inputs, rows = np.unique(np.stack(sides(scene, pairs)), axis=1, return_inverse=True)
        parts = [torch.empty(0, self.network.fc7.out_features)]
        for start in range(0, inputs.shape[1], EMBEDDED_AT_ONCE):
            photos, grey = inputs[:, start : start + EMBEDDED_AT_ONCE]
            pixels = list(views(scene, photos, grey, random))
            with self._mixed_precision():
                parts.append(self.network.raw(self._images(pixels)).float().cpu())
        return torch.cat(parts), torch.from_numpy(rows.reshape(2, -1))

    def pair_distances(self, vectors: Tensor, rows: Tensor) -> Tensor:
        return torch.cat([self.distances(*vectors[block]) for block in rows.split(4096, dim=1)])

    def loss(
        self, batch: Batch, recipe: Recipe, margin: float, random: np.random.Generator
    ) -> Tensor:
        scene = batch.split.scene
        photos, grey = sides(scene, batch.pairs)
        images = self._images(list(views(scene, photos, grey, random if recipe.warp else None)))
        with self._mixed_precision(stepping=True):
            # Warped views are turned at random already, which stands in for the mean over turns.
            vectors = (self.network.unturned if recipe.warp else self.network.raw)(images).float()
        a, b = np.arange(len(photos)).reshape(2, -1)
        labels = batch.pairs.labels
        if recipe.mine:
            with torch.no_grad():
                i, j = np.triu_indices(len(photos), 1)
                nearness = self.distances(vectors[i], vectors[j]).cpu().numpy()
            a, b, labels = mine(scene, photos, grey, nearness, recipe.negatives)
        # Plain indexing would sum its gradients in an order that changes from run to run.
        ends = (vectors.index_select(0, torch.tensor(rows, device=self.device)) for rows in (a, b))
        distance = self.distances(*ends)
        return contrastive_loss(distance, distance.new_tensor(labels), margin)


def mine(scene: Scene, photos: Array, grey: Array, distance: Array, ratio: float) -> Sample:
    """Among a batch's views: every matching pair, and `ratio` times as many of the nearest others.

    `distance` is in the order of `np.triu_indices`.
    """
    assert scene.labels is not None
    edges = decode(scene.labels.codes)
    partners = adjacency(edges, np.ones(len(edges.a)), len(scene.grey))[photos]
    i, j = np.triu_indices(len(photos), 1)
    matching = (partners[:, photos].toarray()[i, j] > 0) | (photos[i] == photos[j])
    # Labels miss some overlaps, and those would be the hardest: a common partner gives them away.
    doubtful = (partners @ partners.T).toarray()[i, j] > 0
    alike = grey[i] == grey[j]
    positives, others = np.flatnonzero(matching & alike), np.flatnonzero(~matching & alike)
    others = others[np.lexsort((distance[others], doubtful[others]))]
    rows = np.r_[positives, others[: round(ratio * len(positives))]]
    return Sample(i[rows], j[rows], matching[rows].astype(int))


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean. Its gradient at 0 is 0, where a square root's would not be finite."""
    return linalg.vector_norm(a - b, dim=-1)


def contrastive_loss(distance: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The mean of ½·l·D² + ½·(1 − l)·max(0, m − D)², with l = 1 for a matching pair."""
    shortfall = (margin - distance).clamp(min=0)
    return (labels * distance.square() + (1 - labels) * shortfall.square()).mean() / 2


def starting_margin(distance: Tensor) -> float:
    return 2 * float(distance.mean())
