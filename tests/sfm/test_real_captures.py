"""Real captures that the mapping loop must get right, or else not call good."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pairpick

pytestmark = pytest.mark.slow


def test_a_tree_in_front_of_a_building_is_no_fold(data, tmp_path):
    result = pairpick.reconstruct(data / "captures/tree/images", tmp_path)
    assert [len(model.registered) for model in result.models] == [10]


def test_like_houses_with_little_overlap_are_right_or_not_called_good(data, tmp_path):
    street = data / "posed/street"
    (images := tmp_path / "images").mkdir()
    for path in sorted((street / "images").iterdir())[1::2]:
        shutil.copy(path, images)
    poses = (street / "poses.txt").read_text().splitlines(keepends=True)
    (tmp_path / "poses.txt").write_text(
        "".join(p for p in poses if (images / p.split()[0]).exists())
    )
    result = pairpick.reconstruct(images, tmp_path / "out")
    judge = sys.executable, data / "score-model", tmp_path, tmp_path / "out/sparse/0"
    assert result.verdict != "good" or json.loads(subprocess.check_output(judge))["right"] > 0.95


def test_a_survey_with_rtk_fixes_is_flat(data, tmp_path):
    result = pairpick.reconstruct(data / "captures/rtk/images", tmp_path)
    assert result.verdict == "good" and result.frame.gps_error < 0.15


def test_a_drone_whose_gimbal_tags_are_zero_is_level_and_growth_measures_it_again(data, tmp_path):
    *first, last = sorted((data / "captures/gimbal/images").iterdir())
    (images := tmp_path / "in").mkdir()
    for path in first:
        shutil.copy(path, images)
    before = pairpick.reconstruct(images, tmp_path / "out")
    shutil.copy(last, images)
    after = pairpick.reconstruct(images, tmp_path / "out")
    assert len(after.poses) == 8 and before.frame.gps_error != after.frame.gps_error < 1
    stored = json.loads((tmp_path / "out/sparse/frame.json").read_text())
    assert stored["gps_error"] == after.frame.gps_error
    np.testing.assert_allclose(after.poses[0].centre, before.poses[0].centre, atol=1e-6)


def test_a_lens_that_internet_photos_measured_wrongly_costs_no_model(data, tmp_path):
    result = pairpick.reconstruct(data / "scenes/church/images", tmp_path)
    assert len(result.models[0].registered) >= 15


def test_a_phone_whose_exif_has_the_wrong_focal_length_is_not_doubted(data, tmp_path):
    result = pairpick.reconstruct(data / "scenes/lund/images", tmp_path)
    assert result.verdict == "good" and "contradict EXIF" in result.cameras[0]
