"""Train the overlap head. The branches stay frozen, so each pair's summary is made only once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pairpick.core.edges import decode
from pairpick.core.results import Progress
from pairpick.embedding.networks import SIDE, find_network
from pairpick.evaluation.giou import box_loss, iou
from pairpick.evaluation.labels import boxed_pairs, sample_negatives
from pairpick.photos.boxes import window_overlaps
from pairpick.runtime.devices import choose_device
from pairpick.training.heads.head import (
    TRUNK,
    X_CHANNELS,
    Y_CHANNELS,
    BoxHead,
    OverlapNetwork,
    branch,
    summaries,
)
from pairpick.training.heads.warps import random_window, relit, view_through
from pairpick.training.paper.networks import pretrained
from pairpick.training.scenes import Scene, SceneSource, load_scene
from pairpick_index import Array

# The side, in pixels, of the image that crops are cut from, so that small ones keep some detail.
SOURCE_SIDE = 384
APART_SHARE = 0.25  # pairs without an overlap, for each with one
AT_ONCE = 16  # pairs embedded together; it bounds the memory
BATCH = 64
RATE = 3e-3
OVERLAP_WEIGHT = 0.2  # the weight of the loss on whether two photos overlap at all

SMALLEST_WINDOW, LARGEST_WINDOW = 0.35, 0.85  # a crop's side, as a share of the photo's
# The smallest overlap, as a share of a crop's area. A sliver is neither an overlap nor the lack of
# one.
SMALLEST_BOX = 0.1


class BoxExamples(NamedTuple):
    summaries: Tensor  # (pairs, 2, CHANNELS, GRID, GRID)
    boxes: Tensor  # (pairs, 2, 4), NaN for photos that don't overlap


def joined(parts: Sequence[BoxExamples]) -> BoxExamples:
    return BoxExamples(*map(torch.cat, zip(*parts, strict=True)))


def starting_network(weights: Sequence[Path], device: str) -> OverlapNetwork:
    resnet = pretrained(find_network(TRUNK, weights)).trunk
    return OverlapNetwork(branch(resnet), BoxHead()).to(choose_device(device)).eval()


def _examples(maps_a: Tensor, maps_b: Tensor, boxes: Array) -> BoxExamples:
    return BoxExamples(summaries(maps_a, maps_b), maps_a.new_tensor(boxes))


def warped_examples(
    network: OverlapNetwork, scene: Scene, count: int, random: np.random.Generator
) -> BoxExamples:
    photos = np.resize(random.permutation(np.flatnonzero(scene.readable)), count)
    parts = []
    for batch in np.array_split(photos, 1 + count // AT_ONCE):
        crops = [
            warped_crops(scene.pixels[photo], (SIDE, SIDE), random, chance > APART_SHARE / 2)
            for photo, chance in zip(batch, random.random(len(batch)), strict=True)
        ]
        boxes = np.array([np.full((2, 4), np.nan) if c.boxes is None else c.boxes for c in crops])
        maps = network.maps([c.a for c in crops]), network.maps([c.b for c in crops])
        parts.append(_examples(*maps, boxes))
    return joined(parts)


def real_examples(
    network: OverlapNetwork, scene: Scene, most: int, random: np.random.Generator
) -> list[BoxExamples]:
    """Returns examples of labelled pairs with boxes, and of some negatives.

    The list is empty if the labels have no boxes.
    """
    if scene.labels is None:
        return []
    pairs, boxes = boxed_pairs(scene.labels, scene.facts)
    kept, count = random.permutation(len(pairs))[:most], len(scene.readable)
    apart = min(int(APART_SHARE * len(kept)), count * (count - 1) // 2 - len(scene.labels.codes))
    others = np.column_stack(decode(sample_negatives(scene.labels.codes, count, apart, random)))
    pairs, boxes = np.r_[pairs[kept], others], np.r_[boxes[kept], np.full((apart, 2, 4), np.nan)]
    if len(pairs) == 0:
        return []
    photos, rows = np.unique(pairs, return_inverse=True)
    batches = np.array_split(photos, 1 + len(photos) // AT_ONCE)
    maps = torch.cat([network.maps(list(scene.pixels[batch])) for batch in batches])
    a, b = rows.reshape(-1, 2).T
    blocks = np.array_split(np.arange(len(a)), 1 + len(a) // AT_ONCE)
    return [_examples(maps[a[block]], maps[b[block]], boxes[block]) for block in blocks]


def mirrored(summary: Tensor, boxes: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Flips summaries and boxes as if both photos were mirrored in x (axis 0) or y (axis 1)."""
    summary, boxes = summary.flip(-1 - axis), boxes.clone()
    summary[:, (X_CHANNELS, Y_CHANNELS)[axis]] *= -1
    boxes[:, [axis, axis + 2]] = 1 - boxes[:, [axis + 2, axis]]
    return summary, boxes


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The order in which torch sums a gradient depends on its number of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@_one_torch_thread()
def fit_head(
    examples: BoxExamples, loss: str, epochs: int, seed: int, tell: Callable[[str], None]
) -> BoxHead:
    torch.manual_seed(seed)
    inputs, targets = (column.flatten(0, 1) for column in examples)
    head = BoxHead().to(inputs.device)
    optimiser = torch.optim.AdamW(head.parameters(), RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimiser, epochs * -(-len(inputs) // BATCH)
    )
    for epoch in range(1, epochs + 1):
        losses, overlaps = [], []
        for rows in torch.randperm(len(inputs)).split(BATCH):
            summary, true = inputs[rows], targets[rows]
            for axis in torch.rand(2).gt(0.5).nonzero()[:, 0].tolist():
                summary, true = mirrored(summary, true, axis)
            (boxes, logits), meet = head(summary), true[:, 0].isfinite()
            total = functional.binary_cross_entropy_with_logits(logits, meet.float())
            total = OVERLAP_WEIGHT * total
            if meet.any():
                total = total + box_loss(loss, boxes[meet], true[meet])
            optimiser.zero_grad()
            total.backward()
            optimiser.step()
            schedule.step()
            losses.append(total.item())
            overlaps.append(iou(boxes[meet].detach(), true[meet]))
        tell(f"Epoch {epoch}: loss {np.mean(losses):.4f}, IoU {torch.cat(overlaps).mean():.3f}")
    return head.eval()


def gather_examples(
    network: OverlapNetwork,
    sources: Sequence[SceneSource],
    pairs: int,
    seed: int,
    progress: Progress,
    tell: Callable[[str], None],
) -> BoxExamples:
    """Gathers `pairs` warped pairs from each scene, and up to as many real ones."""
    random, parts = np.random.default_rng(seed), []
    for source in sources:
        scene = load_scene(source, progress, SOURCE_SIDE)
        real = real_examples(network, scene, pairs, random)
        parts += [warped_examples(network, scene, pairs, random), *real]
        hint = "" if real else " (`labels --source colmap --boxes` makes their boxes)"
        count = sum(len(part.boxes) for part in real)
        tell(f"{source.images}: {pairs} warped pairs and {count} real ones{hint}")
        for entry in scene.skipped:
            tell(f"  skipped {entry.name}: {entry.reason}")
    return joined(parts)


class Crops(NamedTuple):
    a: Array
    b: Array
    boxes: Array | None  # (2, 4) the exact overlap in each crop, or None


def warped_crops(
    pixels: Array, size: tuple[int, int], random: np.random.Generator, overlapping: bool = True
) -> Crops:
    largest = LARGEST_WINDOW if overlapping else 0.5
    while True:
        windows = [random_window(random, SMALLEST_WINDOW, largest) for _ in range(2)]
        boxes = window_overlaps(*windows)
        smaller = 0 if boxes is None else (boxes[:, 2:] - boxes[:, :2]).prod(1).min()
        if smaller >= SMALLEST_BOX if overlapping else boxes is None:
            a, b = (relit(view_through(pixels, window, size), random) for window in windows)
            return Crops(a, b, boxes)
