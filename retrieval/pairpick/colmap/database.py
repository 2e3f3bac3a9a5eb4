"""Read a COLMAP database, of any version, with SQLite alone."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.colmap.rig import Rig
from pairpick.core.errors import PairpickError
from pairpick.core.records import Features
from pairpick.geometry.cameras import LAYOUTS, Camera
from pairpick.geometry.verifying import MIN_INLIERS, TwoViewConfig, Verified
from pairpick_index import Array

PAIR_FACTOR = 2**31 - 1
# pairpick's own table of the rows that it has taken out of two_view_geometries, unchanged.
SET_ASIDE = "pairpick_set_aside"
# An empty row stands in for each pair that is set aside. If COLMAP has since matched the pair again
# or dropped it, the saved row is stale, and fails this condition.
STILL_ASIDE = "pair_id IN (SELECT pair_id FROM two_view_geometries WHERE rows = 0 AND config = 0)"
NOTES, ORIGINS = "pairpick_notes", "pairpick_origins"
# The topics in the NOTES table follow. A PICTURE note holds an image's `Extracted.picture`.
PICTURE = "picture"
MOVER = "mover"  # This holds the outline of something that moves in an image.
EXCLUDED = "excluded"  # This marks an image that --exclude left out after it was matched.
DENIED = "denied"  # This marks a pair that is set aside because the user denied it.
_WATERMARK = 7  # COLMAP's two-view configuration for a watermark, which the mappers ignore


@dataclass(frozen=True)
class TriedPair:
    id_a: int
    id_b: int
    inliers: Array  # (n, 2) keypoint numbers in the two images; empty if it failed
    kind: int
    # (7,) the second camera from the first: a quaternion, w first, and a translation; or NaN.
    pose: Array


class TwoViewGeometry(NamedTuple):
    """What matching and verifying one pair gave."""

    id_a: int  # the lower id
    id_b: int
    matches: Array  # (n, 2) uint32 keypoint numbers in the two images
    inliers: Array
    config: int = 0
    matrices: tuple[bytes | None, ...] = (None,) * 5  # F, E, H, qvec and tvec, as float64

    @classmethod
    def of(
        cls, ids: tuple[int, int], cameras: Sequence[Camera], matches: Array, found: Verified
    ) -> "TwoViewGeometry":
        """Converts a verified pair. COLMAP stores F and H in pixels of the undistorted images."""
        if found.kind == TwoViewConfig.FAILED:
            return cls(*ids, matches, matches[:0])
        first, second = (np.linalg.inv(camera.matrix) for camera in cameras)
        pose = found.pose
        parts = (
            None if found.epipolar is None else second.T @ found.epipolar @ first,
            pose and pose.essential,
            None if found.warp is None else np.linalg.solve(second, found.warp @ first),
            pose and Rotation.from_matrix(pose.rotation).as_quat(scalar_first=True),
            pose and pose.translation,
        )
        matrices = tuple(None if p is None else np.asarray(p, np.float64).tobytes() for p in parts)
        return cls(*ids, matches, matches[found.inliers], int(found.kind), matrices)


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def columns(self, table: str) -> list[str]:
        """Empty if this version of COLMAP has no such table."""
        return [row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")]

    def names(self) -> dict[int, str]:
        return dict(self._connection.execute("SELECT image_id, name FROM images"))

    def wanted_names(self) -> dict[int, str]:
        """Returns `names`, without the images that were excluded after they were matched."""
        excluded = self.notes(EXCLUDED)
        return {image: name for image, name in self.names().items() if image not in excluded}

    def excluded_pairs(self) -> list[int]:
        """Returns the ids of the verified pairs that have an excluded image."""
        excluded = self.notes(EXCLUDED).keys()
        return [
            pair_id(pair.id_a, pair.id_b)
            for pair in (self.tried_pairs() if excluded else ())
            if len(pair.inliers) and excluded & {pair.id_a, pair.id_b}
        ]

    def ids(self) -> dict[str, int]:
        return {name: image for image, name in self.names().items()}

    def pair_ids(self, names: Sequence[str], pairs: tuple[Array, Array]) -> list[int]:
        """Returns COLMAP's pair ids for `pairs`, two arrays of positions in `names`."""
        ids = self.ids()
        return [pair_id(ids[names[a]], ids[names[b]]) for a, b in zip(*pairs, strict=True)]

    def camera_ids(self) -> dict[int, int]:
        """Returns each image's camera id, by image id."""
        return dict(self._connection.execute("SELECT image_id, camera_id FROM images"))

    def cameras(self) -> dict[int, Camera]:
        """Returns the cameras by id.

        An unknown model, from a later COLMAP, is read as a pinhole whose focal length is its first
        parameter.
        """
        models, found = {layout.number: name for name, layout in LAYOUTS.items()}, {}
        query = "SELECT camera_id, model, width, height, params, prior_focal_length FROM cameras"
        for key, model, width, height, data, known in self._connection.execute(query):
            params, size = tuple(np.frombuffer(data).tolist()), (width, height)
            found[key] = (
                Camera(models[model], size, params, bool(known))
                if model in models
                else Camera.centred("SIMPLE_PINHOLE", size, params[0], False)
            )
        return found

    def rigs(self) -> list[Rig]:
        """Returns the rigs that have several cameras. Their `shots` hold image ids."""
        execute, found = self._connection.execute, []
        query = "SELECT DISTINCT rig_id, ref_sensor_id FROM rigs JOIN rig_sensors USING (rig_id)"
        for rig, first in execute(query).fetchall() if self.columns("rigs") else ():
            poses, shots = {first: np.eye(4)}, dict[int, dict[int, int]]()
            for camera, data in execute(
                "SELECT sensor_id, sensor_from_rig FROM rig_sensors WHERE rig_id = ?", (rig,)
            ):
                if not data:  # the rig's file gave no pose
                    poses[camera] = np.full((4, 4), np.nan)
                    continue
                values, poses[camera] = np.frombuffer(data), np.eye(4)
                poses[camera][:3, :3] = Rotation.from_quat(
                    values[:4], scalar_first=True
                ).as_matrix()
                poses[camera][:3, 3] = values[4:]
            query = (
                "SELECT frame_id, sensor_id, data_id FROM frames JOIN frame_data USING (frame_id) "
                "WHERE rig_id = ?"
            )
            for frame, camera, image in execute(query, (rig,)):
                shots.setdefault(frame, {})[camera] = image
            table = np.array(
                [[shot.get(camera, -1) for camera in poses] for shot in shots.values()], int
            )
            found.append(Rig(table.reshape(-1, len(poses)), np.array(list(poses.values()))))
        return found

    def origins(self) -> dict[int, tuple[str, str]]:
        """By image id: what its features, and its camera, were made from."""
        query = f"SELECT image_id, features, camera FROM {ORIGINS}"
        rows = self._connection.execute(query) if self.columns(ORIGINS) else ()
        return {image: (features, camera) for image, features, camera in rows}

    def notes(self, topic: str) -> dict[int, str]:
        """What `reconstruct` has noted on images or cameras, by their ids."""
        query = f"SELECT id, note FROM {NOTES} WHERE topic = ?"
        return dict(self._connection.execute(query, (topic,))) if self.columns(NOTES) else {}

    def noted(self, topic: str, key: int) -> Any:
        query = f"SELECT note FROM {NOTES} WHERE topic = ? AND id = ?"
        rows = self._connection.execute(query, (topic, key)) if self.columns(NOTES) else ()
        return next((note for [note] in rows), None)

    def with_features(self) -> set[int]:
        return {row[0] for row in self._connection.execute("SELECT image_id FROM descriptors")}

    def lacks_descriptors(self) -> bool:
        """Whether an image has keypoints that no descriptors go with."""
        described = "SELECT image_id FROM descriptors WHERE rows > 0"
        query = f"SELECT 1 FROM keypoints WHERE rows > 0 AND image_id NOT IN ({described}) LIMIT 1"
        return self._connection.execute(query).fetchone() is not None

    def holds_sift(self) -> bool:
        query = "SELECT 1 FROM descriptors WHERE rows > 0 AND cols != 128 LIMIT 1"
        return self._connection.execute(query).fetchone() is None

    def _table(self, table: str, key: str, value: int, kind: type) -> Array:
        query = f"SELECT rows, cols, data FROM {table} WHERE {key} = ?"
        rows, columns, data = self._connection.execute(query, (value,)).fetchone() or (0, 2, b"")
        return np.frombuffer(data or b"", kind).reshape(rows, columns)

    def features(self, image_id: int) -> Features:
        """Returns an image's features. Keypoints have COLMAP's 2, 4 or 6 columns, x and y first."""
        keypoints = self._table("keypoints", "image_id", image_id, np.float32)
        return Features(keypoints, self._table("descriptors", "image_id", image_id, np.uint8))

    def geometries(self) -> Iterator[TwoViewGeometry]:
        query = "SELECT pair_id, data, config, F, E, H, qvec, tvec FROM two_view_geometries"
        for pair, data, config, *matrices in self._connection.execute(query):
            matches = self._table("matches", "pair_id", pair, np.uint32)
            inliers = np.frombuffer(data or b"", np.uint32).reshape(-1, 2)
            id_a, id_b = divmod(pair, PAIR_FACTOR)
            yield TwoViewGeometry(id_a, id_b, matches, inliers, config, tuple(matrices))

    def keypoints(self, image_id: int) -> Array:
        """(n, 2) x and y, in pixels of the file as stored."""
        return self._table("keypoints", "image_id", image_id, np.float32)[:, :2]

    def tried_pairs(self) -> Iterator[TriedPair]:
        """Yields every pair that was tried. One that is set aside has its original geometry."""
        query, aside = (
            "SELECT pair_id, rows, data, config, qvec, tvec FROM {} WHERE {} ORDER BY pair_id",
            {},
        )
        if self.columns(SET_ASIDE):
            found = self._connection.execute(query.format(SET_ASIDE, STILL_ASIDE))
            aside = {row[0]: row for row in found}
        for row in self._connection.execute(query.format("two_view_geometries", 1)):
            pair, rows, data, config, turn, shift = aside.get(row[0], row)
            verified = rows >= MIN_INLIERS and config != _WATERMARK
            inliers = np.frombuffer(data if verified else b"", np.uint32).reshape(-1, 2)
            pose = np.frombuffer((turn or b"") + (shift or b""))
            # Where they have no pose, some versions of COLMAP store zeros, or the identity rotation
            # and a zero translation.
            known = (
                len(pose) == 7
                and pose[:4].any()
                and (pose[4:].any() or config == TwoViewConfig.TURN)
            )
            pose = pose if known else np.full(7, np.nan)
            id_a, id_b = divmod(pair, PAIR_FACTOR)
            yield TriedPair(id_a, id_b, inliers, config, pose)


def pair_id(id_a: int, id_b: int) -> int:
    return PAIR_FACTOR * min(id_a, id_b) + max(id_a, id_b)


def uri_of(path: PurePath, mode: str) -> str:
    """Builds a file URI. A network share's host goes into the path, since SQLite refuses a host."""
    name = path.as_posix()
    return f"file://{quote(os.fsencode(name if name[0] == '/' else f'/{name}'), '/:')}?mode={mode}"


def connect(path: Path, mode: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri_of(path.resolve(), mode), uri=True)
    connection.text_factory = lambda data: data.decode("utf-8", "surrogateescape")
    return connection


@contextmanager
def open_database(path: Path, unchanging: bool = False) -> Iterator[Database]:
    """Opens a database to read.

    Pass `unchanging` if the file is only ever replaced whole. SQLite then leaves no files beside
    it.
    """
    if not path.is_file():
        raise PairpickError(
            f"There is no COLMAP database {path}; make one with `colmap feature_extractor`."
        )
    try:
        with closing(connect(path, "ro&immutable=1" if unchanging else "ro")) as connection:
            yield Database(connection)
    except sqlite3.Error as error:
        raise PairpickError(
            f"Cannot read {path} as a COLMAP database ({error}); give the .db file, with no "
            "COLMAP running on it."
        ) from error


def origins_in(path: Path) -> dict[tuple[int, str], tuple[str, str]]:
    """Returns `Database.origins` by image id and name; empty unless `reconstruct` made the file."""
    with suppress(PairpickError), open_database(path, unchanging=True) as database:
        names = database.names()
        origins = database.origins()
        if any(" opencv " in features for features, _ in origins.values()):
            return {(image, names[image]): origins[image] for image in origins.keys() & names}
    return {}
