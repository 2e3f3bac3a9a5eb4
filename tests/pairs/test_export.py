import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unicodedata import normalize
from xml.etree import ElementTree

import numpy as np
import pycolmap
import pytest
from commands import exported, ok, pairs_in, refused, snapshot, unordered
from databases import extracted, match, rows, tried
from kapture.converter.colmap.import_colmap import import_colmap
from kapture.io.csv import kapture_to_dir, table_from_file
from kapture.io.records import TransferAction
from pictures import copy_of, strip

ODD_NAMES = ["a b.jpg", "#1.jpg", "c,d.jpg", "=1+1.jpg", "x/e.jpg", "y/e.jpg", "x-e.jpg", "é&.jpg"]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    ok("build-index", strip(folder / "images", ODD_NAMES), "-o", folder / "index")
    return folder / "index"


@pytest.fixture
def expected(pan, tmp_path):
    return exported(pan.index, tmp_path / "expected.txt", "-k", 3)


def written(pan, tmp_path, format, *flags):
    result = ok("export", pan.index, "-o", tmp_path / "out", "-k", 3, "--format", format, *flags)
    assert str(tmp_path / "out") in result.err.splitlines()[-1].removeprefix("Next: ")
    return (tmp_path / "out").read_bytes().decode()


def database_of(path, names):
    with pycolmap.Database.open(path) as database:
        camera = pycolmap.Camera(model="SIMPLE_PINHOLE", width=9, height=9, params=[9, 4, 4])
        for name in names:
            database.write_image(pycolmap.Image(name=name, camera_id=database.write_camera(camera)))
    return path


def test_hloc_gets_two_words_a_line_and_nothing_else(pan, tmp_path, expected):
    assert written(pan, tmp_path, "hloc") == "".join(f"{a} {b}\n" for a, b in expected)


def test_kapture_reads_its_list(pan, tmp_path, expected):
    written(pan, tmp_path, "kapture")
    with (tmp_path / "out").open() as file:
        rows = list(table_from_file(file))
    assert [(a, b) for a, b, _ in rows] == expected
    assert float(rows[0][2]) > float(rows[-1][2])


def test_micmac_gets_both_directions(pan, tmp_path, expected):
    root = ElementTree.fromstring(written(pan, tmp_path, "micmac"))
    assert root.tag == "SauvegardeNamedRel"
    couples = [tuple(couple.text.split(" ")) for couple in root.iter("Cple")]
    assert sorted(couples) == sorted(expected + [pair[::-1] for pair in expected])


def test_csv_and_json_carry_score_and_reason(pan, tmp_path, expected):
    listed = json.loads(written(pan, tmp_path, "json"))
    assert [(pair["image_a"], pair["image_b"]) for pair in listed] == expected
    rows = csv.DictReader(written(pan, tmp_path, "csv").splitlines())
    assert [row | {n: float(row[n]) for n in ("score", "chance")} for row in rows] == listed
    assert all(pair["score"] > 0 and pair["reason"] for pair in listed)


def test_odd_names_stay_text_in_csv(odd, tmp_path):
    ok("export", odd, "-o", tmp_path / "out", "--format", "csv")
    rows = list(csv.reader((tmp_path / "out").read_text().splitlines()))[1:]
    assert {name for row in rows for name in row[:2]} == set(ODD_NAMES) ^ {"=1+1.jpg", "'=1+1.jpg"}


def openmvg_project(ids):
    views = [{"id_view": id, "local_path": "", "filename": name} for name, id in ids.items()]
    wrapped = [{"key": v["id_view"], "value": {"ptr_wrapper": {"data": v}}} for v in views]
    return {"root_path": "/moved/images", "views": wrapped}


def meshroom_project(ids):
    return {"views": [{"viewId": str(id), "path": f"C:\\photos\\{n}"} for n, id in ids.items()]}


@pytest.mark.parametrize(
    ("format", "project", "most"),
    [("openmvg", openmvg_project, 12), ("meshroom", meshroom_project, 2**31)],
)
def test_ids_come_from_the_project(pan, tmp_path, expected, format, project, most):
    names = sorted(path.name for path in pan.images.iterdir())
    ids = np.random.default_rng(0).choice(most, 12, replace=False).tolist()
    (tmp_path / "project").write_text(json.dumps(project(dict(zip(names, ids, strict=True)))))
    text = written(pan, tmp_path, format, "--project", tmp_path / "project")
    lines = [[names[ids.index(int(id))] for id in line.split(" ")] for line in text.splitlines()]
    assert len({line[0] for line in lines}) == len(lines) < 12
    pairs = [(line[0], other) for line in lines for other in line[1:]]
    assert len(pairs) == len(expected) and unordered(pairs) == unordered(expected)
    export = "export", pan.index, "-o", tmp_path / "out", "--format", format
    assert "pass --project" in refused(*export)
    assert "line 1, is not JSON" in refused(*export, "--project", pan.labels)
    (tmp_path / "project").write_text(json.dumps(project({names[0]: float("inf")})))
    assert "no list of views" in refused(*export, "--project", tmp_path / "project")


@pytest.mark.parametrize(
    ("format", "bad"),
    [
        ("colmap", {"a b.jpg", "#1.jpg"}),
        ("hloc", {"a b.jpg", "#1.jpg", "x/e.jpg", "x-e.jpg"}),
        ("kapture", {"#1.jpg", "c,d.jpg"}),
        ("micmac", set()),  # it names the folders
    ],
)
def test_names_that_a_format_cannot_hold(odd, tmp_path, format, bad):
    export = "export", odd, "-o", tmp_path / "out", "--format", format
    message = refused(*export)
    assert {name for name in ODD_NAMES if repr(name) in message} == bad
    assert not (tmp_path / "out").exists()
    ok(*export, "--safe-names", tmp_path / "safe")
    originals = json.loads((tmp_path / "safe.names.json").read_text())
    assert sorted(originals.values()) == sorted(ODD_NAMES)
    photos = snapshot(odd.parent / "images")
    assert snapshot(tmp_path / "safe") == {safe: photos[name] for safe, name in originals.items()}


def test_colmap_reads_the_safe_tree_and_every_pair(odd, tmp_path):
    pairs = exported(odd, tmp_path / "pairs.txt", "--safe-names", tmp_path / "safe")
    match(database := extracted(tmp_path / "safe", tmp_path / "db"), tmp_path / "pairs.txt")
    assert tried(database).keys() == unordered(pairs) and len(pairs) == 28


def test_safe_names_never_touch_other_files(odd, pan, tmp_path):
    shutil.copytree(pan.images, tmp_path / "mine")
    export = "export", odd, "-o", tmp_path / "out", "--safe-names"
    assert "holds other files" in refused(*export, tmp_path / "mine")
    assert "overlaps the photo folder" in refused(*export, odd.parent / "images" / "safe")


def test_a_mismatch_shows_both_spellings_and_the_prefix(pan, tmp_path):
    project = database_of(tmp_path / "db", [f"raw/f{n:02}.jpg" for n in range(12)])
    export = "export", pan.index, "-o", tmp_path / "out", "--project", project
    message = refused(*export)
    assert all(part in message for part in ("'f00.jpg'", "'raw/f00.jpg'", "--prefix 'raw/'"))
    assert not (tmp_path / "out").exists()
    ok(*export, "--prefix", "raw/")
    assert pairs_in(tmp_path / "out")[0][0].startswith("raw/f")


def test_another_unicode_form_is_a_mismatch(odd, tmp_path):
    project = database_of(tmp_path / "db", ["x/e.jpg", normalize("NFD", "é&.jpg")])
    message = refused("export", odd, "-o", tmp_path / "out", "--project", project)
    assert r"\xe9&" in message and r"e\u0301&" in message


def test_the_budget_goes_to_the_photos_that_the_project_has(pan, tmp_path):
    names = [f"f{n:02}.jpg" for n in range(7)]
    flags = "--project", database_of(tmp_path / "db", names), "--max-pairs", 15
    assert "left out: 5 ('f07.jpg'" in ok("export", pan.index, "-o", tmp_path / "out", *flags).err
    pairs = pairs_in(tmp_path / "out")
    assert len(pairs) == 15 and {name for pair in pairs for name in pair} == set(names)
    assert "also an input" in refused("export", pan.index, "-o", tmp_path / "db", *flags)
    for command in ("export", "report"):  # -o typed for --project
        assert "holds other data" in refused(command, pan.index, "-o", tmp_path / "db")
    flags = "-o", tmp_path / "out", "--project", pan.labels
    assert "as a COLMAP database" in refused("export", pan.index, *flags)


def test_the_next_lines_follow_their_programs_rules(pan, odd, tmp_path):
    def next_line(format, *flags):
        return ok("export", pan.index, "-o", tmp_path / format, "--format", format, *flags).err

    ids = {f"f{n:02}.jpg": n for n in range(12)}
    (project := tmp_path / "matches" / "scene.json").parent.mkdir()
    project.write_text(json.dumps(openmvg_project(ids)))
    assert f"-o {project.parent}/matches." in next_line("openmvg", "--project", project)
    project.write_text(json.dumps(meshroom_project(ids)))
    line = next_line("meshroom", "--project", project)
    assert "Next: mkdir -p features matches" in line and line.count("-d dspsift") == 2
    assert "--num_matched 11" in next_line("hloc-descriptors")
    assert "--features feats-" in next_line("hloc")
    flags = "-o", tmp_path / "odd.h5", "--format", "hloc-descriptors"
    assert "'a b.jpg'" in refused("export", odd, *flags)


def recipe(title):
    page = (Path(__file__).parents[2] / "docs/pipelines.md").read_text()
    return re.search(rf"\*\*{title}\*\*.*?```sh\n(.*?)```", page, re.S)[1]


@pytest.mark.slow
def test_the_kapture_recipe_runs_as_written(pan, tmp_path):
    images, dataset = copy_of(pan.images, tmp_path / "photos"), str(tmp_path / "dataset")
    ok("match", images, "--project", database := tmp_path / "all.db", "--max-features", 300)
    found = import_colmap(
        dataset, str(database), None, str(images), images_import_strategy=TransferAction.copy
    )
    kapture_to_dir(dataset, found)
    script = recipe("kapture").replace("-o pairs.csv", "-o pairs.csv --max-pairs 11")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert len(rows(tmp_path / "colmap.db", "matches")) == 11


def test_the_hloc_recipe_reads_the_files_that_hloc_writes():
    """hloc names them for its configurations, and the matches for the pair list too."""
    script = recipe("hloc")
    assert "--conf sift" in script and "--conf NN-ratio" in script
    assert "--features outputs/feats-sift.h5" in script
    assert "--matches outputs/feats-sift_matches-NN-mutual-ratio.8_pairs.h5" in script
