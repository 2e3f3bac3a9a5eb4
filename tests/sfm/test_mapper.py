"""COLMAP's mappers as pairpick runs them, on databases that pycolmap makes up."""

import numpy as np
import pycolmap
import pytest
from commands import ok, snapshot


def made_up(folder, **options):
    """A database with an empty file for each photo, and the true model."""
    pycolmap.set_random_seed(0)
    with pycolmap.Database.open(folder / "database.db") as database:
        truth = pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(**options), database)
    (folder / "images").mkdir()
    for image in truth.images.values():
        (folder / "images" / image.name).touch()
    return truth


@pytest.mark.parametrize(("shots", "frames"), [(6, 6), (2, 4)])
def test_map_finds_the_poses_that_a_rig_lacks_or_says_so(tmp_path, shots, frames):
    sizes = {"num_cameras_per_rig": 2, "num_frames_per_rig": shots, "num_points3D": 150}
    truth = made_up(tmp_path, num_rigs=1, sensor_from_rig_translation_stddev=0.3, **sizes)
    with pycolmap.Database.open(project := tmp_path / "database.db") as database:
        [rig] = database.read_all_rigs()
        rig.reset_sensor_from_rig(*rig.non_ref_sensors)
        database.update_rig(rig)
    before = snapshot(tmp_path)["database.db"]
    said = ok("map", tmp_path / "images", "--project", project, "-o", tmp_path / "out").err
    model = pycolmap.Reconstruction(tmp_path / "out/0")
    assert (model.num_reg_images(), model.num_reg_frames()) == (2 * shots, frames)
    assert ("placed by itself" in said) == (frames > shots)
    found, true = (
        np.array([own.images[image].projection_center() for image in truth.images])
        for own in (model, truth)
    )
    assert np.abs(pycolmap.estimate_sim3d(found, true) * found - true).max() < 0.01
    assert snapshot(tmp_path)["database.db"] == before
