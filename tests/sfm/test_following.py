"""The database of `match` follows its photos and its flags."""

import shutil

import numpy as np
import pycolmap
import pytest
from commands import ok
from databases import extracted, rows, verified
from pictures import copy_of, exif_with, gps_tags, mural, save
from PIL import Image

import pairpick

QUICK = "--max-features", 500


@pytest.fixture
def matched(once, small, tmp_path):
    """Six photos, their database, and the command that made it."""
    made = once("matched", lambda to: ok("match", small / "images", "--project", to / "db", *QUICK))
    photos = copy_of(small / "images", tmp_path / "in")
    database = shutil.copyfile(made[0] / "db", tmp_path / "db")
    return photos, database, ("match", photos, "--project", database, *QUICK)


def test_a_replaced_a_renamed_and_a_deleted_photo(matched, tmp_path):
    photos, database, command = matched
    save(mural(3, 400, 300), photos / "0.jpg")
    (photos / "3.jpg").rename(photos / "33.jpg")
    ok(*command)
    assert len(rows(database, "images")) == 6
    assert set().union(*verified(database)) == {"1.jpg", "33.jpg", "4.jpg", "5.jpg", "6.jpg"}
    assert {row[2:4] for row in rows(database, "cameras")} == {(320, 240), (400, 300)}
    (photos / "6.jpg").unlink()
    with pytest.warns(pairpick.PairpickWarning, match="6.jpg"):
        result = pairpick.map_database(photos, database, tmp_path / "sparse")
    assert result.photos == 5 and len(result.models[0].registered) == 4


def test_camera_params_reach_a_database_that_exists(matched):
    _, database, command = matched
    before = verified(database)
    ok(*command, "--camera-params", "281,160,120,0")
    ok(*command)
    assert {np.frombuffer(row[4])[0] for row in rows(database, "cameras")} == {281}
    assert len(verified(database)) >= len(before) - 1 > 8


def test_the_newest_colmap_adds_a_photo_and_maps(matched, small):
    photos, database, _ = matched
    shutil.copy(small / "more/2.jpg", photos)
    pycolmap.match_exhaustive(extracted(photos, database, 500))
    assert len(rows(database, "frame_data")) == 7
    assert pycolmap.incremental_mapping(database, photos, photos.parent)[0].num_reg_images() == 7


def test_a_fisheye_of_unknown_focal_length_verifies(small, tmp_path):
    flags = "--project", tmp_path / "db", "--camera-model", "OPENCV_FISHEYE", *QUICK
    ok("match", small / "images", *flags)
    assert len(verified(tmp_path / "db")) >= 5


def test_photos_that_do_not_verify_are_not_sent_to_the_mapper(tmp_path):
    for seed in range(3):
        save(mural(seed), tmp_path / f"in/{seed}.jpg")
    said = ok("match", tmp_path / "in", "--project", tmp_path / "db", *QUICK).err
    assert "nothing to map" in said and "Next" not in said


def test_a_position_without_an_altitude_is_no_prior(small, tmp_path):
    for number, path in enumerate(sorted((small / "images").iterdir())[:3]):
        gps = gps_tags(50, 8 + number / 1e4) | ({6: 120.0} if number else {})
        save(Image.open(path), tmp_path / "in" / path.name, exif=exif_with(gps=gps))
    ok("match", tmp_path / "in", "--project", tmp_path / "db", *QUICK)
    assert [np.frombuffer(row[1])[2] for row in rows(tmp_path / "db", "pose_priors")] == [120, 120]
    assert [row[-1] for row in rows(tmp_path / "db", "images")] == [None, 120, 120]
