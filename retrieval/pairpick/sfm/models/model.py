"""A model as arrays, which is how it passes between COLMAP and the rest of pairpick."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pairpick.geometry.cameras import Camera
from pairpick_index import Array

# A photo that sees fewer points than this is weakly held. It is the number that the mapper needs to
# register a photo.
WEAK = 30


class Observations(NamedTuple):
    """One row for each time that a photo sees a point, photo by photo."""

    photo: Array  # rows of the model
    point: Array
    keypoint: Array  # the index among that photo's keypoints
    pixels: Array  # (k, 2) the keypoint's position
    errors: Array  # (k,) the reprojection error, in pixels of the file

    def take(self, rows: Array | slice) -> "Observations":
        return Observations(*(column[rows] for column in self))


class Similarity(NamedTuple):
    scale: float
    rotation: Array
    shift: Array

    def __call__(self, points: Array) -> Array:
        return self.scale * points @ self.rotation.T + self.shift


@dataclass(frozen=True)
class Model:
    """A sparse reconstruction. It has only its n registered photos, in name order."""

    names: list[str]
    images: Array  # (n,) their ids in the database
    camera_of: Array  # (n,) keys of `cameras`
    cameras: dict[int, Camera]
    rotations: Array  # (n, 3, 3) camera from world
    centres: Array  # (n, 3)
    points: Array  # (m, 3)
    colours: Array  # (m, 3) uint8
    observations: Observations
    shots: Array | None = None  # with a rig: (n,) the lowest image id in each photo's shot

    def __len__(self) -> int:
        return len(self.names)

    def camera(self, photo: int) -> Camera:
        return self.cameras[self.camera_of[photo]]

    def rows_of(self, names: Sequence[str]) -> Array:
        """Returns each name's row in the model, or -1 for a photo that it lacks."""
        row_of = {name: row for row, name in enumerate(self.names)}
        return np.array([row_of.get(name, -1) for name in names])

    def seen_by(self, photo: int) -> Observations:
        return self.observations.take(
            slice(*self.observations.photo.searchsorted([photo, photo + 1]))
        )

    @cached_property
    def track_lengths(self) -> Array:
        return np.bincount(self.observations.point, minlength=len(self.points))

    @cached_property
    def held(self) -> Array:
        """(n,) how many of each photo's points have a track length of three or more.

        Points that only two photos see fit any pose. In a rig, the points of a photo's whole shot
        count for it.
        """
        firm = self.track_lengths[self.observations.point] >= 3
        own = np.bincount(self.observations.photo[firm], minlength=len(self))
        return own if self.shots is None else np.bincount(self.shots, own).astype(int)[self.shots]

    @cached_property
    def shared(self) -> sparse.csr_array:
        """(n, n) the number of points that each two photos both see."""
        ones, shape = (
            np.ones(len(self.observations.photo), np.float32),
            (len(self), len(self.points)),
        )
        sees = sparse.csr_array((ones, self.observations[:2]), shape=shape)
        return sees @ sees.T

    @cached_property
    def depths(self) -> Array:
        """(n,) the median distance from each camera to its points; NaN if it has none."""
        seen = (self.points[self.seen_by(n).point] - self.centres[n] for n in range(len(self)))
        return np.array([np.median(np.linalg.norm(s, axis=1)) if len(s) else np.nan for s in seen])

    @property
    def mean_error(self) -> float:
        """The mean over the points of each one's mean reprojection error, as COLMAP gives it."""
        sums = np.bincount(self.observations.point, self.observations.errors, len(self.points))
        return float(np.sum(sums / self.track_lengths) / max(1, len(self.points)))

    def moved(self, move: Similarity) -> "Model":
        return replace(
            self,
            rotations=self.rotations @ move.rotation.T,
            centres=move(self.centres),
            points=move(self.points),
        )

    def beside(self, other: "Model") -> "Model":
        """Merges this model with another, with which it shares no photo and no point."""
        order = np.argsort(names := self.names + other.names)
        theirs = other.observations
        theirs = theirs._replace(
            photo=theirs.photo + len(self), point=theirs.point + len(self.points)
        )
        seen = Observations(*map(np.concatenate, zip(self.observations, theirs, strict=True)))
        seen = seen._replace(photo=np.argsort(order)[seen.photo])
        return Model(
            sorted(names),
            np.r_[self.images, other.images][order],
            np.r_[self.camera_of, other.camera_of][order],
            other.cameras | self.cameras,
            np.r_[self.rotations, other.rotations][order],
            np.r_[self.centres, other.centres][order],
            np.r_[self.points, other.points],
            np.r_[self.colours, other.colours],
            seen.take(np.argsort(seen.photo, kind="stable")),
        )

    def parted(self, near: Array) -> tuple["Model", "Model"]:
        """Splits the points by the (m,) mask `near`, into two models that both keep all photos."""

        def part(kept: Array) -> "Model":
            seen = self.observations.take(kept[self.observations.point])
            seen = seen._replace(point=(np.cumsum(kept) - 1)[seen.point])
            return replace(
                self, points=self.points[kept], colours=self.colours[kept], observations=seen
            )

        return part(near), part(~near)

    def with_points_of(self, other: "Model") -> "Model":
        """Adds the points of `other`.

        This model must have all of the other's photos, in the same poses, and none of its points.
        """
        theirs, order = other.observations, np.argsort(self.images)
        rows = order[self.images[order].searchsorted(other.images)]
        theirs = theirs._replace(photo=rows[theirs.photo], point=theirs.point + len(self.points))
        seen = Observations(*map(np.concatenate, zip(self.observations, theirs, strict=True)))
        return replace(
            self,
            points=np.r_[self.points, other.points],
            colours=np.r_[self.colours, other.colours],
            observations=seen.take(np.argsort(seen.photo << 32 | seen.keypoint, kind="stable")),
        )

    def only(self, kept: Array, step: int = 1) -> "Model":
        """Keeps the photos in the (n,) mask `kept`, and every `step`th point seen by two."""
        seen = self.observations.take(
            kept[self.observations.photo] & (self.observations.point % step == 0)
        )
        lasting = np.bincount(seen.point, minlength=len(self.points)) >= 2
        seen = seen.take(lasting[seen.point])
        photo, point = (np.cumsum(kept) - 1)[seen.photo], (np.cumsum(lasting) - 1)[seen.point]
        return Model(
            [name for name, keep in zip(self.names, kept, strict=True) if keep],
            self.images[kept],
            self.camera_of[kept],
            {key: self.cameras[key] for key in set(self.camera_of[kept].tolist())},
            self.rotations[kept],
            self.centres[kept],
            self.points[lasting],
            self.colours[lasting],
            seen._replace(photo=photo, point=point),
            None if self.shots is None else self.shots[kept],
        )


def model_numbers(models: Sequence[Model], names: Sequence[str]) -> Array:
    """(photos,) the largest model that holds each photo, or -1."""
    holder = {name: n for n, model in reversed(list(enumerate(models))) for name in model.names}
    return np.array([holder.get(name, -1) for name in names])
