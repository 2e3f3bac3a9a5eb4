"""Tests whether cameras keep their relative poses from shot to shot, and fits a rig to them."""

import math
from dataclasses import replace
from itertools import permutations

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.colmap.rig import Rig
from pairpick.geometry.poses import best_rotation
from pairpick.sfm.models.model import WEAK, Model, Similarity
from pairpick_index import Array

# How far a camera's pose in the rig may seem to vary, in a model made without the rig: in radians,
# and as a share of the step between shots. Looser limits take two flights along one path for a rig.
MOST_TURN, MOST_SHIFT = math.radians(2), 0.25
# To confirm a rig, two cameras' relative pose must agree in at least FEWEST_SHOTS shots, and in
# SHARE of them.
FEWEST_SHOTS, SHARE = 3, 0.6

# Cameras with no view in common need FEWEST_ALONG shots, on a path whose width is at least BENT of
# its length.
FEWEST_ALONG, BENT = 5, 0.08

# For two cameras that share a centre, the rotation from the first to the second.
Turns = dict[tuple[int, int], Array]


def matrices(rotations: Array, centres: Array) -> Array:
    """(n, 4, 4) camera from world."""
    poses = np.tile(np.eye(4), (len(rotations), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotations, -np.einsum("nij,nj->ni", rotations, centres)
    return poses


def _consensus(samples: Array, step: float) -> tuple[Array, int]:
    """Returns the mean of the largest set of poses that agree, and the size of that set."""
    samples = samples[:: 1 + len(samples) // 200]
    turns, shifts = samples[:, :3, :3], samples[:, :3, 3]
    near = np.einsum("aij,bij->ab", turns, turns) > 1 + 2 * math.cos(MOST_TURN)
    near &= np.linalg.norm(shifts[:, None] - shifts, axis=2) < MOST_SHIFT * step
    own, pose = near[near.sum(1).argmax()], np.eye(4)
    pose[:3, :3] = Rotation.from_matrix(turns[own]).mean().as_matrix()
    pose[:3, 3] = np.median(shifts[own], axis=0)
    return pose, int(own.sum()) * (own.mean() >= SHARE or len(own) < FEWEST_SHOTS)


def fit_rig(model: Model, row_of: Array, shots: Array, turns: Turns) -> Rig | None:
    """Fits a rig to the table `shots`. Returns None unless the model confirms it.

    `row_of` has each photo's row in the model, or -1.
    """
    rows = np.where(shots >= 0, row_of[shots], -1)
    rows[model.held[rows] < WEAK / 2] = -1
    steps = [
        np.linalg.norm(np.diff(model.centres[own[own >= 0]], axis=0), axis=1) for own in rows.T
    ]
    if not any(map(len, steps)) or not (step := float(np.median(np.concatenate(steps)))):
        return None
    poses, links = matrices(model.rotations, model.centres), {}
    for a, b in permutations(range(shots.shape[1]), 2):
        if len(both := rows[(rows[:, [a, b]] >= 0).all(1)]):
            links[a, b] = _consensus(poses[both[:, b]] @ np.linalg.inv(poses[both[:, a]]), step)
    for pair, turn in turns.items():
        if links.get(pair, (None, 0))[1] < FEWEST_SHOTS:
            links[pair] = matrices(turn[None], np.zeros((1, 3)))[0], FEWEST_SHOTS - 0.5  # type: ignore[assignment]
    best = max(links, key=lambda pair: links[pair][1], default=None)
    if best is None or links[best][1] < FEWEST_SHOTS:
        return None
    found = {best[0]: np.eye(4)}
    # Chain the relative poses along the surest links. Once the rig is confirmed, one shot is enough
    # to add a further camera.
    while reaching := [p for p in links if p[0] in found and p[1] not in found and links[p][1]]:
        a, b = max(reaching, key=lambda pair: links[pair][1])
        found[b] = links[a, b][0] @ found[a]
    unknown = np.full((4, 4), np.nan)
    return Rig(shots, np.array([found.get(n, unknown) for n in range(shots.shape[1])])).known()


def along_one_way(
    model: Model, rows: Array, other: Model, other_rows: Array, ups: Array | None
) -> Similarity | None:
    """Aligns the models of two rig cameras that share no view, by the shapes of their paths.

    Returns the similarity that moves `other` beside `model`, or None unless both paths take the
    same bends. `rows` and `other_rows` are of the same shots. Where the rig is not in doubt, (2, 3)
    `ups` has each model's up direction, which fixes the roll about a straight path.
    """
    if len(rows) < FEWEST_ALONG:
        return None
    ways = [m.centres[r] - m.centres[r].mean(0) for m, r in ((other, other_rows), (model, rows))]
    sizes = np.linalg.svd(ways[1], compute_uv=False)
    if (ups is None and sizes[1] < BENT * sizes[0]) or not ways[0].any():
        return None  # any two straight walks are alike
    scale = float(np.linalg.norm(ways[1]) / np.linalg.norm(ways[0]))
    level = np.zeros((2, 3)) if ups is None else ups * BENT * sizes[0]
    rotation = best_rotation(np.r_[scale * ways[0], level[1:]], np.r_[ways[1], level[:1]])
    misses = np.linalg.norm(scale * ways[0] @ rotation.T - ways[1], axis=1)
    if np.median(misses) > MOST_SHIFT * np.median(np.linalg.norm(np.diff(ways[1], axis=0), axis=1)):
        return None
    shift = model.centres[rows].mean(0) - scale * rotation @ other.centres[other_rows].mean(0)
    return Similarity(scale, rotation, shift)


def shot_poses(model: Model, row_of: Array, rig: Rig) -> dict[int, Array]:
    """Returns each photo's pose, from the rig and the photo of its shot with the most points."""
    poses, found = matrices(model.rotations, model.centres), dict[int, Array]()
    seen = np.bincount(model.observations.photo, minlength=len(model))
    for shot in rig.shots:
        rows = np.where(shot >= 0, row_of[shot], -1)
        if rows[best := np.where(rows >= 0, seen[rows], -1).argmax()] >= 0:
            first = np.linalg.inv(rig.poses[best]) @ poses[rows[best]]
            found |= {int(n): own @ first for n, own in zip(shot, rig.poses, strict=True) if n >= 0}
    return found


def with_poses(model: Model, names: list[str], poses: dict[str, Array]) -> Model:
    """Returns a model of the photos `names` with these `poses`. Added photos have no points."""
    rows = model.rows_of(names)
    old = matrices(model.rotations, model.centres)
    new = np.array([poses.get(name, old[row]) for name, row in zip(names, rows, strict=True)])
    return replace(
        model,
        names=names,
        rotations=new[:, :3, :3],
        centres=np.linalg.inv(new)[:, :3, 3],
        observations=model.observations._replace(
            photo=np.flatnonzero(rows >= 0)[model.observations.photo]
        ),
    )


def baselines(model: Model, row_of: Array, rig: Rig) -> tuple[float, float]:
    """The summed distances between the cameras of one shot: in the model, and in the rig."""
    rows = np.where(rig.shots >= 0, row_of[rig.shots], -1)
    own = rows[(rows >= 0).sum(1).argmax()]
    centres = model.centres[own[own >= 0]], np.linalg.inv(rig.poses)[own >= 0, :3, 3]
    return tuple(float(np.linalg.norm(c[:, None] - c, axis=2).sum()) for c in centres)  # type: ignore[return-value]
