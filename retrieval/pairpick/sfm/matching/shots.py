"""Groups photos into a rig's *shots*, the sets that its cameras took at one moment.

They are told by the photos' folders or names, or by a rig file.
"""

import json
import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from posixpath import splitext
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.colmap.rig import Rig
from pairpick.core.errors import PairpickError
from pairpick.sfm.models.rigs import FEWEST_SHOTS
from pairpick_index import Array

# The most cameras in a rig. More are only a naming scheme, and the search for a rig grows with the
# square of their number.
MOST_CAMERAS = 32
# At least this share of the cells in a table of shots by cameras must have a photo.
FULL = 0.7
_WORDS = re.compile(r"\d+|[^\W\d_]+")


def _table(places: dict[int, tuple[Hashable, Hashable]]) -> Array | None:
    """Builds a (shots, cameras) table of photo numbers, or -1, from each photo's shot and camera.

    Returns None unless the shots and cameras tell all the photos apart.
    """
    shots, cameras = (
        {key: number for number, key in enumerate(dict.fromkeys(p[n] for p in places.values()))}
        for n in (0, 1)
    )
    if not 2 <= len(cameras) <= MOST_CAMERAS or len(set(places.values())) < len(places):
        return None
    table = np.full((len(shots), len(cameras)), -1)
    for photo, (shot, camera) in places.items():
        table[shots[shot], cameras[camera]] = photo
    return table


def possible_shots(names: Sequence[str], members: Array) -> Iterator[Array]:
    """Yields plausible (shots, cameras) tables of `members`.

    In each, the camera is told by the folder, or by one word of the file's name.
    """
    parts = {n: splitext(names[n])[0].rpartition("/")[::2] for n in members.tolist()}
    words = {n: _WORDS.findall(stem) for n, (_, stem) in parts.items()}
    ways: list[dict[int, tuple[Hashable, Hashable]]] = [
        {
            n: (stem.replace(folder.rpartition("/")[2], ""), folder)
            for n, (folder, stem) in parts.items()
        },
        {n: (tuple(re.findall(r"\d+", stem)[-1:]), folder) for n, (folder, stem) in parts.items()},
    ]
    for place in (-1, -2, -3, 0, 1):
        ways.append({})
        for n, own in words.items():
            if -len(own) <= place < len(own):
                rest = own.copy()
                ways[-1][n] = (camera := rest.pop(place)) and (parts[n][0], *rest), camera
    tried = set()
    for table in map(_table, ways):
        if table is not None and len(table) >= FEWEST_SHOTS and np.mean(table >= 0) >= FULL:
            if table.tobytes() not in tried:
                yield table
            tried.add(table.tobytes())


class RigCamera(NamedTuple):
    """One camera of COLMAP's rig file."""

    prefix: str
    pose: Array  # (4, 4) camera from rig; NaN if the file does not give it
    lens: tuple[str, tuple[float, ...]] | None  # the camera's model and parameters


def read_cameras(path: Path) -> list[RigCamera]:
    try:
        [rig] = json.loads(path.read_text("utf-8-sig"))
        first, *others = map(_camera, rig["cameras"])
        return [first, *others]
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise PairpickError(
            f"Cannot read a rig from {path} ({cause}); give COLMAP's rig file, with one rig whose "
            "cameras each have an image_prefix."
        ) from error


def _camera(entry: dict[str, Any]) -> RigCamera:
    prefix, lens = str(entry["image_prefix"]), None
    pose = np.eye(4) * (1 if entry.get("ref_sensor") else np.nan)
    if "cam_from_rig_rotation" in entry:
        turn = Rotation.from_quat(entry["cam_from_rig_rotation"], scalar_first=True)
        pose = np.eye(4)
        pose[:3] = np.column_stack([turn.as_matrix(), entry["cam_from_rig_translation"]])
        if not np.isfinite(pose).all():
            raise ValueError(f"the pose of {prefix!r} is not all numbers")
    if entry.keys() & {"camera_model_name", "camera_params"}:
        lens = str(entry["camera_model_name"]), tuple(map(float, entry["camera_params"]))
    return RigCamera(prefix, pose, lens)


def read_rig(path: Path, names: Sequence[str]) -> Rig:
    prefixes, poses, _ = zip(*read_cameras(path), strict=True)
    places: dict[int, tuple[Hashable, Hashable]] = {}
    for prefix in prefixes:
        own = {
            n: (name[len(prefix) :], prefix)
            for n, name in enumerate(names)
            if name.startswith(prefix)
        }
        if not own:
            raise PairpickError(
                f"{path} has the image_prefix {prefix!r}, but no photo's name starts so; names "
                f"are like {names[0]!r}."
            )
        places |= own
    if (
        (table := _table(places)) is None
        or (table >= 0).sum(1).max() < 2
        or table.shape[1] < len(poses)
    ):
        raise PairpickError(
            f"{path} ties no two photos into a shot; after its prefix, each photo of a shot must "
            "have the same name."
        )
    return Rig(table, np.array(poses))
