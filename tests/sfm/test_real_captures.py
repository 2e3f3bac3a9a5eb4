"""Captures on which the mapping loop must neither cut a sound model nor praise a folded one."""

import shutil

import pytest

import pairpick

pytestmark = pytest.mark.slow


def test_a_tree_in_front_of_a_building_is_no_fold(data, tmp_path):
    result = pairpick.reconstruct(data / "captures/tree/images", tmp_path)
    assert [len(model.registered) for model in result.models] == [10]


def test_like_houses_with_little_overlap_are_not_called_good(data, tmp_path):
    (tmp_path / "in").mkdir()
    for path in sorted((data / "posed/street/images").iterdir())[::2]:
        shutil.copy(path, tmp_path / "in")
    result = pairpick.reconstruct(tmp_path / "in", tmp_path / "out")
    assert {"look-alikes", "unfolded"} & {reason.check for reason in result.reasons}
