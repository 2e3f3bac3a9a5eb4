"""Mirrored photos and chance pairs in a large collection."""

import numpy as np
import pytest
from pictures import mural, save
from PIL import Image, ImageOps

import pairpick
from pairpick.pairing import crowds
from pairpick.pairing.edges import Edges


@pytest.mark.parametrize(("crowd", "groups"), [(1000, [24]), (20, [12, 12])])
def test_a_symmetric_wall_is_told_from_its_mirror_image(tmp_path, monkeypatch, crowd, groups):
    monkeypatch.setattr(crowds, "CROWD", crowd)
    wall = Image.fromarray(np.hstack([mural(seed, 640, 240) for seed in range(2)]))
    wall.paste(ImageOps.mirror(wall.crop((500, 0, 560, 240))), (560, 0))
    for number in range(12):
        frame = wall.crop((70 * number, 0, 70 * number + 320, 240))
        save(frame, tmp_path / f"in/true/{number}.jpg", quality=92)
        save(ImageOps.mirror(frame), tmp_path / f"in/selfie/{number}.jpg", quality=92)
    assert pairpick.build_index(tmp_path / "in", tmp_path / "index").verdict.groups == groups


@pytest.mark.parametrize(("count", "weak"), [(1001, []), (20_000, [9])])
def test_a_weak_pair_joins_two_scenes_only_in_a_smaller_crowd(count, weak):
    chain = Edges(np.arange(20), np.arange(1, 21))
    checks = np.where(np.isin(chain.a, (9, 19)), 10, 30)  # the second holds a stray
    found = crowds.by_chance(chain, checks, np.zeros(20, bool), count)
    assert np.flatnonzero(found).tolist() == weak
