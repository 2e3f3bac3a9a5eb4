import csv
import json
import shutil

import pytest
from commands import exported, ok, pairs_in, refused, snapshot, unordered
from databases import extracted, match
from pictures import mural, save, strip
from PIL import Image

import pairpick

LARGE, SMALL = [f"b/{n}.jpg" for n in range(14)], [f"a/{n}.jpg" for n in range(8)]
STRAYS = ["x copy.jpg", "x.jpg", "y.jpg"]


@pytest.fixture(scope="module")
def heap(once):
    def build(folder):
        images = strip(strip(folder / "images", LARGE, 100), SMALL, 200)
        shutil.copy(save(mural(1), images / "x.jpg"), images / "x copy.jpg")
        save(mural(2), images / "y.jpg")
        ok("build-index", images, "-o", folder / "index")

    return once("two walls", build)[0]


def lines(path):
    return path.read_text().splitlines()


def test_each_group_gets_its_photos_and_pairs_and_a_copy_is_no_group(heap, tmp_path):
    assert "group 2: 'a/0.jpg'" in ok("groups", heap / "index", "-o", tmp_path).err
    assert [lines(tmp_path / f"group-0{n}.txt") for n in (1, 2)] == [LARGE, SMALL]
    assert sorted(lines(tmp_path / "unplaced.txt")) == STRAYS
    assert {name for pair in pairs_in(tmp_path / "group-02.pairs.txt") for name in pair} == {*SMALL}
    assert len(list(tmp_path.glob("*.txt"))) == 5


def test_with_a_project_the_groups_are_those_verified(pan, tmp_path):
    (tmp_path / "pairs").write_text("f00.jpg f01.jpg\nf05.jpg f06.jpg\nf06.jpg f07.jpg\n")
    match(database := extracted(pan.images, tmp_path / "db", 500), tmp_path / "pairs")
    found = pairpick.write_groups(pan.index, tmp_path / "out", project=database)
    assert found.members == [["f05.jpg", "f06.jpg", "f07.jpg"], ["f00.jpg", "f01.jpg"]]
    ok("groups", pan.index, "-o", tmp_path / "out")  # one group now, so the second's files go
    assert not list(tmp_path.glob("out/group-02*")) and lines(tmp_path / "out/unplaced.txt") == []


def test_an_image_list_chooses_without_touching_the_index(heap, tmp_path):
    ok("groups", heap / "index", "-o", tmp_path)
    before = snapshot(heap / "index")
    pairs = exported(heap / "index", tmp_path / "p", "--image-list", tmp_path / "group-02.txt")
    assert len(unordered(pairs)) == 28 and {name for pair in pairs for name in pair} == {*SMALL}
    assert snapshot(heap / "index") == before


def test_the_default_list_leaves_out_hopeless_pairs_and_min_chance_more(heap, tmp_path):
    export = "export", heap / "index", "-o", tmp_path / "p", "--format"
    ok(*export, "json")
    listed = json.loads((tmp_path / "p").read_text())
    assert sum(p["image_a"][0] != p["image_b"][0] for p in listed) <= 0.05 * len(listed)
    ok(*export, "csv", "--min-chance", 0.8)
    sure = [float(row["chance"]) for row in csv.DictReader(lines(tmp_path / "p"))]
    assert min(sure) >= 0.8 and 40 < len(sure) < len(listed)
    assert "--min-chance" in refused(*export, "csv", "--min-chance", 80)


@pytest.fixture
def close_up(tmp_path):
    wall = mural(5, 1400, 900)
    for number in range(4):
        save(wall.crop((100 * number, 0, 1100 + 100 * number, 900)), tmp_path / f"in/{number}.jpg")
    detail = wall.crop((500, 400, 750, 587)).resize((640, 480), Image.Resampling.BICUBIC)
    save(detail, tmp_path / "in/detail.jpg")
    return tmp_path / "in"


def test_a_closer_look_places_a_close_up_that_thumbnails_miss(close_up, tmp_path, monkeypatch):
    assert pairpick.build_index(close_up, tmp_path / "close").verdict.groups == [5]
    monkeypatch.setattr("pairpick.comparison.second_check.TRIES", 0)
    assert pairpick.build_index(close_up, tmp_path / "quick").verdict.groups == [4]


def test_an_index_grows_beside_a_pair_from_a_closer_look(close_up, tmp_path, monkeypatch):
    monkeypatch.setattr("pairpick.ranking.growth.FIRST_FEW", 0)
    monkeypatch.setattr("pairpick.embedding.fc7.FEWEST_PAIRS", 1)
    options = pairpick.BuildOptions(exclude="3.jpg")
    assert pairpick.build_index(close_up, tmp_path / "index", options).verdict.groups == [4]
    assert pairpick.build_index(close_up, tmp_path / "index", reset="exclude").verdict.groups == [5]


def test_photos_that_colmap_may_not_read_get_a_warning_or_copies(tmp_path):
    images = strip(tmp_path / "in", ["0.jpg", "1.webp", "2.heic"])
    command = "pairs", images, "-o", tmp_path / "p"
    assert "may not decode '1.webp', '2.heic'" in ok(*command).err
    assert "Warning" not in ok(*command, "--safe-names", tmp_path / "safe", "--convert").err
    assert {Image.open(path).format for path in tmp_path.glob("safe/*")} == {"JPEG"}
    assert ("1.webp.jpg", "2.heic.jpg") in pairs_in(tmp_path / "p")
