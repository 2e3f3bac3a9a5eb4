"""An index's inputs may vanish, move or be joined by others. Nothing is lost, and nothing leaks."""

import re
import shlex
import shutil

import numpy as np
import pytest
from commands import attempt, exported, ok, refused, snapshot, unordered
from pictures import save, strip
from PIL import Image

import pairpick
from pairpick.store.catalog import read_index

NAMES = ["day1/0.jpg", "day1/1.jpg", "day1/private/2.jpg", "day2/3.jpg", "day2/4.jpg"]
QUICK = "--model", "resnet18"


@pytest.fixture
def photos(tmp_path):
    return strip(tmp_path / "in", NAMES)


def names_in(index):
    return read_index(index).photos.names


@pytest.mark.parametrize("way", ["empty", "dangling"])
@pytest.mark.parametrize("command", ["build-index", "pairs", "match"])
@pytest.mark.slow
def test_an_input_that_is_not_mounted_erases_nothing(photos, tmp_path, command, way):
    index = tmp_path / "index"
    both = way == "empty" and command != "match"
    inputs = [photos / "day1", photos / "day2"] if both else [photos]
    ok("build-index", *inputs, "-o", index, *QUICK)
    before, away = snapshot(index), (photos / "day2").rename(tmp_path / "away")
    (photos / "day2").mkdir() if way == "empty" else (photos / "day2").symlink_to(away / "gone")
    output = {
        "build-index": ["-o", index],
        "pairs": ["-o", tmp_path / "p", "--index", index],
        "match": ["--project", tmp_path / "db", "--index", index],
    }[command]
    assert "--exclude day2" in refused(command, *inputs, *output)
    assert before.items() <= snapshot(index).items() and len(names_in(index)) == 5
    assert "2 dropped" in ok("build-index", *inputs, "-o", index, "--exclude", "day2").err


def test_an_input_that_is_no_longer_named_is_dropped(photos, tmp_path):
    ok("build-index", photos / "day1", photos / "day2", "-o", tmp_path / "i", *QUICK)
    shutil.rmtree(photos / "day2")
    assert "2 dropped" in ok("build-index", photos / "day1", "-o", tmp_path / "i").err


def test_unrelated_folders_under_the_same_parent_replace_no_index(photos, tmp_path):
    strip(photos, ["x1/0.jpg", "x2/1.jpg"], seed=20)
    ok("build-index", photos / "day1", photos / "day2", "-o", tmp_path / "i", *QUICK)
    assert "--overwrite" in refused(
        "build-index", photos / "x1", photos / "x2", "-o", tmp_path / "i"
    )
    assert len(names_in(tmp_path / "i")) == 5


@pytest.mark.parametrize("glob", ["private", "day1/private", "d*1/private/2.jpg"])
def test_an_exclusion_follows_its_photos_through_every_move(photos, tmp_path, glob):
    index = tmp_path / "index"
    ok("build-index", photos, "-o", index, "--exclude", glob, *QUICK)
    for inputs, count in (([photos / "day1"], 2), ([photos / "day1", photos / "day2"], 4)):
        for _ in range(2):
            ok("build-index", *inputs, "-o", index)
            assert len(names_in(index)) == count
    (photos / "day1").rename(photos / "monday")
    ok("build-index", photos.rename(tmp_path / "moved"), "-o", index)
    assert names_in(index) == ["day2/3.jpg", "day2/4.jpg", "monday/0.jpg", "monday/1.jpg"]


@pytest.mark.parametrize("damaged", ["shard-*", "catalog-*", "*.json"])
def test_the_remedy_for_a_damaged_index_keeps_private_photos_out(photos, tmp_path, damaged):
    build = "build-index", photos, "-o", tmp_path / "index"
    ok(*build, "--exclude", "private", *QUICK)
    next((tmp_path / "index").glob(damaged)).write_bytes(b"{")
    assert "--overwrite" in refused(*build)
    ok(*build, "--overwrite", *QUICK)
    assert len(names_in(tmp_path / "index")) == 4


def test_lists_and_masks_still_name_their_photos_when_an_input_is_added(photos, tmp_path):
    index, listed, denied = tmp_path / "index", tmp_path / "list.txt", tmp_path / "deny.txt"
    listed.write_text("0.jpg\n1.jpg\nprivate/2.jpg\n"), denied.write_text("0.jpg 1.jpg\n")
    mask = Image.new("L", (320, 240), 255)
    mask.paste(0, (0, 0, 160, 240))
    save(mask, tmp_path / "masks/0.jpg.png")
    flags = "--image-list", listed, "--masks", tmp_path / "masks", *QUICK
    ok("build-index", photos / "day1", "-o", index, *flags)
    ok("build-index", photos / "day1", photos / "day2", "-o", index)
    assert names_in(index) == NAMES[:3]
    [(_, features)] = read_index(index).photos.features(np.array([0]))
    assert features.keypoints[:, 0].min() > 120
    pairs = unordered(exported(index, tmp_path / "p", "--deny", denied))
    assert pairs == unordered([NAMES[1:3], NAMES[0:3:2]])


def test_an_index_whose_photos_are_all_deleted_can_be_emptied(photos, tmp_path):
    build = "build-index", photos, "-o", (index := tmp_path / "index")
    ok(*build, *QUICK)
    shutil.rmtree(photos), photos.mkdir()
    assert "build-index --overwrite" in refused(*build)
    assert "Photos: 0" in ok(*build, "--overwrite").err
    assert not list(index.glob("*.h5")) and "empty" in refused("info", index)
    ok("build-index", strip(photos, NAMES[:2], seed=9), "-o", index, *QUICK)


@pytest.mark.parametrize(
    "words",
    [
        "export INDEX -o OUT --min-chance 0.5",
        "export INDEX -o OUT --format json --overlap",
        "query INDEX --min-chance 0.5",
        "query INDEX PHOTOS --min-chance 0.5",
        "save-model INDEX -o OUT",
    ],
)
@pytest.mark.slow
def test_a_remedy_that_names_a_command_mends_its_error(pan, tmp_path, words):
    places = {
        "INDEX": tmp_path / "index",
        "OUT": tmp_path / "out",
        "PHOTOS": pan.images / "f01.jpg",
    }
    ok("build-index", pan.images, "-o", places["INDEX"], "--no-rerank", *QUICK)
    command = [places.get(word, word) for word in words.split()]
    [remedy] = re.findall("`(.*?)`", refused(*command))
    ok(*shlex.split(remedy), pan.images, "-o", places["INDEX"])
    assert attempt(*command).status == 0


def test_a_switch_that_a_program_sets_overrules_the_remembered_one(photos, tmp_path):
    for value in (False, True, False):
        options = pairpick.BuildOptions(rerank=value, keep_fixed=value, model="resnet18")
        info = pairpick.build_index(photos, tmp_path / "index", options)
        assert info.rerank == value == ("--keep-fixed" in info.flags)
