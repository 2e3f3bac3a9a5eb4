"""People work in the folder of `reconstruct`, and must lose nothing there."""

import json
import shutil
import signal

import numpy as np
import pytest
from commands import attempt, in_new_process, ok, refused, snapshot
from databases import rows
from pictures import copy_of, render, save
from PIL import Image
from videos import save_video

import pairpick
from pairpick.sfm.backend.arrays import load_model

THEIRS = [
    "splat/output/point_cloud.ply",
    "sparse/aligned/images.bin",
    "sparse/0/mesh.ply",
    "index/notes.txt",
]
KILL_WHILE_PUBLISHING = """
import os, shutil, signal
moved, move = [], shutil.move
def dying(*arguments):
    moved.append(move(*arguments))
    if "sparse/0" in str(moved[-1]):
        os.kill(os.getpid(), signal.SIGKILL)
shutil.move = dying
"""


@pytest.fixture
def project(small, tmp_path):
    """A copy of the project, with a photo folder of its own, and the user's files in it."""
    out = shutil.copytree(small / "out", tmp_path / "out")
    record = json.loads((out / "project.json").read_text())
    record["inputs"] = {"": str(copy_of(small / "images", tmp_path / "images"))}
    (out / "project.json").write_text(json.dumps(record))
    for name in THEIRS:
        put(out / name)
    return out


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"the user's {path.name}")


def has_theirs(out):
    return all((out / name).read_text().startswith("the user's") for name in THEIRS)


def visible(folder):
    return {name: digest for name, digest in snapshot(folder).items() if not name.startswith(".")}


def centres(folder):
    model = load_model(folder)
    return dict(zip(model.names, model.centres, strict=True))


def test_a_remap_keeps_the_users_files_the_frame_and_the_model_before(project):
    before, points = centres(project / "sparse/0"), (project / "sparse/0/points3D.bin").read_bytes()
    (project / "splat/transforms.json").write_text("{}")
    said = ok("reconstruct", "-o", project, "--remap", "--seed", 3).err
    assert has_theirs(project) and (project / "previous/0/points3D.bin").read_bytes() == points
    assert (project / "splat/transforms.kept.json").read_text() == "{}" and "kept as" in said
    after, extent = centres(project / "sparse/0"), np.ptp(list(before.values()), axis=0).max()
    assert max(np.linalg.norm(after[name] - before[name]) for name in before) < 0.01 * extent


def test_new_photos_are_registered_and_the_old_cameras_stay_put(project, small):
    before = centres(project / "sparse/0")
    copy_of(small / "more", project.parent / "images")
    result = pairpick.reconstruct([], project)
    after = centres(project / "sparse/0")
    assert after.keys() - before.keys() == {"2.jpg", "7.jpg"} and result.verdict == "good"
    assert all(np.allclose(after[name], centre, atol=1e-9) for name, centre in before.items())
    # The settings of the first run still hold, and what is derived has followed.
    assert {row[1] for row in rows(project / "database.db", "keypoints")} == {500}
    assert len(json.loads((project / "splat/transforms.json").read_text())["frames"]) == 8
    assert f"vertex {result.models[0].points}\n".encode() in (project / "points.ply").read_bytes()
    assert has_theirs(project)


def test_a_run_without_a_model_or_on_the_wrong_photos_changes_nothing(project, pan):
    before = visible(project)
    result = attempt("reconstruct", "-o", project, "--include", "0.jpg", "--json")
    assert result.status == 1 and "Nothing was changed" in result.err
    assert json.loads(result.out)["verdict"] == "bad"
    assert "--overwrite" in refused("reconstruct", pan.images, "-o", project)
    assert visible(project) == before
    assert "Registered: 6 of 6" in ok("reconstruct", "-o", project).err
    assert not (project / "previous").exists()  # nothing had to be mapped again


@pytest.mark.slow
def test_a_flag_changes_just_that_setting_and_overwrite_forgets_all(project):
    def settings():
        return json.loads((project / "project.json").read_text())["settings"]

    said = ok("reconstruct", "-o", project, "--camera-model", "pinhole", "--exclude", "6.jpg").err
    assert "Camera: PINHOLE for 5 photos, as given" in said
    assert "worse than the previous model, with 5 photos against 6" in said
    chosen = {"camera_model": "PINHOLE", "exclude": ["6.jpg"]}
    assert settings() == chosen | {"splat": True, "max_features": 500}
    assert "worse" not in ok("reconstruct", "-o", project, "--no-splat").err
    assert settings() == chosen | {"max_features": 500} and not (project / "splat/images").exists()
    assert "Registered: 6 of 6" in ok("reconstruct", "-o", project, "--reset", "exclude").err
    ok("reconstruct", "-o", project, "--overwrite")
    assert settings() == {} and has_theirs(project)


@pytest.mark.slow
def test_what_is_damaged_or_replaced_is_kept_and_made_again(project):
    points = (project / "sparse/0/points3D.bin").read_bytes()[:99]
    (project / "sparse/0/points3D.bin").write_bytes(points)
    for name in ("project.json", "database.db"):
        put(project / name)
    assert "--overwrite" in refused("reconstruct", "-o", project)
    ok(
        "reconstruct",
        project.parent / "images",
        "-o",
        project,
        "--overwrite",
        "--max-features",
        500,
    )
    assert (project / "previous/0/points3D.bin").read_bytes() == points
    assert (project / "database.kept.db").read_text() == "the user's database.db"


@pytest.mark.slow
def test_a_remembered_list_may_name_a_photo_that_has_gone(project):
    (project.parent / "deny.txt").write_text("0.jpg 6.jpg\n1.jpg 5.jpg\n")
    ok("reconstruct", "-o", project, "--deny", project.parent / "deny.txt")
    before = centres(project / "sparse/0")
    (project.parent / "images/6.jpg").unlink()
    (project.parent / "images/3.jpg").rename(project.parent / "images/3b.jpg")
    assert "Registered: 5 of 5" in ok("reconstruct", "-o", project).err
    assert np.linalg.norm(centres(project / "sparse/0")["3b.jpg"] - before["3.jpg"]) < 0.2


@pytest.mark.slow
def test_a_kill_while_the_files_move_in_is_completed_by_the_next_run(project, small):
    copy_of(small / "more", project.parent / "images")
    result = in_new_process("reconstruct", "-o", project, before=KILL_WHILE_PUBLISHING)
    assert result.status == -signal.SIGKILL
    assert "Registered: 8 of 8" in ok("reconstruct", "-o", project).err
    assert len(centres(project / "previous/0")) == 6 and has_theirs(project)


@pytest.mark.slow
def test_a_broken_video_costs_neither_the_frames_before_nor_the_files_among_them(tmp_path):
    frames = [pixels[::2, ::2] for pixels in render(20, 0.15)[1]]
    out = "-o", tmp_path / "out", "--max-features", 500
    ok("reconstruct", save_video(tmp_path / "walk.mp4", frames), *out)
    put(tmp_path / "out/images/walk/notes.txt")
    before = visible(tmp_path / "out")
    (tmp_path / "other.mp4").write_text("no video")
    assert "is not a video" in refused("reconstruct", tmp_path / "other.mp4", *out)
    assert visible(tmp_path / "out") == before
    other = save_video(tmp_path / "other.mp4", [frame[::-1] for frame in frames])
    assert "--overwrite" in refused("reconstruct", other, *out)
    ok("reconstruct", tmp_path / "out/images/walk", *out)  # the frames themselves, as photos
    ok("reconstruct", *out, "--remap")
    assert {name for name in before if "walk" in name} <= visible(tmp_path / "out").keys()


def test_frames_leaves_a_photo_that_is_named_like_one(tmp_path):
    frames = [pixels[::4, ::4] for pixels in render(8)[1]]
    ok("frames", video := save_video(tmp_path / "walk.mp4", frames), "-o", tmp_path / "frames")
    photo = save(Image.fromarray(frames[0]), tmp_path / "frames/20240612_101500.jpg")
    ok("frames", save_video(video, frames[:2]), "-o", tmp_path / "frames")
    assert photo.exists() and len(list(photo.parent.glob("0*.jpg"))) <= 2


def test_a_failed_first_run_leaves_the_guard_on(small, tmp_path):
    one = copy_of(small / "images", tmp_path / "one", 1)
    assert "No model could be made" in attempt("reconstruct", one, "-o", tmp_path / "out").err
    put(tmp_path / "out/sparse/0/images.bin")
    assert "not from `reconstruct`" in refused(
        "reconstruct", small / "images", "-o", tmp_path / "out"
    )


def test_map_replaces_only_its_own_files(small, tmp_path):
    database = shutil.copy(small / "out/database.db", tmp_path / "db")
    command = "map", small / "images", "--project", database, "-o", tmp_path / "sparse"
    ok(*command)
    for name in THEIRS[1:3]:
        put(tmp_path / name)
    ok(*command)
    assert all((tmp_path / name).exists() for name in THEIRS[1:3])


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_no_sequence_of_commands_loses_a_file_or_the_last_good_model(project, small, pan, seed):
    random, images = np.random.default_rng(seed), project.parent / "images"
    commands = [
        ["--remap"],
        ["--splat"],
        ["--no-splat"],
        ["--include", "0.jpg"],
        ["--max-pairs", 1],
        ["--max-pairs", 100],
        [pan.images],
        [images, project.parent / "missing.mp4"],
        ["--camera-model", "fish"],
    ]
    places = ["sparse/0", "sparse/1", "previous/0", "splat/images", "index", "."]
    theirs, good = set(THEIRS), (project / "sparse/0/points3D.bin").read_bytes()
    for step in range(7):
        put(project / (name := f"{random.choice(places)}/{step}.bin"))
        theirs.add(name)
        if random.random() < 0.3:
            copy_of(small / "more", images, random.integers(1, 3))
        result = attempt("reconstruct", "-o", project, *commands[random.integers(len(commands))])
        if result.status == 0:
            good = (project / "sparse/0/points3D.bin").read_bytes()
        assert all((project / name).read_text().startswith("the user's") for name in theirs)
        assert good in [path.read_bytes() for path in project.glob("*/0/points3D.bin")]
