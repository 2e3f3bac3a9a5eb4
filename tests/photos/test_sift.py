"""Features must match those that OpenCV found for earlier indexes and projects."""

import cv2
import numpy as np
import pytest
from pictures import mural

from pairpick.geometry.linear import unit
from pairpick.photos.features import find_features
from pairpick.photos.sift import sift
from pairpick.sfm.matching.descriptors import match

GREY = cv2.cvtColor(np.array(mural(0, 320, 240)), cv2.COLOR_RGB2GRAY)


def matches(a, b):
    return match(unit(a.astype("f4")), unit(b.astype("f4"))).T


def test_the_features_are_those_of_opencv():
    finder = cv2.SIFT_create(400, contrastThreshold=0.01, enable_precise_upscale=True)
    spots, rows = finder.detectAndCompute(GREY, None)
    table = np.array([(*spot.pt, spot.size, np.radians(spot.angle)) for spot in spots])
    ours = find_features(GREY, 400)
    a, b = matches(ours.descriptors, np.sqrt(rows))
    assert len(a) > 250
    assert np.median(np.vecdot(unit(ours.descriptors[a] * 1.0), unit(np.sqrt(rows[b])))) > 0.99
    assert np.median(np.abs(ours.keypoints[a] - table[b]), 0).max() < 0.12


@pytest.mark.parametrize("zoom", [1, 1.41, 2])
def test_a_half_turn_moves_each_keypoint_to_its_opposite_pixel(zoom):
    first, second = (sift(grey, 300, None, zoom, 0) for grey in (GREY, GREY[::-1, ::-1]))
    a, b = matches(first.descriptors, second.descriptors)
    assert len(a) > 100
    sums = first.keypoints[a, :2] + second.keypoints[b, :2]
    assert np.median(sums, 0) == pytest.approx((319, 239), abs=0.1)


def test_a_mask_costs_none_of_the_count():
    mask = np.zeros_like(GREY)
    mask[:, 160:] = 1
    keypoints = find_features(GREY, 100, mask).keypoints
    assert len(keypoints) == 100
    assert keypoints[:, 0].min() >= 159.5


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 3), (100, 100)])
def test_a_tiny_or_even_picture_has_no_features(shape):
    assert find_features(np.full(shape, 9, np.uint8)).descriptors.shape == (0, 128)
