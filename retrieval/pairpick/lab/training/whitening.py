"""Start a linear fc7 so that it discounts the directions in which views of one place differ."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pairpick.geometry.linear import whitening
from pairpick.retrieval.fitting import SHRINKAGE

# A few photos' pairs span the very directions that tell those photos apart, so whitening by pairs
# alone erases them. Warped views have no such fault, and count for most until there are this many.
PHOTOS_FOR_EQUAL_SHARES = 1800
WARPED_VIEWS, MOST_WARPS = 800, 4  # wanted in all, and allowed for one photo
CENTRING = 0.9  # share of the mean taken off; all of it leaves typical photos with no direction


class Views(NamedTuple):
    """One scene's raw vectors."""

    plain: Tensor  # (photos, width)
    warped: Tensor  # (warps, photos, width)
    matching: Tensor  # (2, pairs), rows of `plain`


def warps_a_photo(photos: int) -> int:
    return min(MOST_WARPS, math.ceil(WARPED_VIEWS / photos))


def _scatter(blocks: Iterable[Tensor]) -> Tensor:
    """(width, width), with a mean variance of 1, of blocks of (rows, width) differences."""
    total = sum((block.T @ block for block in blocks), torch.zeros(1, 1))
    return total / total.diagonal().mean().clamp(min=1e-20)


@torch.no_grad()
def whiten(fc7: nn.Linear, scenes: Sequence[Views]) -> list[Tensor]:
    """Each scene counts the same. Returns the new vectors of each one's plain views."""
    pairs = _scatter(
        (scene.plain[a] - scene.plain[b]) / math.sqrt(scene.matching.shape[1])
        for scene in scenes
        for a, b in scene.matching.split(4096, dim=1)
    )
    warps = _scatter(
        (warped - scene.plain) / math.sqrt(len(warped))
        for scene in scenes
        for warped in scene.warped
    )
    plain = torch.cat([scene.plain for scene in scenes])
    share = len(plain) / (len(plain) + PHOTOS_FOR_EQUAL_SHARES)
    matrix = torch.tensor(whitening((share * pairs + (1 - share) * warps).numpy(), SHRINKAGE))
    centre = CENTRING * plain.mean(0)
    fc7.weight.copy_(matrix @ fc7.weight.cpu())
    fc7.bias.copy_(matrix @ (fc7.bias.cpu() - centre))
    return [(scene.plain - centre) @ matrix.T for scene in scenes]
