"""The eight EXIF orientations, for pixels and for points."""

import numpy as np

from pairpick_index import Array

# To stand a stored picture upright: swap its axes, then mirror x, then mirror y.
_STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


MIRRORED = "stored mirrored"  # the reason reported when a mirrored photo is not registered
UNMIRROR = "Save copies that show the place as it is, with no EXIF orientation that mirrors."
MIRRORING = (2, 4, 5, 7)


def valid_orientation(tag: object) -> int:
    return tag if isinstance(tag, int) and tag in _STEPS else 1


def orientation_of(swap: bool, mirror_x: bool, mirror_y: bool) -> int:
    """Returns the EXIF orientation of a picture that these steps turn upright."""
    return next(tag for tag, steps in _STEPS.items() if steps == (swap, mirror_x, mirror_y))


def turn_upright(pixels: Array, orientation: int) -> Array:
    swap, mirror_x, mirror_y = _STEPS[orientation]
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def turn_as_stored(pixels: Array, orientation: int) -> Array:
    """The inverse of `turn_upright`."""
    return turn_upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if _STEPS[orientation][0] else size


def points_as_stored(points: Array, orientation: int) -> Array:
    """Maps (..., 2) points from the upright frame to the stored one, in fractions of the sides."""
    swap, *mirrored = _STEPS[orientation]
    points = np.where(mirrored, 1 - points, points)
    return points[..., ::-1] if swap else points


def axes_as_stored(orientation: int) -> Array:
    """Returns the (3, 3) matrix from the upright picture's camera axes to the stored one's."""
    axes = np.eye(3)
    axes[:2, :2] = (
        points_as_stored(np.eye(2), orientation) - points_as_stored(np.zeros(2), orientation)
    ).T
    return axes


def points_upright(points: Array, orientation: int) -> Array:
    """The inverse of `points_as_stored`."""
    swap, *mirrored = _STEPS[orientation]
    points = points[..., ::-1] if swap else points
    return np.where(mirrored, 1 - points, points)
