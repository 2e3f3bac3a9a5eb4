import json
import shutil

import cv2
import numpy as np
import pycolmap
import pytest
from commands import ok, refused, snapshot
from pictures import as_stored, exif_with, mural, render, save
from PIL import Image
from videos import save_video

import pairpick
from pairpick.geometry.cameras import Camera


def in_truth(small):
    """From the model's frame to the renderer's."""
    model = pycolmap.Reconstruction(small / "out/sparse/0")
    found = [image.projection_center() for image in model.images.values()]
    true = [render(8)[0][int(image.name[0])].centre for image in model.images.values()]
    return pycolmap.estimate_sim3d(found, true)


def test_each_photo_gets_a_line_in_order_and_the_project_stays_as_it_is(small, tmp_path):
    (tmp_path / "empty.jpg").touch()
    stranger = save(mural(5), tmp_path / "stranger.jpg")
    photos = small / "more/7.jpg", stranger, tmp_path / "empty.jpg", small / "more/2.jpg"
    before, command = snapshot(small / "out"), ("locate", small / "out", *photos)
    lines = ok(*command, "--json", "-o", tmp_path / "poses.txt").out.splitlines()
    poses = list(map(json.loads, lines))
    assert [pose["name"] for pose in poses] == [photo.name for photo in photos]
    assert [pose["centre"] is None for pose in poses] == [False, True, True, False]
    written = [line.split() for line in (tmp_path / "poses.txt").read_text().splitlines()]
    for pose, (name, w, x, y, z, *shift) in zip(poses[::3], written, strict=True):
        true = render(8)[0][int(name[0])].centre
        assert np.linalg.norm(in_truth(small) * pose["centre"] - true) < 0.03  # metres
        assert pose["inliers"] > 50 and pose["focal"] == pytest.approx(280, rel=0.05)
        hloc = pycolmap.Rigid3d(
            pycolmap.Rotation3d(np.array([x, y, z, w], float)), np.array(shift, float)
        )
        np.testing.assert_allclose(hloc.inverse().translation, pose["centre"], atol=1e-5)
    assert snapshot(small / "out") == before
    assert "is not a project" in refused("locate", tmp_path, stranger)


def test_an_open_project_takes_arrays_from_another_lens(small):
    cameras, photos = render(8)
    zoomed = np.asarray(Image.fromarray(photos[2][60:420, 80:560]).resize((400, 300)))
    with pairpick.open_project(small / "out") as project:
        [pose] = project.locate(zoomed)
    assert pose.name == "#0" and pose.focal == pytest.approx(560 * 400 / 480, rel=0.05)
    assert np.linalg.norm(in_truth(small) * pose.centre - cameras[2].centre) < 0.2
    with pytest.raises(pairpick.PairpickError, match="closed"):
        project.locate(zoomed)


def test_a_name_that_the_pose_file_cannot_hold_is_refused_first(small, tmp_path):
    photo = shutil.copy(small / "more/2.jpg", tmp_path / "a b.jpg")
    assert "white space" in refused("locate", tmp_path / "none", photo, "-o", tmp_path / "poses")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("pairpick.sfm.project.locating.cached_index", lambda _: tmp_path / "index")


@pytest.mark.slow
def test_bare_poses_in_ecef_serve_with_shrunk_photos_and_are_triangulated_once(
    small, tmp_path, own_cache
):
    model, shift = pycolmap.Reconstruction(small / "out/sparse/0"), np.array([4e6, 6e5, 4.8e6])
    for point in list(model.points3D):
        model.delete_point3D(point)
    for camera in model.cameras.values():
        camera.rescale(2.0)
    model.transform(in_truth(small))
    model.transform(pycolmap.Sim3d(1.0, pycolmap.Rotation3d(), shift))
    (folder := tmp_path / "model").mkdir()
    model.write(folder)
    assert "--images" in refused("locate", folder, small / "more")
    cameras, photos = render(8)
    full, stages = save(Image.fromarray(photos[2]), tmp_path / "full.jpg"), [set(), set()]
    for own in stages:
        poses = pairpick.locate(
            folder,
            [small / "more/2.jpg", full],
            pairpick.LocateOptions(images=small / "images"),
            output=tmp_path / "poses.txt",
            progress=lambda stage, *_, own=own: own.add(stage),
        )
    assert "Finding features" in stages[0] - stages[1]
    assert poses[1].focal == pytest.approx(2 * poses[0].focal)  # each has the model's own lens
    for pose, line in zip(poses, (tmp_path / "poses.txt").read_text().splitlines(), strict=True):
        assert np.linalg.norm(pose.centre - shift - cameras[2].centre) < 0.05
        w, x, y, z, *rest = map(float, line.split()[1:])
        hloc = pycolmap.Rigid3d(pycolmap.Rotation3d([x, y, z, w]), rest)
        assert np.linalg.norm(hloc.inverse().translation - pose.centre) < 1e-4


def test_a_known_lens_is_used_as_it_is(small):
    lens = "--camera-model", "SIMPLE_PINHOLE", "--camera-params", "280,160,120"
    pose = json.loads(ok("locate", small / "out", small / "more/2.jpg", *lens, "--json").out)
    assert pose["focal"] == 280
    assert np.linalg.norm(in_truth(small) * pose["centre"] - render(8)[0][2].centre) < 0.15


@pytest.mark.slow
def test_a_tagged_panorama_is_located_as_one(small, tmp_path):
    """The sphere is black, but for what one photo saw of it."""
    cameras, photos = render(8)
    size = 2400, 1200
    pixels = np.stack(np.meshgrid(*(np.arange(side) + 0.5 for side in size)), -1).reshape(-1, 2)
    rays = Camera.panorama(size).rays(pixels).reshape(*size[::-1], 3)
    places = 560 * rays[..., :2] / np.maximum(rays[..., 2:], 1e-3) + (319.5, 239.5)
    sphere = cv2.remap(photos[2], places.clip(-9, 999).astype("f4"), None, cv2.INTER_LINEAR)
    xmp = b'<x:xmpmeta><rdf:Description GPano:ProjectionType="equirectangular"/></x:xmpmeta>'
    path = save(Image.fromarray(sphere), tmp_path / "sphere.jpg", quality=95, xmp=xmp)
    [pose] = pairpick.locate(small / "out", path)
    assert pose.focal == pytest.approx(size[0] / (2 * np.pi))
    assert np.linalg.norm(in_truth(small) * pose.centre - cameras[2].centre) < 0.2


def test_a_turned_photo_has_one_pose_as_a_path_an_image_or_a_video(small, tmp_path):
    stored = as_stored(Image.open(small / "more/2.jpg"), 6)
    path = save(stored, tmp_path / "a.jpg", quality=95, exif=exif_with(6))
    video = save_video(tmp_path / "a.mp4", [np.asarray(stored)], rotation=-90)
    with pairpick.open_project(small / "out") as project:
        upright, *poses = project.locate([small / "more/2.jpg", path, Image.open(path), video])
    right, down, ahead = np.array(upright.rotation)
    assert len(poses) == 3
    for pose in poses:
        np.testing.assert_allclose(pose.rotation, [down, -right, ahead], atol=0.02)
        assert pose.principal_point == pytest.approx([120, 160], abs=1)
        assert pose.focal == upright.focal  # the model's camera serves


@pytest.mark.slow
def test_a_camera_model_without_figures_is_fitted(small, tmp_path):
    cameras, photos = render(8)
    offsets = np.stack(np.meshgrid(np.arange(400) - 199.5, np.arange(300) - 149.5), -1)
    angles = np.linalg.norm(offsets, axis=-1, keepdims=True) / 360
    places = offsets / 360 * np.tan(angles) / angles * 560 + (319.5, 239.5)
    fisheye = cv2.remap(photos[2], places.astype("f4"), None, cv2.INTER_LINEAR)
    path = save(Image.fromarray(fisheye), tmp_path / "a.png")
    pose = json.loads(ok("locate", small / "out", path, "--camera-model", "fisheye", "--json").out)
    assert pose["focal"] == pytest.approx(360, rel=0.05)
    assert np.linalg.norm(in_truth(small) * pose["centre"] - cameras[2].centre) < 0.2
    assert "camera model" in refused("locate", small / "out", path, "--camera-model", "wide")


def test_a_model_without_photos_or_of_another_shape_is_refused(small, tmp_path, own_cache):
    turned, folder = pycolmap.Reconstruction(small / "out/sparse/0"), tmp_path / "model"
    for camera in turned.cameras.values():
        camera.width, camera.height = camera.height, camera.width
    folder.mkdir()
    for model, cause in ((pycolmap.Reconstruction(), "no photos"), (turned, "is 240x320")):
        model.write(folder)
        assert cause in refused("locate", folder, small / "more", "--images", small / "images")
