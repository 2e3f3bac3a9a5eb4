"""A photo that the user left out stays out: of later runs, and of every command that we print."""

import json
import re
import shlex
import shutil
import sys
from contextlib import chdir

import pytest
import walk
from commands import attempt, ok, pairs_in
from pictures import strip

import pairpick
from pairpick.cli import cli
from pairpick.colmap.database import open_database
from pairpick.store.catalog import read_index

NAMES = ["open/0.jpg", "open/1.jpg", "private/2.jpg", "other/3.jpg"]
FEW = walk.FEW.split()


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """For indexes alone, so that the networks' weights are not fetched again."""
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("pairpick.runtime.outputs.user_cache_path", lambda _: cache)


def listed(path):
    return {name for pair in pairs_in(path) for name in pair}


def commands_on(page):
    data = re.search(r'id="data">(.*?)</script>', page.read_text(), re.DOTALL)[1]
    return json.loads(data)["commands"]


def run_as_printed(text):
    if text.startswith("colmap"):  # it matches a list, and takes in no photo of its own
        assert "feature_extractor" not in text
        return None
    first, _, rest = text.partition(" && ")
    words = shlex.split(first)
    assert words[0] == "pairpick" or words[:3] == [sys.executable, "-m", "pairpick"], text
    result = attempt(*words[1 if words[0] == "pairpick" else 3 :])
    assert result.status in (0, 3), result.err  # so few photos may give a bad model
    return run_as_printed(rest) if rest else result


def in_database(path):
    """The photos' file names, and the verified pairs of those."""
    with open_database(path) as database:
        names = {image: name.rpartition("/")[2] for image, name in database.names().items()}
        verified = (pair for pair in database.tried_pairs() if len(pair.inliers))
        return set(names.values()), {frozenset((names[p.id_a], names[p.id_b])) for p in verified}


def test_excludes_add_up_until_they_are_reset(tmp_path):
    command = "pairs", strip(tmp_path / "in", NAMES), "-o", tmp_path / "p"
    ok(*command, "--exclude", "private")
    ok(*command, "--exclude", "other")
    assert listed(tmp_path / "p") == set(NAMES[:2])
    ok(*command, "--reset", "exclude", "--exclude", "other")
    assert listed(tmp_path / "p") == set(NAMES[:3])


@pytest.mark.parametrize("typed", ["in/private", "./in/private/", "{}/in/private", "in/priv*"])
def test_an_exclude_may_be_typed_as_a_path(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    strip(tmp_path / "in", [*NAMES, "open/private/4.jpg"])
    ok("pairs", "in", "-o", "p", "--exclude", typed.format(tmp_path))
    assert listed(tmp_path / "p") == {*NAMES, "open/private/4.jpg"} - {"private/2.jpg"}


@pytest.mark.parametrize("first_output", ["in/p", "in/q", "p"])
def test_an_index_in_the_cache_follows_its_photos(tmp_path, first_output):
    photos, more = strip(tmp_path / "in", NAMES), strip(tmp_path / "more", ["9.jpg"], seed=3)
    ok("pairs", photos, "-o", tmp_path / first_output, "--exclude", "private")
    if first_output == "p":  # the folder of the list, and of its index, becomes the input
        ok("pairs", tmp_path, "-o", tmp_path / "p")
        assert "private" not in (tmp_path / "p").read_text()
        return
    ok("pairs", photos, more, "-o", photos / "p")
    assert listed(photos / "p") == {"more/9.jpg", *(f"in/{n}" for n in NAMES if n[0] != "p")}
    moved = photos.rename(tmp_path / "moved")
    ok("pairs", moved, "-o", moved / "p")
    assert listed(moved / "p") == set(NAMES) - {"private/2.jpg"}


@pytest.fixture
def heap(once, tmp_path, monkeypatch):
    """Five photos of a walk on two days, with a private one and the family's among them."""
    source = walk.workspace(once)
    places = {"2024/day1": "012", "day2": "34", "2024/day1/private": "5", "family": "6"}
    for folder, numbers in places.items():
        (tmp_path / "all" / folder).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            shutil.copy(next(source.glob(f"*s/{number}.jpg")), tmp_path / "all" / folder)
    (tmp_path / "wrong.txt").write_text("2024/day1/0.jpg 2024/day1/1.jpg\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


WANTED, DENIED = {f"{n}.jpg" for n in range(5)}, frozenset({"0.jpg", "1.jpg"})
PHOTOS, DENY = "all/2024/day1 all/day2 --exclude 2024/day1/private", "--deny wrong.txt"
INDEXED, MATCHED = f"build-index {PHOTOS} -o i", f"match {PHOTOS} {DENY} --project d.db --index i"
# For each command that can be told to leave something out, the lines that lead up to it.
STARTS = {
    "build-index": [INDEXED],
    "pairs": [f"pairs {PHOTOS} {DENY} -o p.txt --report r.html"],
    "match": [MATCHED],
    "reconstruct": [f"reconstruct {PHOTOS} {DENY} -o model {walk.FEW}"],
    "export": [INDEXED, f"export i {DENY} -o p.txt"],
    "report": [MATCHED, f"report i {DENY} -o r.html --project d.db"],
    "groups": [INDEXED, f"groups i {DENY} -o groups"],
    "repair": [f"{MATCHED} --max-pairs 4", f"repair i {DENY} --project d.db -o p.txt"],
    "query": [
        "build-index all -o i",
        "query i all/day2 -o p.txt --exclude private --exclude family",
    ],
}


def test_every_command_that_can_leave_something_out_is_walked():
    flags = {name: {flag.name for flag in own.params} for name, own in cli.commands.items()}
    assert STARTS.keys() == {name for name in flags if flags[name] & {"exclude", "deny"}}


@pytest.mark.slow
@pytest.mark.parametrize("command", STARTS)
def test_each_printed_command_takes_the_same_photos_and_rules(heap, command):
    result = [ok(*line.split()) for line in STARTS[command]][-1]
    for page in sorted(heap.rglob("*.html")):
        names = "day1" if page.parent.name == "model" else "2024/day1"
        (page.parent / "deny.txt").write_text(f"{names}/0.jpg {names}/1.jpg\n")  # as it is saved
        with chdir(page.parent):
            assert len(list(map(run_as_printed, commands_on(page).values()))) >= 2
    while result and (printed := re.search(r"^Next: (.*)", result.err, re.MULTILINE)):
        result = run_as_printed(printed[1])

    for database in heap.rglob("*.db"):
        photos, verified = in_database(database)
        assert photos == WANTED and len(verified) >= 3
        assert DENIED not in verified or command == "build-index"
    kinds = ".txt", ".html", ".db", ".bin"
    results = [p for p in heap.rglob("*") if p.suffix in kinds and p.name != "wrong.txt"]
    assert results and not [p for p in results if re.search(rb"/[56]\.jpg", p.read_bytes())]


@pytest.mark.parametrize("inputs", [["all/day2", "all/family"], ["all/2024/day1/[01].jpg"]])
@pytest.mark.slow
def test_the_page_among_the_photos_names_a_model_outside_them(heap, monkeypatch, inputs):
    given = [path for pattern in inputs for path in sorted(heap.glob(pattern))]
    monkeypatch.chdir(folder := given[0] if given[0].is_dir() else given[0].parent)
    index = pairpick.write_pairs(given, "p", report="r.html").index
    wanted = {name.rpartition("/")[2] for name in read_index(heap / index).photos.names}
    words = shlex.split(commands_on(folder / "r.html")["toModel"])
    attempt(*words[1:], *FEW)  # whether so few photos give a model is beside the point
    assert in_database(folder.parent / "model/database.db")[0] == wanted
    (folder / "deny.txt").touch()
    run_as_printed(commands_on(folder / "r.html")["withMarks"])


@pytest.mark.slow
def test_a_project_that_starts_afresh_on_moved_photos_leaves_out_the_same(heap):
    ok("reconstruct", "all", "-o", "m", "--exclude", "private", *FEW)
    ok("reconstruct", "-o", "m", "--exclude", "family", "--deny", "wrong.txt")
    (heap / "all").rename(heap / "new")
    ok("reconstruct", "new", "-o", "m", "--overwrite", *FEW)
    photos, verified = in_database(heap / "m/database.db")
    assert photos == WANTED and DENIED not in verified


def test_hloc_is_given_a_folder_of_only_the_listed_photos(heap):
    ok(*INDEXED.split(), "--model", "resnet18")
    said = ok("export", "i", "--format", "hloc", "-o", "p.txt").err
    words = shlex.split(run_as_printed(said.partition("Next: ")[2]).err.partition("Next: ")[2])
    assert len(list((heap / words[words.index("--image_dir") + 1]).rglob("*.jpg"))) == len(WANTED)


@pytest.mark.slow
def test_a_photo_that_a_database_has_already_is_kept_from_the_mapper(heap):
    ok("match", "all", "--project", "d.db", *FEW)
    assert any("5.jpg" in pair for pair in in_database(heap / "d.db")[1])
    ok("match", "all", "--project", "d.db", "--exclude", "private", *FEW)
    assert pairpick.restore("d.db") == 0
    ok("labels", "--source", "colmap", "--project", "d.db", "-o", "labels.txt")
    assert "private" not in (heap / "labels.txt").read_text()
    [model] = pairpick.map_database("all", "d.db", "sparse").models
    assert len(model.registered) == 6 and not any("private" in name for name in model.registered)
