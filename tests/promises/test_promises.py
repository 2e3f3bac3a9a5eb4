"""Each folder here was written by the release that it is named after. Never change one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import ok, pairs_in, scored, snapshot
from releases import CHECKPOINTS, checkpoint_output, seeded_checkpoint

import pairpick
from pairpick.sfm.backend.arrays import load_model

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/checkpoints.json"))
PROJECTS = [folder for folder in RELEASES if (folder / "project").exists()]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


@pytest.mark.parametrize(("name", "flag"), [("index", "--rerank"), ("plain-index", "--no-rerank")])
def test_a_released_index_opens_exports_answers_and_grows(release, tmp_path, name, flag):
    index, photos = release / name, release / "photos"
    before = snapshot(index)
    assert pairpick.info(index).images == 6
    ok("export", index, "--format", "csv", "-o", tmp_path / "now.csv", "-k", 2)
    then, now = (
        path.read_text().splitlines() for path in (release / f"{name}.csv", tmp_path / "now.csv")
    )
    assert [line.split(",")[:4] for line in now] == [line.split(",")[:4] for line in then]
    assert pairpick.query(index, photos / "6.jpg")[0].image == "5.jpg"
    ok("report", index, "-o", tmp_path / "report.html")
    assert snapshot(index) == before

    grow = "build-index", photos, "-o", index, flag, "--reset", "exclude"
    again = 6 * (pairpick.info(index).model == "resnet18")
    said = ok(*grow).err
    assert "Described in this run: 2" in said and ("quick network: 6" in said) == bool(again)
    assert "6.jpg,7.jpg" in scored(index, tmp_path)
    assert pairpick.query(index, photos / "0.jpg")[0].image == "0.jpg"


@pytest.mark.slow
def test_a_released_label_file_is_read_whole(release, tmp_path):
    pairpick.build_index(release / "photos", release / "index", reset=["exclude"])
    metrics = pairpick.evaluate(release / "index", release / "labels.txt", tmp_path / "plots")
    assert metrics["positives_listed"] == len(pairs_in(release / "labels.txt")) > 10
    assert metrics["pair_score"]["roc_auc"] > 0.95


@pytest.mark.parametrize("release", PROJECTS, ids=lambda folder: folder.name, indirect=True)
def test_a_released_project_opens_locates_and_grows_with_its_model_unmoved(release):
    project, photos = release / "project", release / "walk"
    before, model = snapshot(project / "sparse/0"), load_model(project / "sparse/0")
    assert pairpick.locate(project, photos / "6.jpg")[0].centre is not None
    last = (photos / "6.jpg").rename(release / "6.jpg")
    kind = "upright" if (project / "project.json").exists() else "kept"
    result = pairpick.reconstruct(photos, project)
    assert snapshot(project / "sparse/0") == before and result.frame.kind == kind
    assert (project / "points.ply").exists() and not (project / "previous").exists()
    last.rename(photos / "6.jpg")
    poses = pairpick.reconstruct([], project, reset=["exclude"]).poses
    np.testing.assert_allclose([pose.centre for pose in poses[:-1]], model.centres, atol=1e-9)
    assert json.loads((project / "project.json").read_text())["settings"] == {"max_features": 400}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_released_checkpoint_computes_what_it_did(release, tmp_path, kind):
    recorded = json.loads((release / "checkpoints.json").read_text())[kind]
    checkpoint = seeded_checkpoint(recorded, tmp_path / "checkpoint")
    output = checkpoint_output(kind, checkpoint, release / "photos", tmp_path)
    assert output == pytest.approx(recorded["output"], rel=2e-3, abs=1.1e-4)
