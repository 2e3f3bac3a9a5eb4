"""Mirrored photos and chance pairs in a large collection."""

import numpy as np
import pytest
from pictures import mural, save, strip
from PIL import Image, ImageOps

import pairpick
from pairpick.core.edges import Edges
from pairpick.retrieval import candidates, closer, crowds
from pairpick.retrieval.check import Checked
from pairpick.store.catalog import read_index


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


def test_in_a_crowd_the_closer_look_needs_as_much_more_to_join_two_scenes(tmp_path, monkeypatch):
    for seed in (0, 5):
        strip(tmp_path / f"in/{seed}", [f"{n}.jpg" for n in range(6)], seed)
    barely = Checked(np.float32([9.2]), np.zeros((1, 48, 4), np.float16))
    monkeypatch.setattr(closer, "_check_two", lambda _: barely)
    monkeypatch.setattr(candidates.Pairing, "_look_alikes", lambda *_: np.empty(0, np.int64))
    for crowd, joined in ((1000, True), (10, False)):
        monkeypatch.setattr(crowds, "CROWD", crowd)
        pairpick.build_index(tmp_path / "in", tmp_path / str(crowd))
        pairs = read_index(tmp_path / str(crowd)).candidates
        assert (pairs.check[(pairs.a < 6) & (pairs.b >= 6)] >= 7).any() == joined


def test_neighbours_in_order_outvote_the_two_halves_of_a_symmetric_building():
    edges = Edges(np.array([0, 1, 2, 0]), np.array([1, 2, 3, 3]))
    checks, mirrored = np.array([20, 9, 20, 8]), np.array([0, 0, 0, 100])
    for vouched, same in (([True, True, True, False], True), ([False] * 4, False)):
        hands = crowds.find_hands(edges, checks, mirrored, np.array(vouched), 4)
        assert (hands[0, 0] == hands[0, 3]) == same
