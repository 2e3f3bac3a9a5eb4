"""The fitted fc7, descriptors in place of the trunk, and growth."""

import shutil

import h5py
import numpy as np
import pytest
from commands import exported, ok, refused, unordered
from pictures import copy_of, save, strip
from PIL import Image, ImageOps

import pairpick
from pairpick.core.edges import Edges
from pairpick.embedding.fc7 import fit_fc7, through_fc7
from pairpick.store.catalog import read_index


def test_the_fit_drops_what_differs_within_pairs():
    random = np.random.default_rng(0)
    places = random.normal(size=(200, 16)).repeat(2, 0)
    vectors = np.float32(np.c_[places, 2 * random.normal(size=(400, 16))])
    fc7 = fit_fc7(vectors, np.arange(400), Edges(np.arange(0, 200, 2), np.arange(1, 200, 2)))

    def twins_found(table):
        unseen = table[200:] / np.linalg.norm(table[200:], axis=1, keepdims=True)
        return np.mean((unseen @ unseen.T).argsort(1)[:, -2] == np.arange(200) ^ 1)

    assert twins_found(vectors) < 0.15 and twins_found(through_fc7(vectors, fc7)) > 0.6


@pytest.mark.slow
def test_the_fit_ranks_better_and_so_does_its_checkpoint(courtyard, tmp_path):
    metrics = pairpick.evaluate(courtyard.index, courtyard.labels, tmp_path / "curves")
    assert metrics["roc_auc"] > metrics["before_fit"]["roc_auc"]
    ok("save-model", courtyard.index, "-o", tmp_path / "mine")
    flags = "--model", tmp_path / "mine", "--no-rerank"
    ok("build-index", courtyard.images, "-o", tmp_path / "index", *flags)
    saved = pairpick.evaluate(tmp_path / "index", courtyard.labels, tmp_path / "again")
    assert saved["roc_auc"] > metrics["roc_auc"] - 0.005
    assert "no fitted fc7" in refused("save-model", tmp_path / "index", "-o", tmp_path / "none")


def test_a_model_is_saved_though_its_photos_are_gone(pan, tmp_path):
    images = copy_of(pan.images, tmp_path / "images")
    pairpick.find_pairs(images, index=tmp_path / "index")
    shutil.rmtree(images)
    pairpick.save_model(tmp_path / "index", tmp_path / "mine")
    flags = "--model", tmp_path / "mine", "--no-rerank"
    ok("build-index", pan.images, "-o", tmp_path / "again", *flags)
    vectors = [read_index(tmp_path / name).vectors() for name in ("index", "again")]
    np.testing.assert_allclose(*(own @ own.T for own in vectors), atol=0.01)


@pytest.mark.parametrize("kind", ["h5", "npz"])
def test_own_descriptors_take_the_trunks_place(pan, tmp_path, kind):
    names, path = [f"f{n:02}.jpg" for n in range(12)], tmp_path / f"own.{kind}"
    vectors = np.eye(6)[np.arange(12) % 6] + np.random.default_rng(0).normal(0, 0.01, (12, 6))
    if kind == "npz":
        np.savez(path, names=names[::-1], descriptors=vectors[::-1])
    else:
        with h5py.File(path, "w") as file:
            for name, vector in zip(names, vectors, strict=True):
                file[f"{name}/global_descriptor"] = np.float16(vector)
    build = "build-index", pan.images, "-o", tmp_path / "index", "--descriptors"
    ok(*build, path, "--no-rerank")
    assert [m.image for m in pairpick.query(tmp_path / "index", k=1)] == names[6:] + names[:6]
    ok(*build, path, "--rerank")
    assert unordered(exported(tmp_path / "index", tmp_path / "p", "-k", 2)) <= pan.truth
    assert "--descriptors" in refused("query", tmp_path / "index", pan.images)
    assert "Cannot read descriptors" in refused(*build, pan.labels)


@pytest.mark.slow
def test_growth_checks_only_new_photos_and_recompute_all(tmp_path):
    images, index = strip(tmp_path / "in", [f"{n:02}.jpg" for n in range(76)]), tmp_path / "index"

    def build(**options):
        stages = {}
        pairs = pairpick.find_pairs(
            images,
            index=index,
            build=pairpick.BuildOptions(**options),
            pairs=pairpick.PairOptions(k=2),
            reset="exclude",
            progress=lambda stage, _, total: stages.update({stage: total}),
        )
        return unordered(pairs), sum(n for stage, n in stages.items() if "Checking" in stage)

    (_, first), (grown, later) = build(exclude=["7[45].jpg"]), build()
    clean, again = build(recompute=True)
    assert 0 < later < first / 4 < again and len(grown & clean) >= 0.95 * len(clean)


@pytest.mark.slow
def test_a_scene_keeps_to_itself_among_its_mirrored_crops(courtyard, tmp_path):
    images = copy_of(courtyard.images, tmp_path / "images")
    for number, path in enumerate(sorted(courtyard.images.iterdir())):
        for left in (0, 200):
            crop = ImageOps.mirror(Image.open(path)).crop((left, 70, left + 440, 400))
            save(crop, images / "mirrored" / f"{left}-{number}.jpg")
    index = shutil.copytree(courtyard.index, tmp_path / "index")
    pairs = [p[:2] for p in pairpick.find_pairs(images, index=index) if "/" not in p.image_a]
    assert sum("/" in b for _, b in pairs) <= 0.02 * len(pairs)
    assert len(unordered(pairs[:192]) & courtyard.truth) >= 0.97 * 192
