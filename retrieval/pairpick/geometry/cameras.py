"""COLMAP's camera models, as far as it takes to turn pixels into rays."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from pairpick_index import Array

PERSPECTIVE, FISHEYE, PANORAMA = "perspective", "fisheye", "panorama"
# The largest angle from the optical axis that a fisheye model is evaluated at, in radians. Further
# out, the distortion polynomial says nothing about the lens.
MOST_ANGLE = 0.6 * math.pi
# Fixed-point iterations that undo tangential distortion. Each cuts the error to about a twentieth.
UNDISTORTING_STEPS = 5


class ParameterLayout(NamedTuple):
    """Where a camera model keeps its parameters.

    The focal lengths come first, then the principal point, then the distortion parameters. The
    indices below count from the first distortion parameter.
    """

    number: int  # COLMAP's model id, as stored in a database
    family: str
    focals: int
    radial: tuple[int, ...] = ()  # the indices of the coefficients of r³, r⁵, ...
    divisor: tuple[int, ...] = ()  # the indices for r², r⁴, ... in a rational model's denominator
    tangential: tuple[int, ...] = ()  # the indices of OpenCV's p1 and p2
    # The indices of the thin prism's x and y coefficients, for r², r⁴, ...
    prism: tuple[tuple[int, int], ...] = ()


LAYOUTS = {
    "SIMPLE_PINHOLE": ParameterLayout(0, PERSPECTIVE, 1),
    "PINHOLE": ParameterLayout(1, PERSPECTIVE, 2),
    "SIMPLE_RADIAL": ParameterLayout(2, PERSPECTIVE, 1, (0,)),
    "RADIAL": ParameterLayout(3, PERSPECTIVE, 1, (0, 1)),
    "OPENCV": ParameterLayout(4, PERSPECTIVE, 2, (0, 1), tangential=(2, 3)),
    "OPENCV_FISHEYE": ParameterLayout(5, FISHEYE, 2, (0, 1, 2, 3)),
    "FULL_OPENCV": ParameterLayout(
        6, PERSPECTIVE, 2, (0, 1, 4), divisor=(5, 6, 7), tangential=(2, 3)
    ),
    "FOV": ParameterLayout(7, PERSPECTIVE, 2),
    "SIMPLE_RADIAL_FISHEYE": ParameterLayout(8, FISHEYE, 1, (0,)),
    "RADIAL_FISHEYE": ParameterLayout(9, FISHEYE, 1, (0, 1)),
    "THIN_PRISM_FISHEYE": ParameterLayout(
        10, FISHEYE, 2, (0, 1, 4, 5), tangential=(2, 3), prism=((6, 7),)
    ),
    "RAD_TAN_THIN_PRISM_FISHEYE": ParameterLayout(
        11, FISHEYE, 2, (0, 1, 2, 3, 4, 5), tangential=(7, 6), prism=((8, 10), (9, 11))
    ),
    "SIMPLE_DIVISION": ParameterLayout(12, PERSPECTIVE, 1),
    "DIVISION": ParameterLayout(13, PERSPECTIVE, 2),
    "SIMPLE_FISHEYE": ParameterLayout(14, FISHEYE, 1),
    "FISHEYE": ParameterLayout(15, FISHEYE, 2),
    "EUCM": ParameterLayout(16, PERSPECTIVE, 2),
    "EQUIRECTANGULAR": ParameterLayout(17, PANORAMA, 0),
}


@dataclass(frozen=True)
class Camera:
    model: str
    size: tuple[int, int]  # pixels of the file as stored
    params: tuple[float, ...]  # in COLMAP's order
    known: bool  # the focal length is known rather than guessed

    @classmethod
    def panorama(cls, size: tuple[int, int]) -> "Camera":
        return cls("EQUIRECTANGULAR", size, (float(size[0]), float(size[1])), True)

    @classmethod
    def centred(cls, model: str, size: tuple[int, int], focal: float, known: bool) -> "Camera":
        """Makes an undistorted camera with a central principal point.

        `model` must have no distortion parameters other than radial ones.
        """
        layout = LAYOUTS[model]
        rest = (0.0,) * len(layout.radial)
        return cls(model, size, (*[focal] * layout.focals, size[0] / 2, size[1] / 2, *rest), known)

    @property
    def family(self) -> str:
        return LAYOUTS[self.model].family

    @property
    def focal(self) -> float:
        """The focal length in pixels, which for a panorama is the pixels per radian."""
        return self.size[0] / math.tau if self.family == PANORAMA else self.params[0]

    @property
    def matrix(self) -> Array:
        """The calibration matrix K of the undistorted image; for a panorama, the identity."""
        if not (focals := LAYOUTS[self.model].focals):
            return np.eye(3)
        x, y = self.params[focals : focals + 2]
        return np.array([[self.params[0], 0, x], [0, self.params[focals - 1], y], [0, 0, 1]])

    def with_lens(self, focal: float, distortion: float | None = None) -> "Camera":
        """Returns a copy with this focal length, and any first radial coefficient replaced."""
        layout, params = LAYOUTS[self.model], list(self.params)
        params[: layout.focals] = [focal] * layout.focals
        if distortion is not None and layout.radial:
            params[layout.focals + 2] = distortion
        return replace(self, params=tuple(params))

    def has_shape(self, size: tuple[int, int]) -> bool:
        """Whether `size` has this camera's aspect ratio, allowing for rounding to whole pixels."""
        (width, height), (other_width, other_height) = self.size, size
        return abs(width * other_height - height * other_width) <= max(width + height, sum(size))

    def resized(self, size: tuple[int, int]) -> "Camera":
        """Returns the camera of the same photo resized to `size`."""
        x, y = (new / old for new, old in zip(size, self.size, strict=True))
        scales = [[x, y], [(x + y) / 2, x, y], [x, y, x, y]][LAYOUTS[self.model].focals]
        scaled = (value * scale for value, scale in zip(self.params, scales, strict=False))
        return replace(self, size=size, params=(*scaled, *self.params[len(scales) :]))

    def rays(self, pixels: Array) -> Array:
        """Turns (n, 2) pixel coordinates into (n, 3) unit rays in the camera's frame."""
        if self.family == PANORAMA:
            east, down = ((pixels / self.params - 0.5) * (math.tau, math.pi)).T
            ring = np.cos(down)
            return np.column_stack([ring * np.sin(east), np.sin(down), ring * np.cos(east)])
        focals = LAYOUTS[self.model].focals
        plane = (pixels - np.array(self.params[focals : focals + 2])) / self.params[:focals]
        if self.model.endswith("PINHOLE"):
            rays = np.ones((len(plane), 3))
            rays[:, :2] = plane
            return rays / np.sqrt(np.vecdot(rays, rays))[:, None]
        layout, rest, radial = LAYOUTS[self.model], self.params[focals + 2 :], plane
        if any(rest[at] for at in chain(layout.tangential, *layout.prism)):
            for _ in range(UNDISTORTING_STEPS):
                radial = plane - self._sideways(radial, rest)
        radius = np.maximum(np.hypot(*radial.T), 1e-12)
        angle = self._off_axis(radius, rest)
        return np.column_stack([radial * (np.sin(angle) / radius)[:, None], np.cos(angle)])

    def _sideways(self, radial: Array, rest: tuple[float, ...]) -> Array:
        """Returns the (n, 2) shift that the tangential and thin-prism terms add.

        `radial` are normalised image points with only radial distortion, and `rest` the distortion
        parameters.
        """
        layout, places = LAYOUTS[self.model], radial
        # RAD_TAN_THIN_PRISM_FISHEYE computes these terms from the radially distorted point. All
        # other models compute them from the undistorted one.
        if self.model != "RAD_TAN_THIN_PRISM_FISHEYE":
            radius = np.maximum(np.hypot(*radial.T), 1e-12)
            angle = self._off_axis(radius, rest)
            plain = angle if self.family == FISHEYE else np.tan(angle)
            places = radial * (plain / radius)[:, None]
        squares, tilt = np.vecdot(places, places)[:, None], np.take(rest, layout.tangential[::-1])
        prism = (np.take(rest, at) * squares**n for n, at in enumerate(layout.prism, 1))
        return 2 * places * (places @ tilt)[:, None] + tilt * squares + sum(prism)

    def _off_axis(self, radius: Array, rest: tuple[float, ...]) -> Array:
        """The angle of the rays that land `radius` focal lengths from the principal point."""
        if self.model.endswith("DIVISION"):
            return np.arctan2(radius, 1 + rest[0] * radius**2)
        if self.model == "FOV":
            omega = max(abs(rest[0]), 1e-6)
            return np.arctan2(
                np.sin(radius * omega), 2 * math.tan(omega / 2) * np.cos(radius * omega)
            )
        if self.model == "EUCM":
            alpha, squares = rest[0], rest[1] * radius**2
            root = np.sqrt(np.maximum(1 - (2 * alpha - 1) * squares, 0))
            return np.arctan2(radius * (alpha * root + 1 - alpha), 1 - alpha**2 * squares)
        if self.family == PERSPECTIVE and not any(rest):
            return np.arctan(radius)
        return np.interp(radius, *self._curve)

    @cached_property
    def _curve(self) -> tuple[Array, Array]:
        """A table for inverting the radial distortion: distorted radii, and their rays' angles."""
        layout = LAYOUTS[self.model]
        rest = self.params[layout.focals + 2 :]
        angles = np.linspace(0, MOST_ANGLE if self.family == FISHEYE else 0.47 * math.pi, 1024)
        plain = angles if self.family == FISHEYE else np.tan(angles)
        above, below = (
            1 + sum(rest[at] * plain ** (2 * n) for n, at in enumerate(terms, 1))
            for terms in (layout.radial, layout.divisor)
        )
        return np.maximum.accumulate(plain * above / below), angles
