"""The files of a project, as other programs read them."""

import json
import shutil
import subprocess

import numpy as np
import plyfile
import pycolmap
import pytest
from commands import ok
from pictures import exif_with, gps_tags, render, save
from PIL import Image

from pairpick.geometry.earth import to_metres, to_places

ORIGIN, SCALE = np.array([-33.9, 151.2, 40.0]), 10
EAST_NORTH_UP = SCALE * np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # from the renderer's axes


@pytest.fixture(scope="module")
def surveyed(once):
    """As if the yard were ten times as large, with GPS."""

    def build(folder):
        for number, (camera, pixels) in enumerate(zip(*render(8), strict=True)):
            [place] = to_places(camera.centre[None] @ EAST_NORTH_UP.T, ORIGIN).tolist()
            tags = exif_with(gps=gps_tags(*place[:2]) | {6: place[2]})
            save(
                Image.fromarray(pixels).reduce(2),
                folder / f"images/{number}.jpg",
                quality=95,
                exif=tags,
            )
        flags = "--json", "--max-features", 500
        return json.loads(ok("reconstruct", folder / "images", "-o", folder / "out", *flags).out)

    return once("surveyed", build)


def test_json_has_the_verdict_and_poses_in_metres_from_the_origin(surveyed):
    folder, said = surveyed
    assert (said["verdict"], said["reasons"], said["registered"]) == ("good", [], 8)
    frame = json.loads((folder / "out/sparse/frame.json").read_text())
    assert frame.pop("utm") == "EPSG:32756" and frame.pop("to_utm") and frame.pop("to_wgs84")
    assert frame == said["frame"] and frame["kind"] == "gps" and frame["gps_error"] < 0.3
    true = np.array([camera.centre for camera in render(8)[0]]) @ EAST_NORTH_UP.T
    found = to_metres(
        to_places(np.array([p["centre"] for p in said["poses"]]), np.array(frame["origin"])), ORIGIN
    )
    np.testing.assert_allclose(found, true, atol=0.4)
    image = pycolmap.Reconstruction(said["model"]).find_image_with_name("3.jpg")
    np.testing.assert_allclose(
        image.cam_from_world().rotation.matrix(), said["poses"][3]["rotation"], atol=1e-9
    )


def test_an_independent_reader_gets_the_models_points(surveyed):
    points = plyfile.PlyData.read(surveyed[1]["ply"])["vertex"]
    model = pycolmap.Reconstruction(surveyed[1]["model"])
    stored = np.array([[*point.xyz, *point.color] for _, point in sorted(model.points3D.items())])
    columns = [points[name] for name in ("x", "y", "z", "red", "green", "blue")]
    np.testing.assert_array_equal(
        np.unique(np.transpose(columns), axis=0), np.unique(stored.astype("f4"), axis=0)
    )
    assert len(stored) == surveyed[1]["points"] > 200 and stored[:, 3:].std() > 20


@pytest.mark.program
@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL")
def test_gdal_reads_the_cameras(surveyed):
    said = subprocess.check_output(["ogrinfo", "-al", surveyed[1]["geojson"]], text=True)
    assert "Feature Count: 8" in said and "name (String) = 3.jpg" in said
    assert said.count("POINT Z (151.") == 8 and " -33.89" in said
