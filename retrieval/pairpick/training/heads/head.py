"""A small learned head on the correlation of two Siamese branches' feature maps."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pairpick.embedding.checkpoints import read_checkpoint
from pairpick.embedding.networks import SIDE
from pairpick.evaluation.giou import ordered
from pairpick.photos.boxes import Estimate
from pairpick.photos.features import resized
from pairpick.training.paper.checkpoints import fill, write_tensors
from pairpick.training.paper.networks import TorchNetwork, as_images, empty_trunk
from pairpick_index import Array

TRUNK = "resnet18"
GRID = 15  # cells a side in the trunk's third stage
CHANNELS = 8  # channels of a summary: (cosine, confidence, dx, dy) for cells, then for 3×3 patches
X_CHANNELS, Y_CHANNELS = [2, 6], [3, 7]
SHARPNESS = 20.0  # the inverse temperature of the softmax over cosines


def branch(resnet: nn.Module) -> TorchNetwork:
    """Returns the ResNet up to its third stage, which maps photos to (batch, 256, GRID, GRID)."""
    return TorchNetwork(TRUNK, nn.Sequential(*list(resnet.children())[:7])).eval()


def summaries(maps_a: Tensor, maps_b: Tensor) -> Tensor:
    """(batch, 2, CHANNELS, GRID, GRID): how well and where each cell matches in the other photo."""
    centre = (maps_a + maps_b).mean((2, 3), keepdim=True) / 2
    a, b = (functional.normalize(maps - centre) for maps in (maps_a, maps_b))
    # Compared also as 3×3 patches, since a true match's neighbours match too.
    patches = (functional.normalize(functional.unfold(m, 3, padding=1)) for m in (a, b))
    cosines = [x.mT @ y for x, y in ((a.flatten(2), b.flatten(2)), patches)]
    sides = [cosines, [cosine.mT for cosine in cosines]]
    return torch.stack([torch.cat(list(map(_summary, side)), 1) for side in sides], 1)


def _cells(like: Tensor) -> Tensor:
    """(2, GRID, GRID) each cell's x and y, in -1..1."""
    steps = torch.linspace(-1, 1, GRID, device=like.device)
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"))


def _summary(cosine: Tensor) -> Tensor:
    best, partner = cosine.max(2)
    both_ways = (SHARPNESS * cosine).softmax(1) * (SHARPNESS * cosine).softmax(2)
    cells = _cells(cosine).flatten(1)
    offsets = cells[:, partner] - cells[:, None]
    return torch.stack([best, both_ways.amax(2), *offsets], 1).unflatten(2, (GRID, GRID))


class BoxHead(nn.Module):
    """Maps a photo's summary to its box, in fractions of its sides, and a logit of any overlap."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, stride in ((CHANNELS + 2, 1), (32, 2), (32, 1), (32, 2)):
            layers += [nn.Conv2d(inputs, 32, 3, stride, padding=1), nn.BatchNorm2d(32), nn.ReLU()]
        dense = nn.Flatten(), nn.Linear(32 * 4 * 4, 128), nn.ReLU(), nn.Linear(128, 5)
        self.layers = nn.Sequential(*layers, *dense)

    def forward(self, summary: Tensor) -> tuple[Tensor, Tensor]:
        places = _cells(summary).expand(len(summary), -1, -1, -1)
        output = self.layers(torch.cat([summary, places], 1))
        return output[:, :4] / 4 + output.new_tensor([0.25, 0.25, 0.75, 0.75]), output[:, 4]

    @torch.no_grad()
    def predict(self, both: Tensor) -> tuple[Tensor, Tensor]:
        """From `summaries`: (batch, 2, 4) boxes, and (batch,) whether the photos overlap."""
        boxes, logits = self(both.flatten(0, 1))
        return ordered(boxes).clamp(0, 1).unflatten(0, (-1, 2)), logits.view(-1, 2).sum(1) > 0


class OverlapNetwork(nn.Module):
    """The frozen branch is kept with the head, so that a checkpoint needs nothing else."""

    def __init__(self, branch: TorchNetwork, head: BoxHead) -> None:
        super().__init__()
        self.branch, self.head = branch, head

    @torch.no_grad()
    def maps(self, photos: list[Array]) -> Tensor:
        pixels = torch.from_numpy(np.stack([resized(photo, (SIDE, SIDE)) for photo in photos]))
        return self.branch.raw(as_images(pixels.to(next(self.parameters()).device)))

    def estimate(self, pixels_a: Array, pixels_b: Array) -> Estimate | None:
        boxes, overlapping = self.head.predict(summaries(*self.maps([pixels_a, pixels_b]).split(1)))
        area_a, area_b = (boxes[0, :, 2:] - boxes[0, :, :2]).prod(1).tolist()
        if not (overlapping.item() and area_a and area_b):
            return None
        return Estimate(boxes[0].double().cpu().numpy(), math.sqrt(area_b / area_a), None)


def save_head(network: OverlapNetwork, path: Path, **facts: Any) -> None:
    write_tensors(path, "overlap head", network.state_dict(), trunk=TRUNK, **facts)


def load_head(path: Path) -> OverlapNetwork:
    network = OverlapNetwork(branch(empty_trunk(TRUNK)), BoxHead())
    fill(network, read_checkpoint(path, "overlap head")[0], str(path), "overlap head")
    return network.eval()
