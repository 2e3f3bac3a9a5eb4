"""Cameras, points and models with no photos behind them."""

import os

import numpy as np
import pycolmap
from scipy.spatial.transform import Rotation

from pairpick.geometry.cameras import Camera
from pairpick.sfm.models.model import Model, Observations, Similarity

PLAIN = Camera.centred("SIMPLE_RADIAL", (1000, 750), 900.0, True)
# Any similarity will do for the frame that a mapper leaves.
ASKEW = Similarity(0.37, Rotation.from_rotvec([0.9, -0.5, 2]).as_matrix(), np.array([3.0, -1, 2]))


def project(camera, points):
    """By COLMAP. The pixels, and which of them are in the frame."""
    own = pycolmap.Camera(model=camera.model, params=camera.params)
    own.width, own.height = camera.size
    pixels = np.nan_to_num(own.img_from_cam(points), nan=-1)
    return pixels, ((pixels > 0) & (pixels < camera.size)).all(1)


def looking(yaw, pitch, roll=0):
    """Camera from world, where z is up. In degrees: yaw 0 looks along +y, and pitch -90 down."""
    level = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
    turn = Rotation.from_euler("ZXY", [yaw, pitch, roll], degrees=True)
    return level @ turn.as_matrix().T


def model_of(centres, rotations, points, camera=PLAIN):
    parts = []
    for photo, (centre, rotation) in enumerate(zip(centres, rotations, strict=True)):
        pixels, seen = project(camera, (points - centre) @ rotation.T)
        rows = np.flatnonzero(seen)
        parts.append((np.full(len(rows), photo), rows, rows, pixels[rows], np.full(len(rows), 0.3)))
    count = len(centres)
    model = Model(
        [f"{n:02}.jpg" for n in range(count)],
        np.arange(count),
        np.zeros(count, int),
        {0: camera},
        np.array(rotations),
        np.array(centres, float),
        points,
        np.zeros(points.shape, np.uint8),
        Observations(*map(np.concatenate, zip(*parts, strict=True))),
    )
    return model.only(np.ones(count, bool))


def flight(lines=3, step=12.0):
    """Straight down from 50 m, to and fro."""
    random = np.random.default_rng(0)
    centres = [(20.0 * line, step * n, 50) for line in range(lines) for n in range(8)]
    rotations = [looking(180 * line, -90) for line in range(lines) for _ in range(8)]
    ground = random.uniform((-30, -25, 0), (70, 110, 4), (4000, 3))
    return model_of(centres + random.normal(0, step / 40, (len(centres), 3)), rotations, ground)


def aborting_on_a_gpu(vectors, queries, k, kind, gpu):
    """A search, as FAISS does it where CUDA does not start."""
    from pairpick_index.search import search

    return os._exit(134) if gpu else search(vectors, queries, k, kind)
