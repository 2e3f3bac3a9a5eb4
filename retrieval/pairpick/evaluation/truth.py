"""Which indexed photos are true for each query: by labels, by frame numbers, or by GPS."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError, warn
from pairpick.evaluation.frame_numbers import frame_numbers
from pairpick.evaluation.labels import read_query_labels
from pairpick.photos import exif
from pairpick.photos.context import in_space
from pairpick.photos.decoding import read_tags
from pairpick.store.catalog import Photos


@dataclass(frozen=True)
class Truth:
    """The source of ground truth. Exactly one of the three fields is set."""

    labels: Path | None
    frames: int | None
    metres: float | None

    def __post_init__(self) -> None:
        if sum(way is not None for way in (self.labels, self.frames, self.metres)) != 1:
            raise PairpickError("Give just one of --truth, --within and --within-metres.")
        if not (self.frames or 0) >= 0 or not (self.metres or 0) >= 0:
            raise PairpickError("--within and --within-metres are distances; give 0 or more.")

    def true_photos(
        self, folder: Path, queries: Sequence[str], photos: Photos
    ) -> dict[str, set[str]]:
        """Returns each query's true photos, which are none if its place is not indexed.

        A query whose truth can't be told is left out.
        """
        if self.labels:
            true: dict[str, set[str]] = {query: set() for query in queries}
            for query, photo in zip(
                *read_query_labels(self.labels, queries, photos.names), strict=True
            ):
                true[queries[query]].add(photos.names[photo])
            return true
        if self.frames is not None:
            what, unit, most = "a number in its name", "frames", float(self.frames)
            own, theirs = (side[:, None] for side in frame_numbers(queries, photos.names))
        else:
            what, unit, most = "a geotag", "m", self.metres or 0
            theirs = in_space(photos.facts["position"])
            own = in_space(np.array([exif.position(read_tags(folder / name)) for name in queries]))
        true = {
            query: {
                photos.names[n]
                for n in np.flatnonzero(np.linalg.norm(theirs - point, axis=1) <= most)
            }
            for query, point in zip(queries, own, strict=True)
            if np.isfinite(point).all()
        }
        if not any(true.values()):
            raise PairpickError(
                f"No query is within {most:g} {unit} of an indexed photo; see that each query and "
                f"each photo has {what}, or give --truth."
            )
        if len(true) < len(queries):
            warn(f"{len(queries) - len(true):,} of the queries are left out, for lack of {what}.")
        return true
