import shlex
import shutil
import sys

import pytest
from commands import attempt, ok, pairs_in, refused, unordered
from databases import extracted, match, tried, verified
from pictures import copy_of, save, strip
from PIL import Image


@pytest.fixture(scope="module")
def features(pan, tmp_path_factory):
    return extracted(pan.images, tmp_path_factory.mktemp("features") / "db")


@pytest.fixture
def split(features, tmp_path):
    """Each half of the pan is a chain, and one hopeless pair was tried between them."""
    chains = [(n, n + 1) for n in range(11) if n != 5]
    lines = [f"f{a:02}.jpg f{b:02}.jpg\n" for a, b in [*chains, (0, 11)]]
    (tmp_path / "first.txt").write_text("".join(lines))
    match(database := shutil.copy(features, tmp_path / "db"), tmp_path / "first.txt")
    return database


def test_repair_joins_a_split_model_then_runs_dry(pan, split, tmp_path):
    repair = "repair", pan.index, "--project", split, "-o", tmp_path / "more.txt"
    result = ok(*repair, "--max-pairs", 3)
    assert "Groups: 2 (6, 6 photos)" in result.err and "across cuts" in result.err
    assert pairs_in(tmp_path / "more.txt")[0] == ("f05.jpg", "f06.jpg")
    for _ in range(8):
        assert not unordered(pairs_in(tmp_path / "more.txt")) & tried(split).keys()
        match(split, tmp_path / "more.txt")
        if "Nothing promising is left" in (result := ok(*repair)).err:
            break
    assert "Nothing promising is left" in result.err and "Groups: 1 (12 photos)" in result.err
    assert {frozenset((f"f{n:02}.jpg", f"f{n + 2:02}.jpg")) for n in range(10)} <= verified(split)


def test_repair_keeps_to_a_deny_list(pan, split, tmp_path):
    (tmp_path / "deny.txt").write_text("f06.jpg f05.jpg")
    flags = "--project", split, "-o", tmp_path / "more.txt", "--deny", tmp_path / "deny.txt"
    ok("repair", pan.index, *flags)
    proposed = unordered(pairs_in(tmp_path / "more.txt"))
    assert {"f05.jpg", "f06.jpg"} not in proposed and {"f04.jpg", "f06.jpg"} in proposed


def test_repair_needs_matches(pan, features, tmp_path):
    flags = "--project", features, "-o", tmp_path / "more.txt"
    assert "no matched pairs" in refused("repair", pan.index, *flags)


def test_labels_from_a_database_mark_failures_with_zero(split, tmp_path):
    ok("labels", "--source", "colmap", "--project", split, "-o", tmp_path / "labels.txt")
    rows = map(str.split, (tmp_path / "labels.txt").read_text().splitlines())
    strengths = {frozenset((a, b)): int(strength) for a, b, strength in rows}
    assert strengths == tried(split) and strengths[frozenset(("f00.jpg", "f11.jpg"))] == 0


@pytest.mark.slow
def test_match_fills_and_extends_a_database(tmp_path):
    names = [f"{n:02}.jpg" for n in range(30)]
    everything = strip(tmp_path / "all", names, step=90)
    images, database = copy_of(everything, tmp_path / "images", 24), tmp_path / "db"
    command = "match", images, "--project", database, "--max-features", 512
    ok(*command, "--max-pairs", 30)
    assert len(tried(database)) == 30
    copy_of(everything, images)
    assert "Groups: 1 (30 photos)" in ok(*command).err
    near = {frozenset((a, b)) for n, a in enumerate(names) for b in names[n + 1 : n + 3]}
    assert near <= verified(database) and len(tried(database)) < 435 / 2


def test_match_refuses_a_database_of_other_names_or_among_the_photos(pan, features, tmp_path):
    images = copy_of(pan.images, tmp_path / "images" / "day1").parent
    assert "Names differ" in refused("match", images, "--project", features)
    assert "inside the photo folder" in refused("match", images, "--project", images / "db")


@pytest.mark.parametrize("count", [1, 2, 3])
def test_match_repair_and_report_on_a_few_photos(pan, tmp_path, count):
    project = "--project", tmp_path / "db"
    ok("match", copy_of(pan.images, tmp_path / "images", count), *project)
    assert len(verified(tmp_path / "db")) == count * (count - 1) // 2
    ok("report", tmp_path / "db.pairpick", *project, "-o", tmp_path / "report.html")
    result = attempt("repair", tmp_path / "db.pairpick", *project, "-o", tmp_path / "more.txt")
    assert ("Nothing promising" if count > 1 else "no matched pairs") in result.err


def test_without_colmap_the_next_lines_are_pairpicks_own(pan, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    result = ok("export", pan.index, "-o", "pairs.txt", "--max-pairs", 4)
    words = shlex.split(result.err.splitlines()[-1])
    assert words[:4] == ["Next:", sys.executable, "-m", "pairpick"]
    ok(*words[4:])
    assert tried(tmp_path / "database.db").keys() == unordered(pairs_in(tmp_path / "pairs.txt"))


def test_match_keeps_the_photos_that_have_no_mask(pan, tmp_path):
    save(Image.new("L", (320, 240), 255), tmp_path / "masks" / "f01.jpg.png")
    images = copy_of(pan.images, tmp_path / "images", 3)
    ok("match", images, "--project", tmp_path / "db", "--masks", tmp_path / "masks")
    assert len(verified(tmp_path / "db")) == 3
