"""Photos that no ordinary camera took: mirrored ones, and crops."""

import json
import subprocess
import sys

import numpy as np
import pytest
from commands import ok, refused
from pictures import as_stored, copy_of, exif_with, render, save
from PIL import Image, ImageOps

import pairpick

QUICK = pairpick.MatchOptions(max_features=500)


def mirror(path, orientation):
    save(as_stored(Image.open(path), orientation or 2), path, exif=exif_with(orientation))


@pytest.mark.slow
def test_mirrored_photos_are_left_out_whatever_their_tags(small, tmp_path):
    photos = copy_of(small / "more", copy_of(small / "images", tmp_path / "in"))
    mirror(photos / "2.jpg", 5), mirror(photos / "5.jpg", None)
    save(Image.open(photos / "3.jpg"), photos / "3.jpg", exif=exif_with(2))  # the tag is wrong
    result = pairpick.reconstruct(photos, tmp_path / "out", QUICK)
    assert [(photo.name, photo.reason) for photo in result.left_out] == [
        ("2.jpg", "stored mirrored"),
        ("5.jpg", "stored mirrored"),
    ]
    poses = pairpick.locate(small / "out", [photos / f"{n}.jpg" for n in (2, 5, 3)])
    assert [pose.reason for pose in poses] == ["stored mirrored", "stored mirrored", ""]


def test_photos_that_are_all_stored_mirrored_give_no_mirrored_model(small, tmp_path):
    for path in copy_of(small / "images", tmp_path / "in").iterdir():
        mirror(path, 2)
    assert "stored mirrored" in refused("reconstruct", tmp_path / "in", "-o", tmp_path / "out")


def test_crops_get_the_right_camera_or_none_and_most_get_one(built):
    photo = Image.fromarray(render(8)[1][4])
    boxes = (0, 0, 440, 330), (240, 60, 640, 480), (0, 200, 640, 480)
    with pairpick.open_project(built[0] / "out") as project:
        whole, first, *crops = project.locate([photo, render(8)[1][3], *map(photo.crop, boxes)])
    step = np.linalg.norm(np.subtract(whole.centre, first.centre))
    placed = [(crop, box) for crop, box in zip(crops, boxes, strict=True) if crop.centre]
    assert len(placed) >= 2 and all(crop.centre or "off-centre" in crop.reason for crop in crops)
    for crop, box in placed:
        assert np.linalg.norm(np.subtract(crop.centre, whole.centre)) < step / 3
        assert crop.principal_point == pytest.approx(np.subtract((320, 240), box[:2]), abs=20)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["flipped", "mirrored"])
def test_a_symmetric_courtyard_loses_just_its_mirrored_photos(data, tmp_path, case):
    scene, model = tmp_path / case, tmp_path / "out/sparse/0"
    subprocess.run([sys.executable, data / "odd-case", case, data / "scenes/castle", scene])
    said = json.loads(ok("reconstruct", scene / "images", "-o", tmp_path / "out", "--json").out)
    names = sorted(path.name for path in (scene / "images").iterdir())
    assert [photo["name"] for photo in said["left_out"]] == [names[n] for n in (4, 5, 9)]
    scores = json.loads(
        subprocess.check_output([sys.executable, data / "score-model", scene, model])
    )
    assert scores["right"] == pytest.approx(11 * 10 / (14 * 13), abs=0.001)
    turned = ImageOps.mirror(Image.open(scene / "images" / names[2]))
    with pairpick.open_project(tmp_path / "out") as project:
        assert all(
            pose.centre is None for pose in project.locate([scene / "images" / names[4], turned])
        )
