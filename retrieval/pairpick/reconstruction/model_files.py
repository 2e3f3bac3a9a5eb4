"""A model in files that other programs open: its points, its cameras on a map, and its frame."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.assessment.earth import to_places
from pairpick.core.formats import require_holdable
from pairpick.core.results import Frame, Pose, SparseModel
from pairpick.geometry.model import Model
from pairpick.runtime.outputs import write_bytes, write_lines
from pairpick_index import Array

_PLY_FIELDS = [(axis, "<f4") for axis in "xyz"] + [(c, "u1") for c in ("red", "green", "blue")]


def summary_of(model: Model) -> SparseModel:
    return SparseModel(sorted(model.names), len(model.cameras), len(model.points), model.mean_error)


def pose_at(
    name: str, rotation: Array, centre: Array, focal: float, frame: Frame | None, inliers: int
) -> Pose:
    origin = frame and frame.origin
    place = to_places(centre[None], np.array(origin))[0].tolist() if origin else [None] * 3
    latitude, longitude, altitude = place
    return Pose(
        name,
        centre.tolist(),
        rotation.tolist(),
        float(focal),
        latitude,
        longitude,
        altitude,
        inliers,
    )


def poses_of(model: Model, frame: Frame | None) -> list[Pose]:
    return [
        pose_at(
            name,
            model.rotations[n],
            model.centres[n],
            model.camera(n).focal,
            frame,
            len(model.seen_by(n).point),
        )
        for n, name in enumerate(model.names)
    ]


def write_points(model: Model, path: Path) -> None:
    table = np.rec.fromarrays([*model.points.T, *model.colours.T], _PLY_FIELDS)
    kinds = {"<f4": "float", "u1": "uchar"}
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(table)}",
        *(f"property {kinds[kind]} {name}" for name, kind in _PLY_FIELDS),
        "end_header\n",
    ]
    write_bytes(path, "\n".join(header).encode() + table.tobytes())


def write_cameras(model: Model, frame: Frame, gps: Array, path: Path) -> None:
    """GeoJSON: where the model puts each camera, or, if it is not in metres, where `gps` does."""
    features = []
    for pose, held, fix in zip(poses_of(model, frame), model.held.tolist(), gps, strict=True):
        place = np.array([pose.latitude, pose.longitude, pose.altitude] if frame.origin else fix)[
            [1, 0, 2]
        ]
        if np.isfinite(place[0]):
            source = "model" if frame.origin else "gps"
            point = {"type": "Point", "coordinates": [float(n) for n in place if np.isfinite(n)]}
            facts = {"name": pose.name, "source": source, "points": held}
            features.append({"type": "Feature", "geometry": point, "properties": facts})
    write_lines(path, [json.dumps({"type": "FeatureCollection", "features": features})])


def write_hloc_poses(poses: Sequence[Pose], path: Path) -> None:
    """`name qw qx qy qz tx ty tz`, camera from world, for each photo that has a place."""
    placed = [pose for pose in poses if pose.centre is not None]
    require_holdable("hloc", [pose.name for pose in placed], "Rename the files, or use --json.")

    def line(pose: Pose) -> str:
        turn = Rotation.from_matrix(pose.rotation)
        numbers = *turn.as_quat(scalar_first=True), *-turn.apply(pose.centre)
        return " ".join([pose.name, *(f"{number:.9g}" for number in numbers)])

    write_lines(path, map(line, placed))


def write_frame(frame: Frame, path: Path) -> None:
    write_lines(path, [json.dumps(asdict(frame), indent=1)])
