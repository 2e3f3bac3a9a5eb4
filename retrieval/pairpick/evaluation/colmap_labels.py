"""Ground truth from a COLMAP database or model."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from pathlib import Path

import numpy as np

from pairpick.colmap.database import open_database
from pairpick.colmap.model import read_model
from pairpick.core.errors import PairpickError
from pairpick.evaluation.labels import Label
from pairpick.geometry.verifying import MIN_INLIERS
from pairpick_index import Array

# The inliers that a pair needs to get boxes. Fewer say little about where the overlap ends.
BOX_INLIERS = 50


def colmap_labels(project: Path, boxes: bool) -> list[Label]:
    labels = list(_of_model(project, boxes) if project.is_dir() else _of_database(project, boxes))
    if not labels:
        raise PairpickError(f"{project} has no matched pairs; run a COLMAP matcher on it first.")
    return sorted(labels)


def _label(name_a: str, name_b: str, count: int, bounds: list[list[float]]) -> Label:
    if name_a > name_b:
        name_a, name_b, bounds = name_b, name_a, bounds[::-1]
    return name_a, name_b, [count, *(round(value, 1) for box in bounds for value in box)]


def _bounds(points: Array) -> list[float]:
    return [*points.min(0).tolist(), *points.max(0).tolist()]


def _of_database(path: Path, boxes: bool) -> Iterator[Label]:
    """The strength is the inlier count, and 0 for a pair that was tried and failed."""
    with open_database(path) as database:
        names, keypoints = database.wanted_names(), lru_cache(1024)(database.keypoints)
        for pair in database.tried_pairs():
            if pair.id_a in names and pair.id_b in names:
                sides = zip((pair.id_a, pair.id_b), pair.inliers.T, strict=True)
                boxed = boxes and len(pair.inliers) >= BOX_INLIERS
                bounds = [_bounds(keypoints(image)[rows]) for image, rows in sides if boxed]
                yield _label(names[pair.id_a], names[pair.id_b], len(pair.inliers), bounds)


def _of_model(folder: Path, boxes: bool) -> Iterator[Label]:
    """The strength is the number of 3D points that both photos see."""
    model = read_model(folder)
    pixels = {i: np.array([p.xy for p in image.points2D]) for i, image in model.images.items()}
    shared: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for point in model.points3D.values():
        track = sorted({seen.image_id: seen.point2D_idx for seen in point.track.elements}.items())
        for (a, keypoint_a), (b, keypoint_b) in combinations(track, 2):
            shared.setdefault((a, b), []).append((keypoint_a, keypoint_b))
    for (a, b), matches in shared.items():
        if len(matches) >= MIN_INLIERS:
            sides = zip((a, b), np.array(matches).T, strict=True)
            boxed = boxes and len(matches) >= BOX_INLIERS
            bounds = [_bounds(pixels[image][rows]) for image, rows in sides if boxed]
            yield _label(model.images[a].name, model.images[b].name, len(matches), bounds)
