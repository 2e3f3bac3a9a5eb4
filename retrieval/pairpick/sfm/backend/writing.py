"""Write to a COLMAP database in the layout that it has, so that its own COLMAP still reads it.

pycolmap upgrades whatever database it opens, after which older COLMAPs refuse it. So it only
ever sees a `working_copy`, and the rows that it makes are carried over by this module.
"""

import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.colmap.database import (
    MOVER,
    NOTES,
    ORIGINS,
    PAIR_FACTOR,
    PICTURE,
    SET_ASIDE,
    STILL_ASIDE,
    Database,
    TwoViewGeometry,
    connect,
    pair_id,
    uri_of,
)
from pairpick.colmap.rig import Rig
from pairpick.core.errors import PairpickError
from pairpick.core.records import Features
from pairpick.geometry.cameras import LAYOUTS, Camera
from pairpick.runtime.outputs import write_bytes
from pairpick_index import Array

_KEY = "INTEGER PRIMARY KEY NOT NULL"
_ARRAY = "rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB"
_OF_IMAGE = f"image_id {_KEY} REFERENCES images(image_id) ON DELETE CASCADE"
# These are COLMAP 3.8's tables, which every later version can upgrade. Later versions keep
# positions in `pose_priors`.
_TABLES = {
    "cameras": "camera_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, model INTEGER NOT NULL, "
    "width INTEGER NOT NULL, height INTEGER NOT NULL, params BLOB, "
    "prior_focal_length INTEGER NOT NULL",
    "images": "image_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, name TEXT NOT NULL UNIQUE, "
    "camera_id INTEGER NOT NULL REFERENCES cameras(camera_id), "
    + ", ".join(f"prior_{part} REAL" for part in ("qw", "qx", "qy", "qz", "tx", "ty", "tz")),
    "pose_priors": f"{_OF_IMAGE}, position BLOB, coordinate_system INTEGER NOT NULL, "
    "position_covariance BLOB",
    "keypoints": f"{_OF_IMAGE}, {_ARRAY}",
    "descriptors": f"{_OF_IMAGE}, {_ARRAY}",
    "matches": f"pair_id {_KEY}, {_ARRAY}",
    "two_view_geometries": f"pair_id {_KEY}, {_ARRAY}, config INTEGER NOT NULL, F BLOB, E BLOB, "
    "H BLOB, qvec BLOB, tvec BLOB",
}
# COLMAP 3.8 ignores the rig tables below. From 3.12 on, each image that COLMAP adds gets a frame,
# and once one image has a frame, all need one.
_SENSOR = "sensor_id INTEGER NOT NULL, sensor_type INTEGER NOT NULL"
_OF_RIG = "rig_id INTEGER NOT NULL REFERENCES rigs(rig_id) ON DELETE CASCADE"
_RIG_TABLES = {
    "frame_data": "frame_id INTEGER NOT NULL REFERENCES frames(frame_id) ON DELETE CASCADE, "
    f"data_id INTEGER NOT NULL, {_SENSOR}",
    "frames": f"frame_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, {_OF_RIG}",
    "rig_sensors": f"{_OF_RIG}, {_SENSOR}, sensor_from_rig BLOB",
    "rigs": "rig_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, ref_sensor_id INTEGER NOT NULL, "
    "ref_sensor_type INTEGER NOT NULL",
}
_CAMERA_SENSOR = _SIFT = _WGS84 = 0  # COLMAP's numbers for these


def _array(values: Array, kind: type) -> dict[str, object]:
    return {"rows": len(values), "cols": values.shape[1], "data": values.astype(kind).tobytes()}


class Writer(Database):
    """Nothing is kept until `commit`, so a kill leaves whole photos and whole pairs."""

    closed = False

    def commit(self) -> None:
        self._connection.commit()

    def close(self) -> None:
        """Commits and closes. All data is then in one file, and no reader leaves a WAL file."""
        self.complete_frames()
        self._connection.commit()
        self._connection.execute("PRAGMA journal_mode = DELETE")
        self._connection.close()
        self.closed = True

    def _insert(self, table: str, **values: object) -> int:
        """Values for columns that this version lacks are left out."""
        known = {name: values[name] for name in self.columns(table) if name in values}
        marks = ", ".join("CAST(? AS TEXT)" if name == "name" else "?" for name in known)
        statement = f"INSERT OR REPLACE INTO {table} ({', '.join(known)}) VALUES ({marks})"
        return self._connection.execute(statement, [*known.values()]).lastrowid or 0

    def add_camera(self, camera: Camera, replacing: int | None = None) -> int:
        return self._insert(
            "cameras",
            camera_id=replacing,
            model=LAYOUTS[camera.model].number,
            width=camera.size[0],
            height=camera.size[1],
            params=np.array(camera.params, np.float64).tobytes(),
            prior_focal_length=int(camera.known),
        )

    def add_image(self, name: str, camera: int) -> int:
        return self._insert("images", name=os.fsencode(name), camera_id=camera)

    def set_position(self, image: int, position: tuple[float, float, float]) -> None:
        """Stores latitude, longitude and altitude as a pose prior.

        COLMAP needs all three, so a NaN leaves the image without a prior.
        """
        known = bool(np.isfinite(position).all())
        self._delete("pose_priors", [image])
        if "prior_tx" in self.columns("images"):
            self._connection.execute(
                "UPDATE images SET prior_tx = ?, prior_ty = ?, prior_tz = ? WHERE image_id = ?",
                (*(position if known else [None] * 3), image),
            )
        if known and self.columns("pose_priors"):
            query = "SELECT camera_id FROM images WHERE image_id = ?"
            [camera] = self._connection.execute(query, (image,)).fetchone()
            self._insert(
                "pose_priors",
                image_id=image,
                corr_data_id=image,
                corr_sensor_id=camera,
                corr_sensor_type=_CAMERA_SENSOR,
                position=np.array(position).tobytes(),
                position_covariance=np.full(9, np.nan).tobytes(),
                gravity=np.full(3, np.nan).tobytes(),
                coordinate_system=_WGS84,
            )

    def _delete(self, table: str, images: Collection[int]) -> None:
        keys = "image_id", "corr_data_id", "data_id"
        for key in set(self.columns(table)).intersection(keys):
            listed = ", ".join(map(str, images))
            self._connection.execute(f"DELETE FROM {table} WHERE {key} IN ({listed})")

    def complete_frames(self) -> None:
        """Gives a frame to each image that lacks one, and drops unused frames and rigs."""
        # Only a database in pairpick's own layout has both of these.
        if self.columns("pose_priors") and "prior_tx" in self.columns("images"):
            self._make_rig_tables()
        if self.columns("frames"):
            execute = self._connection.execute
            execute("DELETE FROM frames WHERE frame_id NOT IN (SELECT frame_id FROM frame_data)")
            execute("DELETE FROM rigs WHERE ref_sensor_id NOT IN (SELECT camera_id FROM cameras)")
            framed = {image for [image] in execute("SELECT data_id FROM frame_data")}
            for image, camera in sorted(self.camera_ids().items()):
                if image not in framed:
                    self._add_frame(image, camera)

    def _add_frame(self, image: int, camera: int) -> None:
        query = (
            "SELECT rig_id FROM rigs WHERE ref_sensor_id = :id AND ref_sensor_type = :type "
            "UNION SELECT rig_id FROM rig_sensors WHERE sensor_id = :id AND sensor_type = :type"
        )
        found = self._connection.execute(query, {"id": camera, "type": _CAMERA_SENSOR}).fetchone()
        [rig] = found or [
            self._insert("rigs", ref_sensor_id=camera, ref_sensor_type=_CAMERA_SENSOR)
        ]
        frame = self._insert("frames", rig_id=rig)
        self._insert(
            "frame_data",
            frame_id=frame,
            data_id=image,
            sensor_id=camera,
            sensor_type=_CAMERA_SENSOR,
        )

    def add_features(self, image: int, features: Features) -> None:
        self._insert("keypoints", image_id=image, **_array(features.keypoints, np.float32))
        descriptors = _array(features.descriptors, np.uint8)
        self._insert("descriptors", image_id=image, type=_SIFT, **descriptors)

    def add_geometry(self, found: TwoViewGeometry) -> None:
        pair = pair_id(found.id_a, found.id_b)
        matrices = dict(zip(("F", "E", "H", "qvec", "tvec"), found.matrices, strict=True))
        self._insert("matches", pair_id=pair, **_array(found.matches, np.uint32))
        inliers = _array(found.inliers, np.uint32)
        self._insert(
            "two_view_geometries", pair_id=pair, config=found.config, **inliers, **matrices
        )

    def set_aside(self, pairs: Sequence[int]) -> None:
        """Hides these pairs, given by id, and the pairs of excluded images, from every mapper.

        Any pairs that were hidden before are restored first.
        """
        self.put_back()
        if pairs := [*pairs, *self.excluded_pairs()]:
            chosen = f"FROM two_view_geometries WHERE pair_id IN ({', '.join(map(str, pairs))})"
            self._connection.execute(f"CREATE TABLE {SET_ASIDE} AS SELECT * {chosen}")
            for pair in pairs:  # empty rather than absent, so that COLMAP counts it as tried
                self._insert("two_view_geometries", pair_id=pair, rows=0, cols=2, config=0)

    def put_back(self) -> int:
        """Restores the pairs that `set_aside` hid, and returns how many there were."""
        if not self._connection.in_transaction:  # sqlite3 would commit each table's change alone
            self._connection.execute("BEGIN")
        if not (columns := ", ".join(self.columns(SET_ASIDE))):
            return 0
        rows = self._connection.execute(
            f"INSERT OR REPLACE INTO two_view_geometries ({columns}) "
            f"SELECT {columns} FROM {SET_ASIDE} WHERE {STILL_ASIDE}"
        ).rowcount
        self._connection.execute(f"DROP TABLE {SET_ASIDE}")
        return rows

    # The methods below keep a database in step with its photos as they change.

    def set_origin(self, image: int, features: str, camera: str) -> None:
        self._connection.execute(
            f"CREATE TABLE IF NOT EXISTS {ORIGINS} (image_id {_KEY}, features, camera)"
        )
        self._insert(ORIGINS, image_id=image, features=features, camera=camera)

    def note(self, topic: str, key: int, note: str | bytes) -> None:
        """Stores a note under an id. Ids are never reused, so a note may outlive its subject."""
        self._connection.execute(
            f"CREATE TABLE IF NOT EXISTS {NOTES} (topic, id, note, PRIMARY KEY (topic, id))"
        )
        self._insert(NOTES, topic=topic, id=key, note=note)

    def forget_notes(self, topic: str) -> None:
        if self.columns(NOTES):
            self._connection.execute(f"DELETE FROM {NOTES} WHERE topic = ?", (topic,))

    def rename(self, names: dict[int, str]) -> None:
        statement = "UPDATE images SET name = CAST(? AS TEXT) WHERE image_id = ?"
        # Rename by way of temporary names, since two photos may have swapped theirs.
        self._connection.executemany(statement, ((f"/{image}", image) for image in names))
        self._connection.executemany(statement, ((os.fsencode(n), i) for i, n in names.items()))

    def set_camera(self, image: int, camera: int) -> None:
        statement = "UPDATE images SET camera_id = ?1 WHERE image_id = ?2 AND camera_id != ?1"
        if self._connection.execute(statement, (camera, image)).rowcount:
            self._delete("frame_data", [image])

    def remove_pairs_of(self, images: Collection[int]) -> None:
        listed = ", ".join(map(str, images))
        either = f"pair_id / {PAIR_FACTOR} IN ({listed}) OR pair_id % {PAIR_FACTOR} IN ({listed})"
        for table in ("matches", "two_view_geometries"):
            self._connection.execute(f"DELETE FROM {table} WHERE {either}")

    def remove_features(self, images: Collection[int]) -> None:
        """Removes the images' features, and their pairs too."""
        for table in ("keypoints", "descriptors", ORIGINS):
            self._delete(table, images)
        if self.columns(NOTES):
            statement = f"DELETE FROM {NOTES} WHERE topic = ? AND id = ?"
            self._connection.executemany(statement, product((PICTURE, MOVER), images))
        self.remove_pairs_of(images)

    def remove_images(self, images: Collection[int]) -> None:
        """Removes the images with all their data, and any camera that no image uses."""
        if images:
            self.remove_features(images)
            for table in ("pose_priors", "frame_data", "images"):
                self._delete(table, images)
        self._connection.execute(
            "DELETE FROM cameras WHERE camera_id NOT IN (SELECT camera_id FROM images)"
        )

    def set_rigs(self, rigs: Sequence[Rig]) -> None:
        """Replaces the database's rigs and frames. The `shots` of each rig hold image ids.

        A rig takes the id of its first camera, and a frame takes that of its first image. Every
        other camera is a rig by itself.
        """
        self._make_rig_tables()
        for table in _RIG_TABLES:
            self._connection.execute(f"DELETE FROM {table}")
        camera_of, sensor = self.camera_ids(), {"sensor_type": _CAMERA_SENSOR}
        rig_of, frame_of = {key: key for key in camera_of.values()}, dict[int, int]()
        for shots, poses in rigs:
            keys = [camera_of[image] for image in shots.max(0).tolist()]
            rig_of |= dict.fromkeys(keys, keys[0])
            frame_of |= {
                n: min(shot[shot >= 0].tolist()) for shot in shots for n in shot[shot >= 0].tolist()
            }
            for key, pose in zip(keys[1:], poses[1:], strict=True):
                turn = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
                data = np.r_[turn, pose[:3, 3]].tobytes()
                self._insert(
                    "rig_sensors", rig_id=keys[0], sensor_id=key, sensor_from_rig=data, **sensor
                )
        for key in sorted(set(rig_of.values())):
            self._insert("rigs", rig_id=key, ref_sensor_id=key, ref_sensor_type=_CAMERA_SENSOR)
        for image, key in camera_of.items():
            frame = self._insert("frames", frame_id=frame_of.get(image, image), rig_id=rig_of[key])
            self._insert("frame_data", frame_id=frame, data_id=image, sensor_id=key, **sensor)

    def _make_rig_tables(self) -> None:
        for table, columns in _RIG_TABLES.items():
            self._connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")


_REMEDIES = {
    "FULL": "free some space",
    **dict.fromkeys(("BUSY", "LOCKED"), "close any program that has it open"),
    **dict.fromkeys(("READONLY", "CANTOPEN", "PERM"), "check its permissions, and its folder's"),
}


@contextmanager
def _failures_named(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        kind = getattr(error, "sqlite_errorname", "SQLITE_").split("_")[1]
        remedy = _REMEDIES.get(kind, "check the file, and that its disk is not full")
        raise PairpickError(
            f"Cannot write the COLMAP database {path} ({error}); {remedy}."
        ) from error


@contextmanager
def write_database(path: Path) -> Iterator[Writer]:
    """Opens a database for writing, and creates it if there is none."""
    with _failures_named(path):
        if not path.exists() or path.stat().st_size == 0:
            with closing(sqlite3.connect(":memory:")) as empty:
                for table, columns in _TABLES.items():
                    empty.execute(f"CREATE TABLE {table} ({columns})")
                empty.execute("PRAGMA user_version = 3800")
                write_bytes(path, empty.serialize())
        with closing(connect(path, "rw")) as connection:
            # COLMAP uses WAL mode too. In it, a kill leaves no journal that a reader must roll
            # back.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA secure_delete = ON")  # a dropped photo leaves no trace
            yield (writer := Writer(connection))
            if not writer.closed:
                writer.commit()


def copy_database(path: Path, copy: Path) -> None:
    """Copies a database, with whatever another program has left in its write-ahead log."""
    with (
        _failures_named(copy),
        closing(connect(path, "ro")) as source,
        closing(connect(copy, "rwc")) as target,
    ):
        source.backup(target)


def working_copy(
    path: Path,
    copy: Path,
    *,
    pairs: Iterable[int] = (),
) -> None:
    """Copies a database for pycolmap's mapper, with the verified matches of only these pair ids."""
    filters = {
        "descriptors": "0",
        "matches": "0",
        "two_view_geometries": f"pair_id IN ({', '.join(map(str, pairs))})",
    }
    with _failures_named(copy), closing(connect(copy, "rwc")) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("ATTACH ? AS source", (uri_of(path.resolve(), "ro"),))
        [version] = connection.execute("PRAGMA source.user_version").fetchone()
        connection.execute(f"PRAGMA user_version = {version}")
        query = "SELECT name, sql FROM source.sqlite_master WHERE type = 'table'"
        for table, definition in connection.execute(query).fetchall():
            if table in (*_TABLES, *_RIG_TABLES):
                connection.execute(definition)
                connection.execute(
                    f"INSERT INTO main.{table} SELECT * FROM source.{table} "
                    f"WHERE {filters.get(table, '1')}"
                )
                # COLMAP 3.10 has no such column, and pycolmap's upgrade fails without it.
                if table == "pose_priors" and "position_covariance" not in definition:
                    unknown = np.full(9, np.nan).tobytes().hex()
                    connection.execute(
                        "ALTER TABLE main.pose_priors "
                        f"ADD position_covariance BLOB DEFAULT x'{unknown}'"
                    )
        Writer(connection).complete_frames()  # COLMAP 3.8 adds images without frames
        connection.commit()
