"""Heaps, rigs, movers and uneven light."""

import json
import shutil
import subprocess

import cv2
import numpy as np
import pycolmap
import pytest
from commands import ok, refused, snapshot
from pictures import mural, murals, render, save, strip
from PIL import Image
from scipy.spatial.transform import Rotation

import pairpick
from pairpick import MatchOptions
from pairpick.colmap.database import open_database
from pairpick.demo.scene import RenderCamera, photograph
from pairpick.runtime.workers import start_workers
from pairpick.sfm.backend.arrays import load_model
from pairpick.sfm.matching import matcher
from pairpick.sfm.matching.hard_views import evenly_lit
from pairpick.sfm.matching.shots import possible_shots

FEW = MatchOptions(max_features=600)
TURN, OFFSET = Rotation.from_euler("Y", 0.5).as_matrix(), np.array([0.3, 0, 0])


def test_each_scene_of_a_heap_is_judged_located_grown_and_splatted(two_scenes, tmp_path):
    root = shutil.copytree(two_scenes, tmp_path / "heap")
    out, before = root / "out", load_model(root / "out/sparse/1")
    assert {name[0] for name in before.names} == {"b"}
    assert pairpick.locate(out, root / "late.jpg")[0].model == 1
    shutil.copy(root / "late.jpg", root / "images/b/9.jpg")
    result = pairpick.reconstruct(root / "images", out, splat=True)
    assert [(len(m.registered), m.verdict) for m in result.models] == [(6, "good"), (5, "good")]
    assert result.verdict == "good"
    np.testing.assert_allclose(load_model(out / "sparse/1").centres[:4], before.centres, atol=1e-9)
    assert len(json.loads((out / "splat-1/transforms.json").read_text())["frames"]) == 5
    assert (out / "points-1.ply").exists() and (out / "sparse/frame-1.json").exists()


@pytest.fixture(scope="module")
def rigged(once):
    def build(folder):
        for shot, (camera, pixels) in enumerate(zip(*render(5), strict=True)):
            other = RenderCamera(camera.centre + camera.rotation @ OFFSET, camera.rotation @ TURN)
            for name, own in (("left", pixels), ("right", photograph(other, murals()))):
                save(Image.fromarray(own).reduce(2), folder / f"in/{name}/{shot}.jpg", quality=95)
        return ok("reconstruct", folder / "in", "-o", folder / "out", "--max-features", 600).err

    return once("rig", build)


def test_a_rig_is_found_unasked_and_keeps_its_baseline(rigged):
    assert "Rig: 2 cameras keep their places through 5 shots" in rigged[1]
    found = pycolmap.Reconstruction(rigged[0] / "out/sparse/0")
    assert (found.num_rigs(), found.num_frames(), found.num_cameras()) == (1, 5, 2)
    left, right = load_model(rigged[0] / "out/sparse/0").centres.reshape(2, 5, 3)
    baselines, true = np.linalg.norm(left - right, axis=1), [c.centre for c in render(5)[0]]
    scale = np.linalg.norm(true[4] - true[0]) / np.linalg.norm(left[4] - left[0])
    assert np.ptp(baselines) < 1e-6 and scale * baselines[0] == pytest.approx(0.3, rel=0.1)


@pytest.mark.slow
def test_a_rig_file_gives_the_scale_and_a_rerun_changes_nothing(rigged, tmp_path):
    root = shutil.copytree(rigged[0], tmp_path / "rig")
    turn = Rotation.from_matrix(TURN.T).as_quat(scalar_first=True).tolist()
    right = {"cam_from_rig_rotation": turn, "cam_from_rig_translation": (-TURN.T @ OFFSET).tolist()}
    cameras = [{"image_prefix": "left/", "ref_sensor": True}, {"image_prefix": "right/", **right}]
    (config := tmp_path / "rig.json").write_text(json.dumps([{"cameras": cameras}]))
    command = "reconstruct", root / "in", "-o", root / "out"
    assert "in the units of the rig's file" in ok(*command, "--rig-config", config).err
    left, true = load_model(root / "out/sparse/0").centres[:5], [c.centre for c in render(5)[0]]
    assert np.linalg.norm(left[4] - left[0]) == pytest.approx(
        np.linalg.norm(true[4] - true[0]), rel=0.05
    )
    before = snapshot(root / "out/sparse")
    ok(*command, "--splat")
    assert snapshot(root / "out/sparse") == before and (root / "out/splat/transforms.json").exists()
    cameras[1]["cam_from_rig_translation"] = (-TURN.T @ OFFSET / 1000).tolist()
    config.write_text(json.dumps([{"cameras": cameras}]))
    assert "in the units of the rig's file" in ok(*command, "--no-splat").err
    left, right = load_model(root / "out/sparse/0").centres.reshape(2, 5, 3)
    assert np.linalg.norm(left - right, axis=1) == pytest.approx(np.linalg.norm(OFFSET) / 1000)
    config.write_text(json.dumps([{"cameras": [{"image_prefix": "cam0/"}]}]))
    assert "no photo's name starts so" in refused(*command)
    cameras[1]["cam_from_rig_translation"][0] = None
    config.write_text(json.dumps([{"cameras": cameras}]))
    assert "'right/' is not all numbers" in refused(*command)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("colmap"), reason="needs colmap")
def test_colmaps_program_opens_a_rigs_model(rigged):
    command = ["colmap", "model_analyzer", "--path", rigged[0] / "out/sparse/0"]
    said = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Registered images: 10" in said.stdout + said.stderr


@pytest.mark.slow
def test_two_walks_with_the_same_names_are_no_rig(tmp_path):
    photos = render(8)[1]
    for name, numbers in (("a", (0, 2, 4, 6)), ("b", (7, 1, 5, 3))):
        for shot, number in enumerate(numbers):
            save(
                Image.fromarray(photos[number]).reduce(2),
                tmp_path / f"in/{name}/{shot}.jpg",
                quality=95,
            )
    [model] = pairpick.reconstruct(tmp_path / "in", tmp_path / "out", FEW).models
    assert (len(model.registered), model.cameras, model.rig) == (8, 2, "")


@pytest.mark.parametrize(
    "pattern", ["cam{c}/{s}.jpg", "pano{s}_{c}.jpg", "c{c}/c{c}_{s}.jpg", "view{c}-{s}.png"]
)
def test_shots_are_read_from_folders_or_names(pattern):
    names = [pattern.format(c=camera, s=10 + shot) for shot in range(4) for camera in range(3)]
    tables = [table.tolist() for table in possible_shots(names, np.arange(12))]
    assert np.arange(12).reshape(4, 3).tolist() in tables


def test_rig_says_when_it_finds_no_shots(tmp_path):
    images = strip(tmp_path / "in", ["a.jpg", "b.jpg"])
    assert "--rig finds no shots" in ok("pairs", images, "-o", tmp_path / "p", "--rig").err


@pytest.mark.slow
def test_the_scene_wins_over_a_body_that_keeps_pace(tmp_path):
    (cameras, photos), body = render(7), mural(50, 300, 200)
    for number, pixels in enumerate(photos):
        (photo := Image.fromarray(pixels)).paste(body, (20 + 45 * number, 270 - 9 * number))
        save(photo, tmp_path / f"in/{number}.jpg", quality=95)
    pairpick.reconstruct(tmp_path / "in", tmp_path / "out", MatchOptions(max_features=1500))
    model = load_model(tmp_path / "out/sparse/0")
    found, true = (
        model.rotations[6] @ model.rotations[0].T,
        cameras[6].rotation.T @ cameras[0].rotation,
    )
    assert len(model) == 7 and Rotation.from_matrix(found @ true.T).magnitude() < np.radians(1)


def test_a_torch_is_no_overlay_and_its_dark_rim_is_lifted(courtyard, tmp_path):
    y, x = np.mgrid[:480, :640]
    light = 0.12 + 1.1 / (1 + np.exp((np.hypot(x - 320, y - 240) / 640 - 0.25) / 0.03))
    for path in sorted(courtyard.images.iterdir())[::3]:
        plain = np.asarray(Image.open(path))
        lit = (plain * light[..., None]).clip(0, 255).astype(np.uint8)
        save(Image.fromarray(lit), tmp_path / "in" / path.name, quality=95)
    ok("pairs", tmp_path / "in", "-o", tmp_path / "p", "--index", tmp_path / "index")
    assert pairpick.info(tmp_path / "index").with_fixed_content == 0
    plain, lit = (cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY) for photo in (plain, lit))
    assert evenly_lit(plain) is plain and evenly_lit(lit)[:, :60].mean() > 4 * lit[:, :60].mean()


def test_a_project_keeps_its_denied_pairs_when_their_file_is_deleted(small, tmp_path):
    out = shutil.copytree(small / "out", tmp_path / "out")
    (deny := tmp_path / "deny.txt").write_text("0.jpg 1.jpg\n")
    ok("reconstruct", "-o", out, "--deny", deny, "--no-splat")
    before = snapshot(out / "sparse")
    deny.unlink()
    ok("reconstruct", "-o", out)
    assert json.loads((out / "project.json").read_text())["denied"] == [["0.jpg", "1.jpg"]]
    assert snapshot(out / "sparse") == before


def test_matching_in_batches_in_torch_equals_the_plain_one(small, monkeypatch):
    pairs, found = [(1, 2), (1, 3), (2, 3), (2, 4), (5, 6)], []
    monkeypatch.setattr(matcher, "GPU_PAIRS", 2)
    with open_database(small / "out/database.db", True) as database, start_workers() as workers:
        for accelerators in ((), ("cpu",)):
            monkeypatch.setattr(matcher, "ACCELERATORS", accelerators)
            geometries = matcher.Matcher(workers, "cpu", 500).geometries(database, pairs, False)
            found.append([geometry.matches.tolist() for geometry in geometries])
    assert found[0] == found[1] and min(map(len, found[0])) > 30


@pytest.mark.slow
def test_a_rig_file_gives_each_camera_its_lens(rigged, tmp_path):
    focal = load_model(rigged[0] / "out/sparse/0").camera(0).focal
    lens = {"camera_model_name": "PINHOLE", "camera_params": [focal, focal, 161, 119]}
    cameras = [{"image_prefix": "left/", "ref_sensor": True}, {"image_prefix": "right/", **lens}]
    (config := tmp_path / "rig.json").write_text(json.dumps([{"cameras": cameras}]))
    command = "reconstruct", rigged[0] / "in", "-o", tmp_path / "out", "--rig-config", config
    ok(*command, "--max-features", 600)
    model = load_model(tmp_path / "out/sparse/0")
    assert (model.camera(0).model, model.camera(9).model) == ("SIMPLE_RADIAL", "PINHOLE")
    assert model.camera(9).params[2:] == (161, 119)
    config.write_text(config.read_text().replace(", 119", ""))
    assert "camera_params has 3 numbers" in refused(*command)
