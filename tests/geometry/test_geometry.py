from dataclasses import replace

import numpy as np
import pycolmap
import pytest
from made_up import PLAIN, project
from scipy.spatial.transform import Rotation

from pairpick.geometry.cameras import LAYOUTS, Camera
from pairpick.geometry.verifying import TwoViewConfig, View, verify
from pairpick.sfm.matching.descriptors import match, match_along_planes, match_in_torch
from pairpick.sfm.models.calibrating import calibrate

FISHEYE = Camera.centred("RADIAL_FISHEYE", (1000, 1000), 320.0, True)
PANORAMA = Camera.panorama((1400, 700))
TURN, SHIFT = Rotation.from_rotvec([0.03, 0.25, 0.02]), np.array([-0.96, 0.2, 0.2])


def room(random, count=3000):
    """Points on the walls of a box round the first camera."""
    rays = random.normal(size=(count, 3))
    return rays / np.abs(rays / (2.5, 2, 6)).max(1, keepdims=True)


def ends(camera, points, random, turn=TURN, shift=SHIFT, wrong=0.25):
    """The pixels of true matches, followed by some false ones; and how many are true."""
    (a, in_a), (b, in_b) = project(camera, points), project(camera, turn.apply(points) + shift)
    a, b = (side[in_a & in_b][:400] for side in (a, b))
    false = random.uniform(0, camera.size, (2, int(wrong * len(a)), 2))
    noisy = (side + random.normal(0, 0.3, side.shape) for side in (a, b))
    return [np.r_[side, more] for side, more in zip(noisy, false, strict=True)], len(a)


def verified(camera, pixels):
    return verify(*(View(camera, side, 1.0) for side in pixels))


@pytest.mark.parametrize("model", LAYOUTS)
def test_rays_are_colmaps_in_every_model(model):
    own = pycolmap.Camera.create_from_model_name(1, model, 700.0, 800, 600)
    params, extra = own.params.copy(), own.extra_params_idxs()
    params[extra] = np.resize([0.011, 0.02, -0.006, 0.009, -0.013], len(extra))
    params[extra[:1]] = {"FOV": 0.6, "EUCM": 0.5}.get(model, -0.08)
    if model == "EUCM":
        params[-1] = 1.1
    if model == "FULL_OPENCV":  # a calibration's rational terms are large, and nearly cancel
        params[[4, 5, 8, 9, 10, 11]] = 2.1, 0.6, 0.02, 2.4, 1.1, 0.1
    if LAYOUTS[model].focals == 2:
        params[1:4] = 680, 410, 290
    own.params, pixels = params, np.random.default_rng(0).uniform(20, (780, 580), (50, 2))
    assert LAYOUTS[model].number == int(own.model)
    rays = Camera(model, (800, 600), tuple(params), True).rays(pixels)
    np.testing.assert_allclose(own.img_from_cam(rays), pixels, atol=0.02)


@pytest.mark.parametrize("camera", [PLAIN, FISHEYE, PANORAMA], ids=lambda camera: camera.model)
def test_any_lens_keeps_its_true_matches_and_gives_the_pose(camera):
    pixels, true = ends(camera, room(random := np.random.default_rng(0), 9000), random)
    found = verified(camera, pixels)
    assert found.kind in (TwoViewConfig.CALIBRATED, TwoViewConfig.PLANAR)
    assert (found.inliers < true).sum() > 0.98 * true and (found.inliers >= true).sum() < 4
    assert (Rotation.from_matrix(found.pose.rotation) * TURN.inv()).magnitude() < 0.005
    assert found.pose.translation @ SHIFT / np.linalg.norm(SHIFT) > 0.999


def test_a_plane_a_turn_and_chance_are_told_apart():
    random = np.random.default_rng(1)
    wall = random.uniform((-3, -3, 5), (3, 3, 5), (600, 3))
    flat = verified(PLAIN, ends(PLAIN, wall, random)[0])
    assert flat.kind == TwoViewConfig.PLANAR
    assert (Rotation.from_matrix(flat.pose.rotation) * TURN.inv()).magnitude() < 0.01
    turned = ends(PLAIN, room(random, 9000), random, shift=0)[0]
    assert verified(PLAIN, turned).kind == TwoViewConfig.TURN
    assert verified(replace(PLAIN.with_lens(1500), known=False), turned).kind == TwoViewConfig.TURN
    assert verified(PLAIN, random.uniform(0, 700, (2, 300, 2))).kind == TwoViewConfig.FAILED


def pairs_through(camera, points=None):
    random = np.random.default_rng(2)
    points = random.normal(0, 4, (20000, 3)) if points is None else points
    points = points[np.linalg.norm(points, axis=1) > 3]
    motions = (
        (Rotation.from_rotvec(random.normal(0, 0.15, 3)), random.normal(0, 0.25, 3))
        for _ in range(5)
    )
    return [ends(camera, points, random, *motion, wrong=0.1)[0] for motion in motions]


def test_matches_show_a_fisheye_and_contradict_a_wrong_focal_length():
    found = calibrate(
        Camera.centred("SIMPLE_RADIAL", (1000, 1000), 1200.0, False), pairs_through(FISHEYE), 1
    )
    assert found.family == "fisheye" and found.focal == pytest.approx(320, rel=0.05)
    found = calibrate(PLAIN.with_lens(3800), pairs_through(PLAIN), 1)
    assert found.model == PLAIN.model and found.focal == pytest.approx(900, rel=0.1)
    assert calibrate(PLAIN, pairs_through(PLAIN), 1) == PLAIN


def test_a_flat_wall_never_overrules_exif():
    long, wall = (
        PLAIN.with_lens(2800),
        np.random.default_rng(0).uniform((-4, -4, 9), (4, 4, 9), (9000, 3)),
    )
    assert calibrate(long, pairs_through(long, wall), 1) == long


def unit(vectors):
    return np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_matching_in_torch_equals_matching_in_numpy(device):
    random = np.random.default_rng(0)
    a = random.normal(size=(1600, 48))
    a, b = unit(a), unit(a[::-1][:400] + random.normal(0, 0.9, (400, 48)))
    found = match(a, b)
    assert 300 < len(found) < 400 and (found.sum(1) == 1599).all()
    np.testing.assert_array_equal(match_in_torch({0: a, 1: b}, [(0, 1)], device)[0], found)


def test_known_cameras_find_the_matches_that_a_repeated_texture_hides():
    random = np.random.default_rng(0)
    points, baseline = random.uniform((-3, -3, 4), (3, 3, 8), (3000, 3)), np.array([1.0, 0.1, 0])
    looks = np.tile(random.normal(size=(1000, 48)), (3, 1))
    a, b = (unit(looks + random.normal(0, 0.25, looks.shape)) for _ in range(2))
    found = match_along_planes((a, b), (unit(points), unit(points - baseline)), baseline, 0.001)
    assert np.equal(*match(a, b).T).sum() < 600 and np.equal(*found.T).sum() > 2500
    assert np.not_equal(*found.T).sum() < 20
