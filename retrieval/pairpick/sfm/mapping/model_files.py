"""A model in files that other programs open: its cameras on a map, their poses, and its frame."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.core.errors import count
from pairpick.core.formats import require_holdable
from pairpick.core.results import Frame, Pose, SparseModel
from pairpick.geometry.cameras import Camera
from pairpick.geometry.earth import to_places
from pairpick.runtime.outputs import write_lines
from pairpick.sfm.models.model import Model
from pairpick_index import Array


def summary_of(model: Model) -> SparseModel:
    counts = sorted(model.names), len(model.cameras), len(model.points), model.mean_error
    if model.shots is None:
        return SparseModel(*counts)
    sizes = np.unique(model.shots, return_counts=True)[1]
    rig = f"{sizes.max()} cameras keep their places through {count(int(np.sum(sizes > 1)), 'shot')}"
    return SparseModel(*counts, rig=rig)


def pose_at(
    name: str, rotation: Array, centre: Array, camera: Camera, frame: Frame | None, inliers: int
) -> Pose:
    origin = frame and frame.origin
    place = to_places(centre[None], np.array(origin))[0].tolist() if origin else [None] * 3
    latitude, longitude, altitude = place
    return Pose(
        name,
        centre.tolist(),
        rotation.tolist(),
        float(camera.focal),
        latitude,
        longitude,
        altitude,
        inliers,
        camera.matrix[:2, 2].tolist(),
    )


def poses_of(model: Model, frame: Frame | None) -> list[Pose]:
    return [
        pose_at(
            name,
            model.rotations[n],
            model.centres[n],
            model.camera(n),
            frame,
            len(model.seen_by(n).point),
        )
        for n, name in enumerate(model.names)
    ]


def write_cameras(model: Model, frame: Frame, gps: Array, path: Path) -> None:
    """Writes the cameras' positions as GeoJSON.

    They come from the model if it is georeferenced, and otherwise from `gps`.
    """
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
    """Writes `name qw qx qy qz tx ty tz`, camera from world, for each photo that has a pose."""
    placed = [pose for pose in poses if pose.centre is not None]
    require_holdable("hloc", [pose.name for pose in placed], "Rename the files, or use --json.")

    def line(pose: Pose) -> str:
        turn = Rotation.from_matrix(pose.rotation)
        numbers = *turn.as_quat(scalar_first=True), *-turn.apply(pose.centre)
        # In ECEF, a quaternion that is rounded to nine digits moves the camera by centimetres.
        return " ".join([pose.name, *(f"{number:.17g}" for number in numbers)])

    write_lines(path, map(line, placed))


def write_frame(frame: Frame, path: Path) -> None:
    pipelines = proj_pipelines(frame.origin) if frame.origin else {}
    write_lines(path, [json.dumps(asdict(frame) | pipelines, indent=1)])


def proj_pipelines(origin: list[float]) -> dict[str, str]:
    """Returns PROJ pipelines from the model's metres to WGS84, and to the origin's UTM zone."""
    latitude, longitude, height = origin
    zone, south = int((longitude + 180) // 6) % 60 + 1, bool(latitude < 0)
    start = (
        f"+proj=pipeline +ellps=WGS84 +step +inv +proj=topocentric +lat_0={latitude} "
        f"+lon_0={longitude} +h_0={height} +step +inv +proj=cart +step"
    )
    return {
        "to_wgs84": f"{start} +proj=unitconvert +xy_in=rad +xy_out=deg",
        "to_utm": f"{start} +proj=utm +zone={zone}" + " +south" * south,
        "utm": f"EPSG:{32600 + 100 * south + zone}",
    }
