"""No command, and no mishap with the inputs, costs what an earlier run made."""

import itertools
import json
import os
import re
import shlex
import shutil

import pytest
from commands import attempt, ok, refused, snapshot
from pictures import copy_of, exif_with, gps_tags, render, save, strip
from PIL import Image
from videos import save_video

from pairpick.sfm.backend.arrays import load_model

COMMANDS = "reconstruct", "evaluate", "frames", "masks", "demo", "groups", "map"
QUICK = "--max-features", 500


@pytest.fixture(scope="module")
def video(once):
    return once("video", lambda to: str(save_video(to / "v.mp4", render(4)[1])))[0] / "v.mp4"


@pytest.fixture(scope="module")
def writers(once, small, pan, video):
    """Each command up to its folder, and a folder that it has filled."""
    images, project = small / "images", small / "out"
    commands = {
        "reconstruct": ("reconstruct", images, *QUICK, "-o"),
        "evaluate": ("evaluate", pan.index, "--truth", pan.labels, "-o"),
        "frames": ("frames", video, "-o"),
        "masks": ("export", pan.index, "-o", os.devnull, "--write-masks"),
        "demo": ("demo", "--no-mapping", "-o"),
        "groups": ("groups", pan.index, "-o"),
        "map": ("map", images, "--project", project / "database.db", "-o"),
    }

    def filled(name):
        return once(f"by-{name}", lambda to: ok(*commands[name], to / "out"))[0] / "out"

    return commands, filled


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(a, b, marks=pytest.mark.slow if "demo" in (a, b) or b == "reconstruct" else ())
        for a, b in itertools.permutations(COMMANDS, 2)
    ],
)
def test_a_command_leaves_the_results_of_every_other(writers, tmp_path, first, second):
    commands, filled = writers
    before = snapshot(folder := shutil.copytree(filled(first), tmp_path / "out"))
    result = attempt(*commands[second], folder)
    assert before.items() <= snapshot(folder).items(), result.err


def test_a_folder_with_the_one_ledger_of_old_stays_its_commands(pan, tmp_path):
    folder, evaluate = tmp_path / "out", ("evaluate", pan.index, "--truth", pan.labels, "-o")
    ok("groups", pan.index, "-o", folder)
    next(folder.glob(".pairpick-*.json")).rename(folder / ".pairpick-files.json")
    before = snapshot(folder)
    ok(*evaluate, folder)
    assert before.items() <= snapshot(folder).items()
    assert "Warning" not in ok("groups", pan.index, "-o", folder, "--max-pairs", 3).err


@pytest.mark.parametrize("inputs", [["in"], ["in/ground", "in/drone"]])
@pytest.mark.slow
def test_a_folder_that_is_empty_for_a_moment_cuts_no_model(small, tmp_path, inputs):
    copy_of(small / "images", ground := tmp_path / "in/ground")
    drone, out = copy_of(small / "more", tmp_path / "in/drone"), tmp_path / "m"
    ok("reconstruct", *(tmp_path / name for name in inputs), "-o", out, *QUICK)
    before = snapshot(out / "sparse")
    drone.rename(tmp_path / "away"), drone.mkdir()
    assert "--exclude drone" in refused("reconstruct", "-o", out)
    assert snapshot(out / "sparse") == before and not (out / "previous").exists()
    (ground / "0.jpg").rename(ground / "00.jpg")
    said = ok("reconstruct", "-o", out, "--exclude", "drone").err
    assert "1 renamed, 2 dropped" in said and "Registered: 6 of 6" in said


@pytest.mark.parametrize("name", ["images", "splat", "sparse"])
def test_a_link_leads_no_file_among_the_photos(small, video, tmp_path, name):
    photos, out = copy_of(small / "images", tmp_path / "photos"), tmp_path / "model"
    out.mkdir(), (out / name).symlink_to("../photos")
    refused("reconstruct", photos, video, "-o", out, "--splat")
    if name == "images":
        assert "photo folder" in refused("reconstruct", video, "-o", out)
    assert sorted(os.listdir(photos)) == sorted(os.listdir(small / "images"))


def test_no_mask_goes_through_a_link_among_the_photos(tmp_path):
    photos, masks = strip(tmp_path / "in", ["day/a.jpg", "day/b.jpg"]), tmp_path / "masks"
    command = "pairs", photos, "-o", tmp_path / "p", "--write-masks", masks
    ok(*command)
    shutil.rmtree(masks / "day"), (masks / "day").symlink_to(photos / "day")
    assert "photo folder" in refused(*command) and len(snapshot(photos)) == 2


def test_a_project_copied_without_its_hidden_files_is_one_still(small, tmp_path):
    out = shutil.copytree(small / "out", tmp_path / "out", ignore=shutil.ignore_patterns(".*"))
    before = snapshot(out / "sparse")
    assert "Located 2 of 2" in ok("locate", out, small / "more").err
    assert "Warning" not in ok("reconstruct", "-o", out).err
    assert snapshot(out / "sparse") == before


def test_locate_says_how_to_finish_a_project_that_is_half_written(small, tmp_path):
    out = shutil.copytree(small / "out", tmp_path / "out")
    (out / ".pairpick-journal.json").write_text('{"files": {}}')
    (out / "sparse/0/images.bin").unlink()
    assert "reconstruct -o" in refused("locate", out, small / "more")


def test_a_report_shows_no_absolute_path_and_no_position(tmp_path):
    for number, pixels in enumerate(render(6, step=0.6)[1]):
        tags = exif_with(gps=gps_tags(48.123456 + number / 1e4, 11.654321 + number**2 / 1e5))
        save(Image.fromarray(pixels).reduce(2), tmp_path / f"in/{number}.jpg", exif=tags)
    images, out = tmp_path / "in", tmp_path / "out"
    ok("reconstruct", images, "-o", out, *QUICK)
    ok("pairs", images, "-o", tmp_path / "p.txt", "--report", tmp_path / "a.html")
    ok("report", out / "index", "--project", out / "database.db", "-o", tmp_path / "b.html")
    for page in (out / "report.html", tmp_path / "a.html", tmp_path / "b.html"):
        text = page.read_text()
        assert not re.search(rf"48\.123|11\.654|{tmp_path}|bin/python", text)
        data = page_data(page)
        assert (page.parent / data["folder"]).samefile(images)
        assert data["positions"][5][:2] == pytest.approx([18.6, 55.6], abs=0.2)


def page_data(page):
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page.read_text(), re.S)[1])


def test_a_report_outside_the_photos_tree_names_no_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home/alice"))
    photos, page = strip(home / "trip", ["0.jpg", "1.jpg"]), tmp_path / "www/report.html"
    ok("pairs", photos, "-o", home / "p.txt", "--report", page, "--no-rerank")
    assert "alice" not in page.read_text() and page_data(page)["folder"].endswith("/trip")


def test_a_report_shows_the_list_that_pairs_wrote_and_its_command_writes_that(
    courtyard, tmp_path, monkeypatch
):
    index = shutil.copytree(courtyard.index, tmp_path / "index")
    monkeypatch.chdir(tmp_path)
    ok("pairs", courtyard.images, "--index", index, "--format", "hloc", "-k", 3, "-o", "pairs.txt")
    written = (tmp_path / "pairs.txt").read_text()
    ok("report", index, "-o", "report.html")
    data = page_data(tmp_path / "report.html")
    shown = [
        f"{data['names'][a]} {data['names'][b]}" for a, b in zip(data["a"], data["b"], strict=True)
    ]
    assert shown[: data["chosen"]] == written.splitlines()
    (tmp_path / "deny.txt").touch(), (tmp_path / "pairs.txt").unlink()
    ok(*shlex.split(data["commands"]["withMarks"])[1:])
    assert (tmp_path / "pairs.txt").read_text() == written


@pytest.mark.parametrize("file_is_kept", [True, False])
@pytest.mark.slow
def test_denied_pairs_stay_denied_when_a_project_gains_an_input(small, tmp_path, file_is_kept):
    out, denied = shutil.copytree(small / "out", tmp_path / "out"), tmp_path / "deny.txt"
    denied.write_text("0.jpg 1.jpg\n")
    ok("reconstruct", "-o", out, "--deny", denied, "--no-splat")
    file_is_kept or denied.unlink()
    for inputs in ([small / "images", small / "more"], []):
        assert "Warning" not in ok("reconstruct", *inputs, "-o", out).err
        assert json.loads((out / "project.json").read_text())["denied"] == [
            ["images/0.jpg", "images/1.jpg"]
        ]


@pytest.mark.slow
def test_an_excluded_photo_leaves_no_name_in_a_project(small, tmp_path):
    photos, out = copy_of(small / "images", tmp_path / "in"), tmp_path / "out"
    shutil.copy(small / "more/2.jpg", photos / "secret.jpg")
    ok("reconstruct", photos, "-o", out, *QUICK)
    ok("reconstruct", "-o", out, "--exclude", "sec*")
    assert load_model(out / "previous/0").names == sorted(os.listdir(small / "images"))
    assert not [p for p in out.rglob("*") if p.is_file() and b"secret" in p.read_bytes()]
    assert (
        '"photos": 6' in ok("reconstruct", photos, "-o", out, "--overwrite", "--json", *QUICK).out
    )


@pytest.mark.slow
def test_a_scene_keeps_its_number_and_a_users_mesh_stays_with_it(two_scenes, tmp_path):
    photos, out = shutil.copytree(two_scenes / "images", tmp_path / "in"), tmp_path / "out"
    later = [(photos / f"a/{n}.jpg").rename(tmp_path / f"{n}.jpg") for n in (0, 4, 5)]
    shutil.copy(two_scenes / "late.jpg", photos / "b/35.jpg")

    def scenes(*flags):
        result = json.loads(ok("reconstruct", photos, "-o", out, "--json", *flags).out)
        assert "worse" not in [reason["check"] for reason in result["reasons"]] or flags[1:] == (
            "b",
        )
        return [(model["registered"][0][0], len(model["registered"])) for model in result["models"]]

    assert scenes("--max-features", 600) == [("b", 5), ("a", 3)]
    for number, scene in enumerate("ba"):
        (out / f"sparse/{number}/mesh.ply").write_text(scene)
    for path in later:
        path.rename(photos / "a" / path.name)
    assert scenes() == scenes("--remap") == [("b", 5), ("a", 6)]
    assert scenes("--exclude", "b") == [("a", 6)]
    assert [(out / f"{f}/0/mesh.ply").read_text() for f in ("sparse", "previous")] == ["a", "b"]
