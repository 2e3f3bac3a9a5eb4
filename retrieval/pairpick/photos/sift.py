"""SIFT (Lowe 2004) in vectorised numpy. Its descriptors match OpenCV's, and so COLMAP's.

OpenCV's own won't do: it always doubles the picture, orients every extremum before it keeps the
best, and must build its pyramid twice if the caller is to choose among them. Here the cost depends
on the number of features kept.
"""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.core.records import Features
from pairpick_index import Array

LAYERS, SIGMA = 3, 1.6  # Layers in an octave, and the blur of its first layer, in its pixels.
# The smallest size of a feature, in pixels of the first octave.
SMALLEST = 2 * SIGMA * 2 ** (0.5 / LAYERS)
# The contrast threshold, in grey levels. It is a quarter of the usual one, so that bare fields and
# walls get features.
CONTRAST = 0.85
# The edge threshold, a ratio of principal curvatures. An extremum with a higher ratio slides along
# an edge.
MOST_OBLONG = 10.0
BORDER = 5  # the margin without keypoints, in pixels of each octave
# An extremum is dropped if its interpolated peak is further away than this, in pixels or layers.
MOST_OFFSET = 0.75
# Bins in the orientation histogram, and the share of its highest peak that another peak must reach
# to give a further feature.
DIRECTIONS, SECOND_PEAK = 36, 0.8
# TURN_SIDE and SIDE are the samples along a side of the square from which a keypoint's orientation
# and its descriptor are computed. STEP is their spacing in sigmas. The picture is blurred by one
# sigma, so closer samples would add nothing.
TURN_SIDE, SIDE, STEP = 10, 17, 0.9
BLOCK = 128  # Features handled at once, so that their samples stay in a core's cache.
_AROUND = np.moveaxis(np.mgrid[-1:3, -1:2, -1:2], 0, -1)  # steps to an extremum's neighbours


class _Extrema(NamedTuple):
    image: Array  # the index of the pyramid image that each extremum is described on
    octave: Array
    points: Array  # (n, 2) x and y, in its octave's pixels
    sigma: Array  # (n,) the scale, in its octave's pixels
    contrast: Array

    def take(self, rows: Array) -> "_Extrema":
        return _Extrema(*(part[rows] for part in self))


def sift(grey: Array, count: int, mask: Array | None, zoom: float, size_weight: float) -> Features:
    """Finds the `count` best features on `grey` enlarged by `zoom`.

    They are ranked by contrast times size to the power `size_weight`. Keypoints are in `grey`'s
    pixels, with the centre of the top left pixel at (0, 0).
    """
    octaves = _pyramid(grey, zoom)
    images = [layer for octave in octaves for layer in octave]
    extrema = _located(octaves)
    unit = 2.0**extrema.octave / zoom
    places = extrema.points * unit[:, None] + (0.5 / zoom - 0.5)
    table = np.column_stack([places, 2 * extrema.sigma * unit])
    rows = np.argsort(-extrema.contrast * table[:, 2] ** size_weight, kind="stable")
    if mask is not None:
        x, y = places[rows].round().astype(int).T
        rows = rows[mask[y, x] > 0]
    turned, angles = _directions(images, extrema.take(rows := rows[:count]))
    rows, angles = rows[turned[:count]], angles[:count]
    keypoints = np.column_stack([table[rows], angles]).astype(np.float32)
    return Features(keypoints, _descriptors(images, extrema.take(rows), angles))


def _blurred(source: Array, sigma: float, target: Array) -> None:
    cv2.GaussianBlur(source, (2 * math.ceil(3 * sigma) + 1,) * 2, sigma, target)


def _pyramid(grey: Array, zoom: float) -> list[Array]:
    """Builds the Gaussian pyramid: a (LAYERS + 3, height, width) array for each octave.

    The input is assumed to have a blur of half a pixel already.
    """
    image, octaves = cv2.resize(grey.astype(np.float32), None, fx=zoom, fy=zoom), list[Array]()
    sigmas = SIGMA * 2 ** (np.arange(LAYERS + 3) / LAYERS)
    while not octaves or min(image.shape) > 3 * BORDER:
        layers = np.empty((LAYERS + 3, *image.shape), np.float32)
        if octaves:
            layers[0] = image
        else:
            _blurred(image, math.sqrt(SIGMA**2 - (zoom / 2) ** 2), layers[0])
        for layer, step in enumerate(np.sqrt(np.diff(sigmas**2))):
            _blurred(layers[layer], step, layers[layer + 1])
        octaves.append(layers)
        image = layers[LAYERS, ::2, ::2]
    return octaves


def _extrema(layers: Array) -> tuple[Array, Array]:
    """Finds the extrema of one octave's differences of Gaussians.

    Returns their (3, n) layer, y and x, and the (3, 3, 3, n) differences around each.
    """
    _, height, width = layers.shape
    rows, found = max(1, (1 << 15) // width), list[Array]([np.empty((3, 0), np.intp)])
    for top in range(BORDER, height - BORDER, rows):  # in strips that stay in the cache
        strip = layers[:, top - 1 : min(top + rows, height - BORDER) + 1]
        size = strip[1:] - strip[:-1]
        np.abs(size, out=size)
        most = np.maximum(size[:-2], size[2:])
        np.maximum(most, size[1:-1], out=most)
        most = cv2.dilate(most.reshape(-1, width), None).reshape(most.shape)
        peaks = np.flatnonzero((size[1:-1] >= most) & (most > 0.8 * CONTRAST))
        layer, y, x = places = np.array(np.unravel_index(peaks, most.shape))
        inside = (y > 0) & (y < most.shape[1] - 1) & (x >= BORDER) & (x < width - BORDER)
        found.append(places[:, inside] + [[1], [top - 1], [0]])
    layer, y, x = places = np.concatenate(found, axis=1)
    around = (_AROUND @ (height * width, width, 1))[..., None] + (layer * height + y) * width + x
    return places, np.diff(layers.take(around), axis=0)


def _located(octaves: list[Array]) -> _Extrema:
    """Moves each extremum to the peak of the quadric through its neighbours; drops weak ones."""
    found = list(map(_extrema, octaves))
    octave = np.repeat(np.arange(len(found)), [places.shape[1] for places, _ in found])
    places, cube = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
    lines, middle = np.array([cube[:, 1, 1], cube[1, :, 1], cube[1, 1, :]]), cube[1, 1, 1]
    slope = (lines[:, 2] - lines[:, 0]) / 2
    ss, yy, xx = lines[:, 2] + lines[:, 0] - 2 * middle
    sy, sx, yx = (
        (plane[2, 2] + plane[0, 0] - plane[0, 2] - plane[2, 0]) / 4
        for plane in (cube[:, :, 1], cube[:, 1], cube[1])
    )
    flat, a, b, c = yy * xx - yx**2, sx * yx - sy * xx, sy * yx - sx * yy, sy * sx - ss * yx
    adjugate = np.array([[flat, a, b], [a, ss * xx - sx**2, c], [b, c, ss * yy - sy**2]])
    with np.errstate(all="ignore"):  # A singular Hessian fails the tests below.
        offset = -(adjugate * slope).sum(1) / (ss * flat + sy * a + sx * b)
        contrast = np.abs(middle + (slope * offset).sum(0) / 2)
    kept = (np.abs(offset).max(0) < MOST_OFFSET) & (contrast > CONTRAST)
    kept &= MOST_OBLONG * (xx + yy) ** 2 < (MOST_OBLONG + 1) ** 2 * flat
    layer, y, x = places[:, kept] + offset[:, kept]
    image = (octave * (LAYERS + 3) + places[0])[kept]
    sigma = SIGMA * 2 ** (layer / LAYERS)
    return _Extrema(image, octave[kept], np.column_stack([x, y]), sigma, contrast[kept])


def _cells(side: int) -> tuple[Array, Array]:
    """Returns the x and y, in sigmas, of each gradient that `_gradients` gives.

    x is infinite for the gradients that wrap from one row to the next, so that they get no weight.
    """
    y, x = np.divmod(np.arange(side * side - side - 1), side)
    return np.where(x < side - 1, x + 1 - side / 2, np.inf) * STEP, (y + 1 - side / 2) * STEP


@cache
def _grid(side: int) -> Array:
    """Returns the (4, 2 side²) matrix that maps a keypoint to its samples' positions.

    Its input is (x, y, sigma × cos, sigma × sin), and its output has x and y interleaved.
    """
    y, x = (np.mgrid[:side, :side].reshape(2, -1) - (side - 1) / 2) * STEP
    grid = np.array([[x**0, 0 * x, x, -y], [0 * x, x**0, y, x]], np.float32)
    return grid.transpose(1, 2, 0).reshape(4, -1)


@cache
def _bins() -> Array:
    """Returns each gradient's (cells, 16) weights in the spatial bins, each three sigmas wide."""
    x, y = (side / 3 for side in _cells(SIDE))
    across, down = (np.maximum(1 - np.abs(v[:, None] - np.arange(-1.5, 2)), 0) for v in (x, y))
    weights = np.einsum("i,ij,ik->ijk", np.exp(-(x**2 + y**2) / 8), down, across)
    return weights.reshape(-1, 16).astype(np.float32)


def _samples(images: list[Array], extrema: _Extrema, angles: Array, side: int) -> Array:
    """Samples a rotated square around each extremum: (n, side²), with NaN outside the picture."""
    turns = extrema.sigma * np.cos(angles), extrema.sigma * np.sin(angles)
    frames = np.column_stack([extrema.points, *turns]).astype(np.float32)
    samples = np.empty((len(frames), side * side), np.float32)
    # Each image is sampled from top to bottom, which makes better use of the cache.
    order = np.lexsort((extrema.points[:, 1], extrema.image))
    starts = (np.diff(extrema.image[order], prepend=-1) > 0) | (np.arange(len(order)) % BLOCK == 0)
    for start, stop in pairwise([*np.flatnonzero(starts).tolist(), len(order)]):
        image, rows = images[extrema.image[order[start]]], order[start:stop]
        where = (frames[rows] @ _grid(side)).reshape(len(rows), -1, 2)
        samples[rows] = cv2.remap(image, where, None, cv2.INTER_LINEAR, borderValue=np.nan)
    return samples


def _gradients(samples: Array, side: int) -> tuple[Array, Array]:
    """Returns the gradients along each cell's two diagonals: towards 45°, and towards 135°."""
    return samples[:, side + 1 :] - samples[:, : -side - 1], samples[:, side:-1] - samples[
        :, 1:-side
    ]


def _directions(images: list[Array], extrema: _Extrema) -> tuple[Array, Array]:
    """Assigns orientations, and returns the extremum's row and the angle for each, in row order.

    An extremum appears once for each strong peak of its orientation histogram.
    """
    if not (count := len(extrema.sigma)):
        return np.empty(0, int), np.empty(0)
    samples = _samples(images, extrema, np.zeros(count), TURN_SIDE)
    strength, angle = cv2.cartToPolar(*map(cv2.patchNaNs, _gradients(samples, TURN_SIDE)))
    strength *= np.exp(-(np.hypot(*_cells(TURN_SIDE)) ** 2) / (2 * 1.5**2)).astype(np.float32)
    bins = (angle * np.float32(DIRECTIONS / math.tau)).astype(np.int32).clip(0, DIRECTIONS - 1)
    bins = bins + DIRECTIONS * np.arange(count)[:, None]
    votes = np.bincount(bins.ravel(), strength.ravel(), count * DIRECTIONS).reshape(count, -1)
    apart = np.abs((np.subtract(*np.ogrid[:DIRECTIONS, :DIRECTIONS]) + 18) % DIRECTIONS - 18)
    votes = votes @ np.exp(-((apart / 1.3) ** 2) / 2)
    before, after = np.roll(votes, 1, 1), np.roll(votes, -1, 1)
    peaks = (votes > before) & (votes > after) & (votes >= SECOND_PEAK * votes.max(1)[:, None])
    (rows, peak), before, after = np.nonzero(peaks), before[peaks], after[peaks]
    exact = peak + 0.5 + (before - after) / (before + after - 2 * votes[peaks]) / 2
    return rows, (exact * math.tau / DIRECTIONS + math.pi / 4) % math.tau


def _descriptors(images: list[Array], extrema: _Extrema, angles: Array) -> Array:
    """Returns (n, 128) uint8 RootSIFT descriptors, scaled by 512."""
    samples, found = _samples(images, extrema, angles, SIDE), np.empty((len(angles), 16, 8), "f4")
    for start in range(0, len(found), BLOCK):
        u, v = map(cv2.patchNaNs, _gradients(samples[(rows := slice(start, start + BLOCK))], SIDE))
        right, below = (cv2.addWeighted(u, 0.5**0.5, v, way * 0.5**0.5, 0) for way in (-1, 1))
        # Each gradient is split between the two nearest of the eight orientation bins. Its share in
        # a bin is the amount by which its component along that direction exceeds the perpendicular
        # one.
        for way, along, crosswise in ((0, right, below), (7, u, v), (6, below, right), (5, v, u)):
            level = (slack := np.abs(crosswise)) @ _bins()
            found[rows, :, way] = np.maximum(along, slack) @ _bins() - level
            found[rows, :, (way + 4) % 8] = np.maximum(-along, slack) @ _bins() - level
    found = np.maximum(found.reshape(-1, 128), 0)
    found = np.minimum(found, 0.2 * np.linalg.norm(found, axis=1, keepdims=True))
    root = np.sqrt(found / (found.sum(1, keepdims=True) + 1e-9))
    return np.minimum(root * 512 + 0.5, 255).astype(np.uint8)
