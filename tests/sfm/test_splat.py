"""The folder of `--splat`, as its trainers read it."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import made_up
import numpy as np
import pycolmap
import pytest
from commands import ok
from pictures import likeness, render, save, save_dng
from PIL import Image

from pairpick.demo.scene import FOCAL
from pairpick.geometry import cameras as lenses
from pairpick.photos.reading import PhotoFile
from pairpick.sfm.backend.arrays import load_model, with_keypoints
from pairpick.sfm.backend.splat import write_splat

NERFSTUDIO = """
import sys, numpy
from pathlib import Path
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig as Config
config = Config(
    data=Path(sys.argv[1]), downscale_factor=2, eval_mode="all",
    orientation_method="none", center_method="none", auto_scale_poses=False,
)
read = config.setup().get_dataparser_outputs()
rays = read.cameras.generate_rays(camera_indices=3)
numpy.savez(
    sys.argv[2], origins=rays.origins, directions=rays.directions,
    files=[str(read.image_filenames[3]), str(read.mask_filenames[3])],
)
"""


def splat_of(model, images, folder, file_of=PhotoFile):
    names = load_model(model).names
    files = {name: file_of(images / name) for name in names}
    write_splat(model, files, dict.fromkeys(names, 1), folder)
    return folder


def test_the_splats_matrices_project_the_points_onto_their_pixels(built):
    splat = built[0] / "out" / "splat"
    model, scene = (
        pycolmap.Reconstruction(splat / "sparse/0"),
        json.loads((splat / "transforms.json").read_text()),
    )
    assert {camera.model.name for camera in model.cameras.values()} == {"PINHOLE"}
    cloud = pycolmap.Reconstruction()
    cloud.import_PLY(splat / scene["ply_file_path"])
    assert cloud.num_points3D() == model.num_points3D() and len(scene["frames"]) == 8
    for number, frame in enumerate(scene["frames"]):
        image, photo = (
            model.find_image_with_name(Path(frame["file_path"]).name),
            Image.open(splat / frame["file_path"]),
        )
        assert photo.size == (frame["w"], frame["h"]) == (image.camera.width, image.camera.height)
        assert photo.width > photo.height and likeness(photo, render(8)[1][number]) > 0.9
        seen = image.get_observation_points2D()
        points = np.array([[*model.points3D[p.point3D_id].xyz, 1] for p in seen])
        # nerfstudio's camera has x to the right and y up, and looks along −z.
        x, y, z, _ = np.linalg.inv(frame["transform_matrix"]) @ points.T
        pixels = np.stack(
            [frame["cx"] + frame["fl_x"] * x / -z, frame["cy"] - frame["fl_y"] * y / -z], 1
        )
        assert (z < 0).all()
        assert np.median(np.linalg.norm(pixels - [p.xy for p in seen], axis=1)) < 0.5


def test_the_splats_photos_are_undistorted_as_colmap_would(built, tmp_path):
    model = pycolmap.Reconstruction(built[0] / "out/sparse/0")
    camera = model.find_image_with_name("day 1/v.0.jpg").camera
    camera.params = [FOCAL, 320, 240, -0.15]
    model.write(tmp_path)
    splat_of(tmp_path, built[0] / "images", tmp_path / "splat")
    bitmap = pycolmap.Bitmap.read(built[0] / "images/day 1/v.0.jpg", True)
    theirs = pycolmap.undistort_image(pycolmap.UndistortCameraOptions(), bitmap, camera)[
        0
    ].to_array()
    ours = np.asarray(Image.open(tmp_path / "splat/images/day_1_v_0.jpg"), float)
    assert np.abs(ours - theirs).mean() < 2.5


@pytest.mark.parametrize(
    ("model", "params", "views"),
    [("EQUIRECTANGULAR", [320, 160], 6), ("RADIAL_FISHEYE", [100, 160, 80, 0, 0], 1)],
)
def test_a_splat_gets_pinhole_views_of_wider_lenses(tmp_path, model, params, views):
    """A white spot is drawn where each camera sees each point, and must be there in the views."""
    camera = lenses.Camera(model, (320, 160), tuple(params), True)
    points = np.random.default_rng(0).normal(0, 3, (60, 3))
    # Not at a panorama's poles, where a spot is too narrow to see.
    points = points[np.abs(points[:, 1]) < 2 * np.hypot(points[:, 0], points[:, 2])][:40]
    scene = made_up.model_of([(0, 0, 0), (0.3, 0, 0)], [np.eye(3)] * 2, points, camera)
    for photo, name in enumerate(scene.names):
        spots = np.zeros((160, 320), np.uint8)
        for spot in scene.seen_by(photo).pixels.astype(int).tolist():
            cv2.circle(spots, spot, 3, 255, -1)
        save(Image.fromarray(spots), tmp_path / name, quality=95)
    keypoints = (np.resize(scene.seen_by(n).pixels, (40, 2)) for n in range(2))
    seen = scene.observations._replace(keypoint=np.tile(np.arange(len(scene.points)), 2))
    with_keypoints(
        pycolmap, replace(scene, observations=seen, images=scene.images + 1), keypoints
    ).write(tmp_path)
    splat_of(tmp_path, tmp_path, tmp_path / "splat")
    flat = load_model(tmp_path / "splat/sparse/0")
    assert len(flat) == 2 * views and len(flat.points) >= 5 and flat.mean_error < 0.01
    for photo, name in enumerate(flat.names):
        picture, (x, y) = (
            Image.open(tmp_path / "splat/images" / name),
            flat.seen_by(photo).pixels.astype(int).T,
        )
        assert picture.size == flat.camera(photo).size and (np.asarray(picture)[y, x] > 150).all()


def test_the_smaller_copies_have_the_sizes_that_trainers_work_out(built):
    for path in (built[0] / "out/splat/images").iterdir():
        whole = Image.open(path)
        for factor in (2, 4, 8):
            small = Image.open(built[0] / f"out/splat/images_{factor}" / path.name)
            assert small.size == (whole.width // factor, whole.height // factor)
            assert likeness(small, whole) > 0.9


def test_deep_photos_share_one_range_of_brightness(small, tmp_path):
    """The same grey square is in each, and a lamp in one only."""

    def deep(path):
        values = np.asarray(Image.open(path).convert("L"), np.uint16) * 8
        values[100:140, 140:180], values[:40, :40] = 1000, 4000 * (path.stem == "0")
        return PhotoFile(save(Image.fromarray(values), tmp_path / f"{path.stem}.png"))

    splat = splat_of(small / "out/sparse/0", small / "images", tmp_path / "splat", deep)
    greys = [Image.open(path).getpixel((160, 120))[0] for path in splat.glob("images/*")]
    assert len(greys) == 6 and max(greys) - min(greys) <= 2


@pytest.mark.parametrize("suffix", ["heic", "dng"])
@pytest.mark.slow
def test_photos_that_colmap_cannot_read_give_coloured_points_and_pictures(tmp_path, suffix):
    (tmp_path / "in").mkdir()
    for number, pixels in enumerate(render(8)[1][:4]):
        photo, path = Image.fromarray(pixels), tmp_path / f"in/{number}.{suffix}"
        save_dng(photo, path) if suffix == "dng" else save(photo.reduce(2), path, quality=80)
    ok("reconstruct", tmp_path / "in", "-o", tmp_path / "out", "--splat", "--max-features", 500)
    colours = load_model(tmp_path / "out/splat/sparse/0").colours
    assert colours.mean() > 60 and colours.std() > 20
    assert likeness(Image.open(tmp_path / "out/splat/images/2.jpg"), render(8)[1][2]) > 0.9


@pytest.fixture(scope="module")
def masked(built, once):
    """A splat of the project whose fourth photo is stored sideways, with that one's top masked."""

    def build(folder):
        mask = np.full((640, 480), 255, np.uint8)
        mask[:, :120] = 0
        save(Image.fromarray(mask), folder / "masks/day 1/v.3.jpg.png")
        flags = "--splat", "--max-features", 700, "--masks", folder / "masks"
        ok("reconstruct", built[0] / "images", "-o", folder / "out", *flags)

    return once("masked", build)[0] / "out/splat"


def test_masks_are_passed_on_upright(masked):
    frames = json.loads((masked / "transforms.json").read_text())["frames"]
    masks = [np.asarray(Image.open(masked / frame["mask_path"])) for frame in frames]
    assert [mask.shape for mask in masks] == [(frame["h"], frame["w"]) for frame in frames]
    assert masks[2].all() and not masks[3][:110].any() and masks[3][130:].all()


@pytest.mark.slow
def test_nerfstudios_rays_pass_through_the_models_points(masked, tmp_path):
    if not (folder := os.environ.get("PAIRPICK_TEST_NERFSTUDIO")):
        pytest.skip("needs nerfstudio in the folder PAIRPICK_TEST_NERFSTUDIO")
    command = [sys.executable, "-c", NERFSTUDIO, masked, tmp_path / "read.npz"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": folder})
    read, model = np.load(tmp_path / "read.npz"), load_model(masked / "sparse/0")
    assert {Image.open(name).size[::-1] for name in read["files"]} == {read["origins"].shape[:2]}
    seen = model.seen_by(model.names.index(Path(read["files"][0]).name))
    x, y = (seen.pixels / 2).astype(int).T
    towards = model.points[seen.point] - read["origins"][y, x]
    cosines = (towards * read["directions"][y, x]).sum(1) / np.linalg.norm(towards, axis=1)
    assert np.median(np.arccos(cosines.clip(max=1))) * FOCAL < 1.5  # pixels
