"""Decides from the photos' metadata which of them share a camera, and its initial intrinsics.

A camera that many photos share is better constrained, and quicker to fit.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path

import cv2
import numpy as np

from pairpick.core.edges import Edges, best_per_photo, encode
from pairpick.core.options import MatchOptions, starting_model
from pairpick.core.records import CONFIDENT
from pairpick.geometry.cameras import FISHEYE, LAYOUTS, PANORAMA, PERSPECTIVE, Camera
from pairpick.photos import exif
from pairpick.runtime.helper import Helper
from pairpick.sfm.backend.cameras import focal_by_sensor, plain_camera
from pairpick.store.catalog import Index
from pairpick_index import Array

# In a sequence, the next frame is among a frame's NEAREST best partners.
NEAREST = 4
# The share of frames for which that must hold. Among internet photos it happens only by chance.
IN_SEQUENCE = 0.6
# Overlap is sparse if a photo's confident partners are under this share of the photos. It is half
# of IN_SEQUENCE, so that chance can't reach that.
SPARSE = 0.3
# Photos also share a camera if this share of their confident pairs is between photos of one size. A
# lower share would give one lens to unrelated photos of equal size.
TO_ITSELF = 0.8
FEWEST_FRAMES = 3
# The focal length to assume for each family of camera, as a multiple of the longer side.
GUESSED_FOCAL = {PERSPECTIVE: 1.2, FISHEYE: 0.4, PANORAMA: 1.0}
# The range of possible focal lengths, in longer sides. EXIF that says otherwise is wrong.
POSSIBLE_FOCAL = 0.1, 50.0
# A panorama's left and right edges differ by less than this share of what distant columns do.
JOINING = 0.4
# The topic of the database's notes on its cameras. Each note is the name of a `Lens`.
LENS = "lens"


class Lens(Enum):
    """How a camera was chosen, in the words of the verdict."""

    EXIF = "with the focal length in EXIF"
    GUESSED = "with the focal length found while mapping"
    MEASURED = "with the focal length that the matches show"
    CORRECTED = "with the focal length that the matches show, which contradict EXIF"
    FISHEYE = "since the matches show a fisheye"
    PANORAMA = "since the photos are panoramas"
    ZOOM = "with a focal length for each photo, since the lens zooms"
    GIVEN = "as given"
    GIVEN_FOR_FISHEYE = "as given, though the matches show a fisheye"
    GIVEN_FOR_PANORAMA = "as given, though the photos are panoramas"


def first_camera(
    path: Path, size: tuple[int, int], tags: exif.Tags, options: MatchOptions, colmap: Helper
) -> Camera:
    """Returns a photo's initial camera, in the camera model that was asked for.

    It has the parameters that were given, or else the focal length in EXIF, or else a guess.
    """
    model = starting_model(options)
    if options.camera_params:
        return Camera(model, size, tuple(options.camera_params), True)
    focal = exif.focal_pixels(tags, size)
    if not focal and "FocalLength" in tags:
        focal = colmap.call(focal_by_sensor, path)
    known = POSSIBLE_FOCAL[0] < focal / max(size) < POSSIBLE_FOCAL[1]
    focal = focal if known else GUESSED_FOCAL[LAYOUTS[model].family] * max(size)
    camera = colmap.call(plain_camera, model, size).with_lens(focal)
    return replace(camera, known=known or camera.family == PANORAMA)


def is_panorama(size: tuple[int, int], tags: exif.Tags, preview: bytes) -> bool:
    """Whether a photo is a 360° panorama: 2:1, and either tagged so or with edges that join."""
    if exif.xmp(tags, "ProjectionType") or abs(size[0] / size[1] - 2) > 0.01:
        return exif.is_panorama(tags, size)
    grey: Array = cv2.imdecode(np.frombuffer(preview, np.uint8), cv2.IMREAD_GRAYSCALE).astype("f4")
    edge, far = (np.abs(grey - np.roll(grey, n, 1)) for n in (1, grey.shape[1] // 3))
    # Two black borders join too, but show nothing.
    return bool(edge[:, 0].mean() < JOINING * far.mean() < grey[:, 0].std())


def camera_keys(
    index: Index, tags: Sequence[exif.Tags], mode: str, prefixes: Sequence[str] = ()
) -> list[str]:
    """Returns a key for each photo, which is equal for the photos that share a camera.

    Photos of different sizes never share one. Each of `prefixes` starts the names of one camera's
    photos.
    """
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
    owners = [
        next(filter(name.startswith, prefixes), owner)
        for name, owner in zip(names, owners, strict=True)
    ]
    return [ascii(key) for key in zip(owners, sizes, strict=True)]


def _sequences(index: Index, patterns: Sequence[str | None]) -> set[str]:
    """Returns the name patterns whose photos seem to come from one camera.

    Such photos follow on from each other, or match hardly any of another size. Internet photos do
    neither, since their sizes and names differ.
    """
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
    found, sizes = set(), index.photos.facts["size"]
    like_sized = (sizes[confident.a] == sizes[confident.b]).all(1)
    for pattern, photos in members.items():
        a, b = index.originals[photos[:-1]], index.originals[photos[1:]]
        # Where few of all pairs overlap, that the next photo does is evidence enough.
        near = overlapping if partners[photos].mean() < SPARSE * len(photos) else best
        follows = np.array([code in near for code in encode(a, b).tolist()], bool) | (a == b)
        own = like_sized[np.isin(confident, photos).any(0)]
        apart = own.sum() >= TO_ITSELF * max(1, len(own))
        if len(photos) >= FEWEST_FRAMES and (apart or np.mean(follows) >= IN_SEQUENCE):
            found.add(pattern)
    return found
