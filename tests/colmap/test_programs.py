"""Against the `colmap` program on the PATH, whichever version that is."""

import os
import shutil
import subprocess

import pycolmap
import pytest
from commands import ok, pairs_in
from databases import rows
from pictures import copy_of, exif_with, gps_tags, render, save
from PIL import ExifTags, Image

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("colmap"), reason="needs COLMAP"),
]
HEADLESS = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}


def shell(command, folder):
    done = subprocess.run(
        command, shell=True, cwd=folder, env=HEADLESS, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


def run_next(result, folder):
    shell(result.err.splitlines()[-1].removeprefix("Next: "), folder)


def mapped_by_colmap(database, images, folder):
    (folder / "theirs").mkdir()
    shell(
        f"colmap mapper --database_path {database} --image_path {images} --output_path theirs",
        folder,
    )
    return pycolmap.Reconstruction(folder / "theirs" / "0").num_reg_images()


def layout(database):
    tables = [row for row in rows(database, "sqlite_master") if "pairpick" not in row[1]]
    return tables, rows(database, "pragma_user_version")


@pytest.fixture(scope="module")
def images(once):
    def build(folder):
        # A corner and a focal length: on one flat wall, the mapper's result is a matter of luck.
        for number, pixels in enumerate(render(6)[1]):
            tags = exif_with(gps=gps_tags(50 + number / 1e5, 8) | {6: 100.0})
            tags[ExifTags.Base.Model] = "one camera"
            tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 30
            save(Image.fromarray(pixels), folder / f"{number}.jpg", quality=95, exif=tags)

    return once("six", build)[0]


def test_a_users_database_keeps_its_layout_and_its_colmap_goes_on_with_it(images, tmp_path):
    photos, database = copy_of(images, tmp_path / "photos", 4), tmp_path / "database.db"
    run_next(ok("pairs", photos, "-o", tmp_path / "pairs.txt"), tmp_path)
    assert len(rows(database, "two_view_geometries")) == len(pairs_in(tmp_path / "pairs.txt")) == 6
    before = layout(database)
    result = ok("match", copy_of(images, photos), "--project", database, "--max-features", 1000)
    run_next(result, tmp_path)
    assert pycolmap.Reconstruction(tmp_path / "sparse" / "0").num_reg_images() == 6
    assert layout(database) == before and len(rows(database, "two_view_geometries")) == 15
    assert mapped_by_colmap(database, photos, tmp_path) == 6


@pytest.mark.parametrize("command", ["match", "reconstruct"])
def test_our_databases_work_there_and_in_pycolmap(images, tmp_path, command):
    database = tmp_path / "out" / "database.db"
    target = ("--project", database) if command == "match" else ("-o", tmp_path / "out")
    ok(command, images, *target, "--max-features", 1000)
    with pycolmap.Database.open(shutil.copy(database, tmp_path / "upgraded.db")) as upgraded:
        assert upgraded.num_verified_image_pairs() == 15
        assert [round(prior.position[1]) for prior in upgraded.read_all_pose_priors()] == [8] * 6
    assert mapped_by_colmap(database, images, tmp_path) == 6
    if command == "reconstruct":
        shell("colmap model_analyzer --path out/sparse/0", tmp_path)


def test_the_line_after_repair_runs(images, tmp_path):
    project = "--project", tmp_path / "db"
    ok("match", images, *project, "--max-features", 500, "--max-pairs", 5)
    run_next(
        ok("repair", tmp_path / "db.pairpick", *project, "-o", tmp_path / "more.txt"), tmp_path
    )
    assert (
        len(rows(tmp_path / "db", "two_view_geometries"))
        == 5 + len(pairs_in(tmp_path / "more.txt"))
        > 5
    )
