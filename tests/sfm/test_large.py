"""The global mapper, which a large scene gets, tried on a small one."""

import numpy as np
import pytest

import pairpick
from pairpick.runtime.helper import Helper
from pairpick.sfm.backend.arrays import load_model
from pairpick.sfm.mapping import scene_mapper as mapping

pytestmark = pytest.mark.slow


def spacings(model):
    steps = np.linalg.norm(np.diff(model.centres, axis=0), axis=1)
    return steps / steps.sum()


@pytest.mark.parametrize(("placed", "incremental"), [(0.9, False), (1.1, True)])
def test_the_global_mapper_serves_unless_its_model_falls_short(
    small, tmp_path, monkeypatch, placed, incremental
):
    for name, value in {"LARGE": 4, "FOR_EACH_CAMERA": 4}.items():
        monkeypatch.setattr(mapping, name, value)
    monkeypatch.setattr("pairpick.sfm.mapping.remedies.PLACED", placed)
    called, call = [], Helper.call
    monkeypatch.setattr(
        Helper, "call", lambda own, *task: called.append(task[0]) or call(own, *task)
    )
    result = pairpick.reconstruct(
        small / "images", tmp_path, pairpick.MatchOptions(max_features=500)
    )
    assert mapping.map_globally in called and (mapping.map_pairs in called) == incremental
    ours, usual = (load_model(folder / "sparse/0") for folder in (tmp_path, small / "out"))
    assert result.verdict == "good" and ours.names == usual.names
    np.testing.assert_allclose(spacings(ours), spacings(usual), atol=0.01)
