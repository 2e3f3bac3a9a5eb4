"""Read a COLMAP database, of any version, with SQLite alone."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick_index import Array

PAIR_FACTOR = 2**31 - 1
MIN_INLIERS = 15  # what COLMAP's mappers ask of a pair
_WATERMARK = 7  # a two-view geometry that the mappers ignore


@dataclass(frozen=True)
class TriedPair:
    id_a: int
    id_b: int
    inliers: Array  # (n, 2) keypoint numbers in the two images; empty if it failed


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def names(self) -> dict[int, str]:
        return dict(self._connection.execute("SELECT image_id, name FROM images"))

    def with_features(self) -> set[int]:
        return {row[0] for row in self._connection.execute("SELECT image_id FROM descriptors")}

    def keypoints(self, image_id: int) -> Array:
        """(n, 2) x and y, in pixels of the file as stored."""
        query = "SELECT rows, cols, data FROM keypoints WHERE image_id = ?"
        rows, columns, data = self._connection.execute(query, (image_id,)).fetchone()
        return np.frombuffer(data, np.float32).reshape(rows, columns)[:, :2]

    def tried_pairs(self) -> Iterator[TriedPair]:
        query = "SELECT pair_id, rows, data, config FROM two_view_geometries ORDER BY pair_id"
        for pair_id, rows, data, config in self._connection.execute(query):
            verified = rows >= MIN_INLIERS and config != _WATERMARK
            inliers = np.frombuffer(data if verified else b"", np.uint32).reshape(-1, 2)
            id_a, id_b = divmod(pair_id, PAIR_FACTOR)
            yield TriedPair(id_a, id_b, inliers)


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    if not path.is_file():
        raise PairpickError(
            f"There is no COLMAP database {path}; make one with `colmap feature_extractor`."
        )
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.text_factory = lambda data: data.decode("utf-8", "surrogateescape")
            yield Database(connection)
    except sqlite3.Error as error:
        raise PairpickError(
            f"Cannot read {path} as a COLMAP database ({error}); give the .db file, with no "
            "COLMAP running on it."
        ) from error
