"""No command, and no mishap with the inputs, costs what an earlier run made."""

import itertools
import json
import os
import re
import shutil

import pytest
from commands import attempt, ok, refused, snapshot
from pictures import copy_of, exif_with, gps_tags, render, save, strip
from PIL import Image
from videos import save_video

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
        data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', text, re.S)[1])
        assert (page.parent / data["folder"]).samefile(images)
        assert data["positions"][5][:2] == pytest.approx([18.6, 55.6], abs=0.2)
