"""`train` fits the fc7 that `query` searches with."""

import json
import shutil

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from commands import in_new_process, ok, refused
from pictures import copy_of, strip

import pairpick
from pairpick.photos import reading
from pairpick.training import closed_form


def recall(index, queries):
    """Of the gardens walk, where a photo within two frames is true."""
    matches = pairpick.localise(index, queries, pairpick.QueryOptions(k=1, min_chance=0)).matches
    return np.mean([abs(int(match.query[:3]) - int(match.image[:3])) <= 2 for match in matches])


@pytest.fixture(scope="module")
def taught(pan, once):
    """Labels say that each of four other walls shows one frame's place, as no network would."""

    def train(folder):
        strip(folder / "visit", [f"{n}.jpg" for n in range(4)], seed=40, step=320)
        (folder / "labels").write_text("".join(f"{n}.jpg f{11 - 3 * n:02}.jpg\n" for n in range(4)))
        flags = "--queries", folder / "visit", "--labels", folder / "labels", "-o", folder / "fc7"
        no_torch = "sys.modules['torch'] = None"
        assert in_new_process("train", pan.images, *flags, before=no_torch).status == 0

    return once("taught", train)[0]


def taught_answers(pan, taught, checkpoint, index):
    ok("build-index", pan.images, "-o", index, "--model", checkpoint, "--no-rerank")
    return [match.image for match in pairpick.query(index, taught / "visit", k=1)]


def test_a_query_follows_the_trained_fc7_and_not_a_random_one(pan, taught, tmp_path):
    def right(checkpoint, index):
        wanted = ["f11.jpg", "f08.jpg", "f05.jpg", "f02.jpg"]
        return np.sum(np.array(taught_answers(pan, taught, checkpoint, index)) == wanted)

    assert right(taught / "fc7", tmp_path / "trained") >= 3  # the shrinkage may cost one
    with safetensors.safe_open(taught / "fc7", "np") as file:
        tensors, metadata = safetensors.numpy.load_file(taught / "fc7"), file.metadata()
    tensors["fc7"] = np.random.default_rng(0).standard_normal(tensors["fc7"].shape, np.float32)
    safetensors.numpy.save_file(tensors, tmp_path / "random", metadata)
    assert right(tmp_path / "random", tmp_path / "untrained") <= 1


def test_a_checkpoint_keeps_the_patches_and_serves_other_places(taught, tmp_path):
    photos = strip(tmp_path / "in", [f"{n:02}.jpg" for n in range(10)], seed=60, step=80)
    query = (photos / "04.jpg").rename(tmp_path / "query.jpg")
    ok("build-index", photos, "-o", tmp_path / "index", "--model", taught / "fc7")
    assert json.loads(ok("info", tmp_path / "index", "--json").out)["with_patches"] == 9
    assert {m.image for m in pairpick.query(tmp_path / "index", query, k=2)} == {"03.jpg", "05.jpg"}


def test_a_scene_without_labels_gets_those_of_a_bag_of_words(pan, tmp_path):
    photos = copy_of(pan.images, tmp_path / "in")
    said = ok("train", photos, "-o", tmp_path / "fc7", "--init", "resnet18").err
    after, before = (float(word.strip(",")) for word in said.split(" is ")[1].split()[0:3:2])
    assert after < before and sorted(path.name for path in tmp_path.iterdir()) == ["fc7", "in"]
    assert "--labels" in refused("train", photos, "--queries", photos, "-o", tmp_path / "other")


@pytest.mark.slow
def test_real_night_photos_are_found_and_labels_lose_none(data, tmp_path):
    walk = data / "places/gardens"
    day = copy_of(walk / "index", tmp_path / "day", 60)
    seen, later = copy_of(walk / "queries/night_right", tmp_path / "seen", 60), tmp_path / "later"
    later.mkdir()
    for path in sorted(seen.iterdir())[30:]:
        shutil.move(path, later)
    frames = [(n, n + step) for n in range(30) for step in range(-2, 3) if n + step >= 0]
    (tmp_path / "labels").write_text("".join(f"{a:03}.jpg {b:03}.jpg\n" for a, b in frames))
    ok("train", day, "--queries", seen, "--labels", tmp_path / "labels", "-o", tmp_path / "fc7")
    for name, flags in (("plain", ()), ("trained", ("--model", tmp_path / "fc7"))):
        ok("build-index", day, "-o", tmp_path / name, *flags)
        assert recall(tmp_path / name, later) >= 0.93


@pytest.mark.parametrize("with_queries", [False, True])
def test_an_interrupted_fit_goes_on_from_its_finished_work(
    pan, taught, tmp_path, monkeypatch, with_queries
):
    options = pairpick.TrainOptions(labels=[pan.labels])
    if with_queries:
        options = pairpick.TrainOptions(labels=[taught / "labels"], queries=taught / "visit")
    init, stages = None if with_queries else "resnet18", []

    def interrupt(*_):
        raise KeyboardInterrupt

    def note(stage, done, total):
        stages.append(stage)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(closed_form, "fit_on_labels", interrupt)
        pairpick.train(pan.images, tmp_path / "fc7", options, init=init)
    monkeypatch.setattr(reading, "decode", lambda *_: pytest.fail("a photo was decoded again"))
    pairpick.train(pan.images, tmp_path / "fc7", options, init=init, progress=note)
    assert "Checking pairs" not in stages
    assert [path.name for path in tmp_path.iterdir()] == ["fc7"]
    if with_queries:
        resumed, whole = (safetensors.numpy.load_file(f / "fc7") for f in (tmp_path, taught))
        for name in whole:
            np.testing.assert_allclose(resumed[name], whole[name], atol=1e-3)
