import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pycolmap
import pytest

from pairpick.sfm.backend.arrays import load_model
from pairpick.sfm.backend.writing import working_copy


def test_pycolmap_opens_the_copy_of_a_database_with_the_priors_of_3_10(built, tmp_path):
    shutil.copy(built[0] / "out" / "database.db", theirs := tmp_path / "theirs.db")
    with closing(sqlite3.connect(theirs)) as connection, connection:
        connection.execute("ALTER TABLE pose_priors DROP position_covariance")
        connection.execute("INSERT INTO pose_priors VALUES (1, ?, 0)", [np.ones(3).tobytes()])
    working_copy(theirs, tmp_path / "copy.db")
    with pycolmap.Database.open(tmp_path / "copy.db") as copy:
        assert [prior.position.tolist() for prior in copy.read_all_pose_priors()] == [[1, 1, 1]]


def test_a_model_in_text_under_its_parent_folder_reads_as_the_binary_one(small, tmp_path):
    (tmp_path / "0").mkdir()
    (found := pycolmap.Reconstruction(small / "out/sparse/0")).write_text(tmp_path / "0")
    model = load_model(tmp_path)
    assert len(model.observations.point) == found.compute_num_observations()
    assert model.mean_error == pytest.approx(found.compute_mean_reprojection_error(), rel=1e-3)
    assert model.colours.tolist() == [list(p.color) for _, p in sorted(found.points3D.items())]
