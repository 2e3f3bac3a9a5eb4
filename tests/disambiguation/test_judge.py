"""Rendered scenes with exact cameras. Each is matched once, and judged under each order."""

import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pycolmap
import pytest
import rendered
from commands import snapshot

import pairpick
from pairpick.colmap.database import open_database
from pairpick.core.edges import decode
from pairpick.disambiguation.graph import Finding, ViewGraph
from pairpick.disambiguation.judge import judge
from pairpick.runtime.workers import start_workers
from pairpick.sfm.backend.arrays import load_model
from pairpick.sfm.backend.mapper import map_pairs
from pairpick.sfm.backend.tried_pairs import read_tried_pairs
from pairpick.sfm.mapping.scene_mapper import SceneMapper
from pairpick.sfm.matching.views import matched_views

QUICK = ["copies"]
NARROW = "ring 100 mm"  # only judged: its rays span 3°, and the mapper takes minutes over that
SCENES = [
    pytest.param(n, marks=() if n in QUICK else pytest.mark.slow)
    for n in rendered.SCENES
    if n != "large copies"
]


def mapped(once, name):
    def build(folder):
        closing = rendered.write_scene(name, "in order", folder)
        options = pairpick.MatchOptions(max_features=1200 if name in QUICK else 2000)
        closures = [sorted(int(n[:3]) for n in pair) for pair in closing]
        if name != NARROW:
            return pairpick.reconstruct(
                folder / "images", folder / "out", options
            ).verdict, closures
        unmapped = mock.patch.multiple(SceneMapper, run=lambda *_: [], try_harder=lambda *_: False)
        with unmapped, pytest.raises(pairpick.PairpickError, match="No model"):
            pairpick.reconstruct(folder / "images", folder / "out", options)
        return "", closures

    folder, (verdict, closing) = once(name, build)
    return (
        folder,
        verdict,
        set(map(tuple, closing)),
        rendered.SCENES[name](np.random.default_rng(0))[0],
    )


def judged(folder, order, **changes):
    """The graph under the photos' own numbers, and the findings under other numbers."""
    with open_database(folder / "out/database.db", unchanging=True) as database:
        names = sorted(database.ids())
        pairs = read_tried_pairs(database, names, folder)
        pairs = pairs.only(pairs.codes[pairs.inliers > 0])
        a, b = decode(pairs.codes)
        number = np.argsort(rendered.in_order(len(names), order))
        views = list(map(matched_views(database, names, pairs), range(len(a))))
    shots, unknown = np.abs(number[a] - number[b]) * 1.0, np.full(len(a), np.nan)
    graph = ViewGraph(
        len(names), a, b, pairs.inliers, shots, unknown, views.__getitem__, pairs.pose
    )
    with start_workers() as workers:
        return graph, judge(replace(graph, a=number[a], b=number[b], **changes), workers)


@pytest.mark.parametrize("name", [scene for scene in SCENES if NARROW not in scene.values])
def test_the_model_has_the_true_cameras(once, name):
    folder, verdict, _, cameras = mapped(once, name)
    model, true = load_model(folder / "out/sparse/0"), np.array([c.centre for c in cameras])
    assert len(model) == len(cameras) and verdict == "good"
    misses = pycolmap.estimate_sim3d(model.centres, true) * model.centres - true
    assert np.linalg.norm(misses, axis=1).max() < 0.15  # metres, in a yard of 10


@pytest.mark.slow
def test_a_false_start_on_a_wall_is_mended(once, tmp_path, monkeypatch):
    """Rounding decides which first photos lead astray, so several are tried."""
    folder, _, _, cameras = mapped(once, "copies")
    usual, true = SceneMapper.run, np.array([camera.centre for camera in cameras])

    def worst_miss(centres):
        return np.linalg.norm(pycolmap.estimate_sim3d(centres, true) * centres - true, axis=1).max()

    def astray(mapper):
        monkeypatch.setattr(SceneMapper, "run", usual)
        for image in (15, 7, 9):
            job = replace(mapper.job(), first_pair=(image, -1))
            models = mapper.builder.colmap.call(map_pairs, job)
            if sum(map(len, models)) == len(true) and worst_miss(models[0].centres) > 0.5:
                return models
        pytest.skip("no start leads astray on this processor")

    monkeypatch.setattr(SceneMapper, "run", astray)
    result = pairpick.reconstruct([], shutil.copytree(folder / "out", tmp_path / "out"), remap=True)
    assert worst_miss(np.array([pose.centre for pose in result.poses])) < 0.15


@pytest.mark.slow
def test_one_database_always_gives_one_model(once, tmp_path):
    folder = mapped(once, "copies")[0]
    for run in "12":
        pairpick.map_database(folder / "images", folder / "out/database.db", tmp_path / run)
    assert snapshot(tmp_path / "1/0") == snapshot(tmp_path / "2/0")


@pytest.mark.parametrize("name", SCENES)
def test_look_alikes_go_and_true_loops_stay_in_any_order(once, name):
    folder, _, closing, cameras = mapped(once, name)
    graph, _ = judged(folder, "in order")
    walls = [camera.points(step=4) for camera in cameras]

    def share_true(row):
        ends = zip((graph.a[row], graph.b[row]), graph.views(row), strict=True)
        one, two = (walls[n][tuple((view.points[:, ::-1] // 4).astype(int).T)] for n, view in ends)
        return np.mean(np.linalg.norm(one - two, axis=1) < 0.4)

    true = np.array(list(map(share_true, range(len(graph)))))
    loops = np.array([pair in closing for pair in zip(graph.a, graph.b, strict=True)])
    assert (true < 0.1).sum() > 10 if name in ("copies", "bent street") else loops.sum() > 3
    for order in rendered.ORDERS:
        aside = judged(folder, order)[1].contradicted
        assert aside[true < 0.1].sum() >= 0.95 * (true < 0.1).sum(), order
        assert aside[true > 0.9].mean() < 0.02 and aside[loops].sum() <= 0.1 * loops.sum(), order


def test_gps_that_is_stuck_changes_no_finding(once):
    graph, found = judged(folder := mapped(once, "copies")[0], "shuffled")
    stuck = judged(folder, "shuffled", metres=np.zeros(len(graph)))[1]
    assert found.contradicted.any() and (stuck.findings == found.findings).all()


def test_a_pair_that_a_model_has_cut_stays_out_of_the_skeleton(once):
    graph, found = judged(mapped(once, "copies")[0], "in order")
    cut = np.arange(len(graph)) == found.skeleton[0]
    with start_workers() as workers:
        again = judge(graph, workers, folding=cut)
    assert np.array_equal(again.findings == Finding.FOLDING, cut)
    assert found.skeleton[0] not in again.skeleton and len(again.skeleton) == len(found.skeleton)


@pytest.mark.parametrize("between", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_fold_that_only_the_model_shows_is_cut(tmp_path, between):
    """The look-alikes are the strongest pairs, and the names give no order."""
    rendered.write_scene("large copies", "in order", tmp_path)
    photos = np.random.default_rng(0).permutation(
        range(22) if between else [*range(6), *range(16, 22)]
    )
    (images := tmp_path / "shuffled").mkdir()
    for number, photo in enumerate(photos):
        (tmp_path / f"images/{photo:03}.jpg").rename(images / f"{number:02}.jpg")
    result = pairpick.reconstruct(
        images, tmp_path / "out", pairpick.MatchOptions(max_features=1200)
    )
    held = sorted(
        sorted(photos[int(name[:2])] for name in model.registered) for model in result.models
    )
    assert held == ([[*range(22)]] if between else [[*range(6)], [*range(16, 22)]])
    assert (between or "unfolded" in [reason.check for reason in result.reasons]) and len(
        result.look_alikes.pairs
    ) > 10
    assert pairpick.reconstruct([], tmp_path / "out").look_alikes == result.look_alikes
