import json
import shutil
import signal
from dataclasses import replace

import numpy as np
import pycolmap
import pytest
from commands import attempt, in_new_process, ok, refused, snapshot
from databases import rows
from pictures import copy_of, mural, murals, render, save
from PIL import Image
from scipy.spatial.transform import Rotation
from videos import save_video

import pairpick
from pairpick.demo.scene import FOCAL, RenderCamera, paint, photograph, walk
from pairpick.sfm.backend.arrays import load_model

QUICK = "--max-features", 700
KILL_WHILE_MATCHING = """
import os, signal
from pairpick.sfm.backend.writing import Writer
from pairpick.sfm.matching import database_builder
database_builder.COMMIT_PAIRS, added, add = 4, [], Writer.add_geometry
def dying(*arguments):
    added.append(add(*arguments))
    if len(added) == 10:
        os.kill(os.getpid(), signal.SIGKILL)
Writer.add_geometry = dying
"""


@pytest.fixture
def again(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "again")


def registered(folder):
    model = pycolmap.Reconstruction(folder / "sparse" / "0")
    return {image.name: image.camera_id for image in model.images.values()}


def test_the_model_has_the_true_cameras(built):
    model = pycolmap.Reconstruction(built[0] / "out" / "sparse" / "0")
    images = [model.find_image_with_name(f"day 1/v.{n}.jpg") for n in range(8)]
    assert len({image.camera_id for image in images}) == 2  # the sideways file has another size
    assert images[0].camera.focal_length == pytest.approx(FOCAL, rel=0.03)
    found = np.array([image.projection_center() for image in images])
    true = np.array([camera.centre for camera in render(8)[0]])
    aligned = pycolmap.estimate_sim3d(found, true) * found
    assert np.abs(aligned - true).max() < 0.03  # metres
    assert np.std([point.color for point in model.points3D.values()]) > 20


def test_the_verdict_names_what_was_left_out_and_why(built):
    for line in (
        "Registered: 8 of 10 photos, from 2 cameras",
        "Models: 1\n",
        "Reprojection error: 0.",
        "Left out, blank: 1 ('cap.jpg')",
        "Left out, the file is empty: 1 ('empty.jpg')",
    ):
        assert line in built[1]
    assert "cap.jpg" in (built[0] / "out" / "report.html").read_text()


@pytest.mark.slow
def test_a_second_run_does_only_what_has_changed(again):
    images, out, stages = again / "images", again / "out", {}
    options = pairpick.MatchOptions(max_features=700)

    def rerun():
        stages.clear()
        return pairpick.reconstruct(
            images, out, options, progress=lambda s, _, n: stages.update({s: n})
        )

    assert len(rerun().models[0].registered) == 8
    assert not {"Finding features", "Matching", "Mapping"} & stages.keys()
    (images / "day 1/v.0.jpg").unlink()
    (images / "day 1/v.1.jpg").rename(images / "day 1/v.01.jpg")
    save(Image.fromarray(render(9)[1][8]), images / "day 1/v.8.jpg")
    expected = ["01", *"2345678"]
    assert rerun().models[0].registered == [f"day 1/v.{n}.jpg" for n in expected]
    assert stages["Finding features"] == 1 and len(set(registered(out).values())) == 2
    assert len(rows(out / "database.db", "images")) == 9


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_model(built, again):
    shutil.rmtree(again / "out")
    command = "reconstruct", again / "images", "-o", again / "out", *QUICK
    assert in_new_process(*command, before=KILL_WHILE_MATCHING).status == -signal.SIGKILL
    assert len(rows(again / "out/.pairpick-work/database.db", "two_view_geometries")) == 8
    ok("reconstruct", "-o", again / "out")
    assert registered(again / "out") == registered(built[0] / "out")
    for table in ("cameras", "two_view_geometries"):
        assert rows(again / "out/database.db", table) == rows(built[0] / "out/database.db", table)


@pytest.mark.slow
def test_a_video_beside_a_folder_gets_one_camera_of_its_own(built, tmp_path):
    photos = copy_of(built[0] / "images/day 1", tmp_path / "stills", 3)
    video = save_video(tmp_path / "walk.mp4", [f[::2, ::2] for f in render(20, 0.15)[1]])
    before = snapshot(photos)
    result = pairpick.reconstruct(
        [photos, video], tmp_path / "out", pairpick.MatchOptions(max_features=700)
    )
    found = registered(tmp_path / "out")
    frames = {found[f"walk/{name}"] for name in result.videos[0].names}
    assert len(frames) == 1 and found["stills/v.0.jpg"] not in frames and result.left_out == []
    assert snapshot(photos) == before


@pytest.mark.slow
def test_a_model_in_pieces_is_matched_across_the_cuts_and_mapped_again(tmp_path, monkeypatch):
    from pairpick.core.edges import Edges
    from pairpick.sfm.mapping.scene_mapper import SceneMapper

    def two_halves(index, outcomes, choice, match, *_):
        a, b = np.triu_indices(12, 1)
        return match(Edges(a, b).take(a // 6 == b // 6), outcomes)

    def counted(*arguments):
        sizes.append(list(map(len, models := mapping(*arguments))))
        return models

    sizes, mapping = [], SceneMapper.run
    monkeypatch.setattr("pairpick.sfm.matching.pair_matching.run_rounds", two_halves)
    monkeypatch.setattr(SceneMapper, "run", counted)
    for number, pixels in enumerate(render(12)[1]):
        save(Image.fromarray(pixels), tmp_path / "images" / f"{number:02}.jpg")
    ok("reconstruct", tmp_path / "images", "-o", tmp_path / "out", *QUICK)
    assert (sizes[0], sizes[-1]) == ([6, 6], [12])


@pytest.mark.slow
def test_a_model_that_contradicts_its_matches_is_mapped_again(small, tmp_path, monkeypatch):
    from pairpick.sfm.mapping.scene_mapper import SceneMapper

    def spoilt_once(*arguments):
        [model] = mapping(*arguments)
        seeds.append(arguments[0].job().seed)
        if len(seeds) == 1:
            model = replace(model, centres=model.centres[::-1]).only(np.ones(6, bool), 2)
        return [model]

    seeds, mapping = [], SceneMapper.run
    monkeypatch.setattr(SceneMapper, "run", spoilt_once)
    monkeypatch.setattr("pairpick.sfm.mapping.remedies.zooming", lambda *_: {})
    said = ok("reconstruct", small / "images", "-o", tmp_path / "out", "--max-features", 500).err
    assert seeds == [0, 1] and "Verdict: good" in said


def test_what_would_be_lost_or_cannot_work_gets_one_line(pan, tmp_path):
    (theirs := tmp_path / "theirs" / "sparse").mkdir(parents=True)
    out = "-o", tmp_path / "out"
    for cause, *arguments in (
        ("inside the photo folder", pan.images, "-o", pan.images / "out"),
        ("not from `reconstruct`", pan.images, "-o", theirs.parent),
        ("is one photo", pan.images / "f00.jpg", *out),
        ("does not exist", pan.images, tmp_path / "missing.mp4", *out),
        ("Unknown camera model", pan.images, *out, "--camera-model", "fish"),
        ("takes f, cx, cy, k", pan.images, *out, "--camera-params", "300,160"),
        ("give numbers", pan.images, *out, "--camera-params", "wide"),
    ):
        assert cause in refused("reconstruct", *arguments) and not out[1].exists()
    result = attempt("reconstruct", copy_of(pan.images, tmp_path / "one", 1), *out)
    assert result.status == 1 and "No model could be made" in result.err


@pytest.mark.slow
def test_a_turn_on_the_spot_is_bad_and_says_so_in_its_exit_status(tmp_path):
    for number, yaw in enumerate(np.linspace(-0.3, 0.3, 6)):
        camera = RenderCamera(
            np.array([1, -2, 1.0]), Rotation.from_euler("YX", [yaw, yaw**2]).as_matrix()
        )
        save(Image.fromarray(photograph(camera, murals())).reduce(2), tmp_path / f"in/{number}.jpg")
    result = attempt("reconstruct", tmp_path / "in", "-o", tmp_path / "out", "--json")
    said = json.loads(result.out)
    assert result.status != 0 and (said["verdict"], said["reasons"][0]["check"]) == ("bad", "depth")


@pytest.mark.slow
def test_a_tiny_budget_or_a_list_is_blamed_and_not_the_photos(small, tmp_path):
    said = attempt("reconstruct", small / "images", "-o", tmp_path / "out", "--max-pairs", 2).err
    assert "without --max-pairs" in said and "add photos" not in said.lower()
    (tmp_path / "deny.txt").write_text("".join(f"6.jpg {n}.jpg\n" for n in (0, 1, 3, 4, 5)))
    flags = "--max-pairs", 99, "--deny", tmp_path / "deny.txt"
    assert "by the pairs that you denied" in ok("reconstruct", "-o", tmp_path / "out", *flags).err


@pytest.mark.slow
def test_a_zoom_gets_a_focal_length_a_photo_unless_a_flag_forbids_it(tmp_path):
    focals = np.linspace(480, 760, 8)
    for number, (camera, focal) in enumerate(zip(render(8)[0], focals, strict=True)):
        pixels = photograph(replace(camera, focal=focal), murals())
        save(Image.fromarray(pixels), tmp_path / f"in/{number}.jpg", quality=95)
    result = pairpick.reconstruct(
        tmp_path / "in", tmp_path / "out", pairpick.MatchOptions(max_features=900)
    )
    assert "the lens zooms" in result.cameras[0] and result.verdict == "good"
    np.testing.assert_allclose([pose.focal for pose in result.poses], focals, rtol=0.05)
    forced = attempt("reconstruct", "-o", tmp_path / "out", "--cameras", "single")
    assert forced.status == 3 and "The lens zooms" in forced.err


def test_a_photo_whose_features_are_spent_elsewhere_is_placed_by_the_second_try(tmp_path):
    for number, pixels in enumerate(render(6)[1]):
        if number == 5:  # half hidden by something busy
            pixels = np.hstack([pixels[:, :320], np.asarray(mural(3, 640, 960).reduce(2))])
        save(Image.fromarray(pixels), tmp_path / f"in/{number}.jpg", quality=95)
    options, stages = pairpick.MatchOptions(max_features=100, cameras="single"), set()
    result = pairpick.reconstruct(
        tmp_path / "in", tmp_path / "out", options, progress=lambda stage, *_: stages.add(stage)
    )
    assert "Finding more features" in stages and result.left_out == []


@pytest.mark.slow
def test_the_demos_walls_are_straight_and_stand_upright(courtyard, tmp_path):
    result = pairpick.reconstruct(courtyard.images, tmp_path / "out")
    random = np.random.default_rng(0)
    for _ in range(6):
        paint(random)
    true = np.array([camera.centre for camera in walk(48, random)])[
        np.argsort(random.permutation(48))
    ]
    move = pycolmap.estimate_sim3d([pose.centre for pose in result.poses], true)
    x, y, z = (move * load_model(tmp_path / "out/sparse/0").points).T
    off_the_walls = np.abs([np.abs(x) - 5, y, np.abs(z) - 5]).min(0)  # metres
    assert result.verdict == "good" and np.percentile(off_the_walls, 90) < 0.06
    assert -move.rotation.matrix()[1, 2] > np.cos(np.radians(1))
