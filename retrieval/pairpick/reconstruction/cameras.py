"""Which photos share a camera. One camera for many photos is better fixed, and quicker to fit."""

import re
from collections.abc import Sequence

import numpy as np

from pairpick.core.records import CONFIDENT
from pairpick.pairing.edges import Edges, best_per_photo, encode
from pairpick.photos import exif
from pairpick.store.catalog import Index

NEAREST = 4  # in a sequence the next frame is among a frame's few best partners
IN_SEQUENCE = 0.6  # of the frames, that is; among internet photos it happens by chance alone
SPARSE = 0.3  # half of IN_SEQUENCE, so that chance can't reach it
FEWEST_FRAMES = 3


def camera_keys(index: Index, tags: Sequence[exif.Tags], mode: str) -> list[str]:
    """Equal for the photos that share a camera. Photos of different sizes never do."""
    names, sizes = index.photos.names, index.photos.facts["size"].tolist()
    folders = [name.rpartition("/")[0] for name in names]
    owners: Sequence[object]
    if mode == "auto":
        named = [exif.camera(found) for found in tags]
        # Frames of one sequence differ in their numbers alone.
        patterns = [
            repr((re.sub(r"\d+", "0", name[len(folder) :]), folder, size, found.get("FocalLength")))
            for name, folder, size, found in zip(names, folders, sizes, tags, strict=True)
        ]
        sequences = _sequences(
            index, [None if n else p for n, p in zip(named, patterns, strict=True)]
        )
        owners = [
            camera or (pattern if pattern in sequences else name)
            for camera, pattern, name in zip(named, patterns, names, strict=True)
        ]
    else:
        owners = {"single": [""] * len(names), "folder": folders, "photo": names}[mode]
    return [ascii(key) for key in zip(owners, sizes, strict=True)]


def _sequences(index: Index, patterns: Sequence[str | None]) -> set[str]:
    """The patterns whose photos, in name order, mostly follow on from each other."""
    members: dict[str, list[int]] = {}
    for photo, pattern in enumerate(patterns):
        if pattern and not index.photos.facts["blank"][photo]:
            members.setdefault(pattern, []).append(photo)
    candidates, count = index.candidates, len(patterns)
    edges, quota = Edges(candidates.a, candidates.b), np.full(count, NEAREST)
    best = set(encode(*best_per_photo(edges, candidates.score, quota)).tolist())
    confident = edges.take(candidates.check >= CONFIDENT)
    overlapping = best | set(encode(*confident).tolist())
    partners = np.bincount(np.concatenate(confident), minlength=count)
    found = set()
    for pattern, photos in members.items():
        a, b = index.originals[photos[:-1]], index.originals[photos[1:]]
        # Where few of all pairs overlap, that the next photo does is evidence enough.
        near = overlapping if partners[photos].mean() < SPARSE * len(photos) else best
        follows = np.array([code in near for code in encode(a, b).tolist()], bool) | (a == b)
        if len(photos) >= FEWEST_FRAMES and np.mean(follows) >= IN_SEQUENCE:
            found.add(pattern)
    return found
