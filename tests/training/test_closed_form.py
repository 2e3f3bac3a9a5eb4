"""`train` fits the fc7 that `query` searches with."""

import json
import re
import shutil

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from commands import in_new_process, ok, refused
from pictures import copy_of, mural, save, strip
from PIL import Image, ImageFilter

import pairpick
from pairpick.core.edges import Edges
from pairpick.photos import reading
from pairpick.store.catalog import read_index
from pairpick.training import closed_form
from pairpick.training.held_out import try_on_queries


def recall(index, queries):
    """Of the gardens walk, where a photo within two frames is true."""
    matches = pairpick.localise(index, queries, pairpick.QueryOptions(k=1, min_chance=0)).matches
    return np.mean([abs(int(match.query[:3]) - int(match.image[:3])) <= 2 for match in matches])


def by_night(path):
    return Image.open(path).filter(ImageFilter.GaussianBlur(3)).point(lambda v: 10 + 0.4 * v)


@pytest.fixture(scope="module")
def taught(pan, once):
    """Dark and blurred copies of the frames, with no stranger among them."""

    def train(folder):
        for number in range(12):
            save(by_night(pan.images / f"f{number:02}.jpg"), folder / f"visit/{number}.jpg")
        near = ((a, b) for a in range(12) for b in range(12) if abs(a - b) <= 1)
        (folder / "labels").write_text("".join(f"{a}.jpg f{b:02}.jpg\n" for a, b in near))
        flags = "--queries", folder / "visit", "--labels", folder / "labels", "-o", folder / "fc7"
        no_torch = "sys.modules['torch'] = None"
        result = in_new_process("train", pan.images, *flags, before=no_torch)
        assert result.status == 0 and "right answers from" in result.err

    return once("taught", train)[0]


def test_labels_without_strangers_make_no_stranger_match(pan, taught, tmp_path):
    ok("build-index", pan.images, "-o", tmp_path / "index", "--model", taught / "fc7")
    with pairpick.open_index(tmp_path / "index") as index:
        assert index.query([mural(70), mural(71)]) == [] != index.query(taught / "visit/5.jpg")


@pytest.mark.slow
def test_a_few_labels_lose_no_answer(pan, taught, tmp_path):
    before = pairpick.localise(pan.index, taught / "visit").unmatched
    (tmp_path / "labels").write_text("0.jpg f00.jpg\n6.jpg f06.jpg\n")
    flags = "--queries", taught / "visit", "--labels", tmp_path / "labels", "-o", tmp_path / "fc7"
    assert "Nothing is kept" in ok("train", pan.images, *flags).err
    ok("build-index", pan.images, "-o", tmp_path / "index", "--model", tmp_path / "fc7")
    assert pairpick.localise(tmp_path / "index", taught / "visit").unmatched == before
    assert read_index(tmp_path / "index").fc7.shape == read_index(pan.index).fc7.shape


def test_a_fit_that_does_worse_on_held_out_labels_is_not_kept():
    """It knows only the queries that it has seen."""
    labels, true = Edges(np.arange(8), 8 + np.arange(8)), np.tile(np.eye(8), (2, 1))

    def fitted(seen):
        learnt = np.roll(true, 1, axis=1)
        learnt[:8], learnt[seen.b] = true[:8], true[seen.b]
        return learnt

    assert try_on_queries(labels, 8, true, fitted) == ({"the vectors' recall": (1, 0)}, False)


@pytest.mark.slow
def test_a_default_query_is_shortlisted_by_the_checkpoints_fc7(pan, tmp_path, monkeypatch):
    """There are more photos than a query is compared with, and none leads on to another."""
    # The search for a crop would find these copies by their pixels, among all the photos.
    monkeypatch.setattr("pairpick.queries.query.Query._find_details", lambda _: None)
    paths = [save(mural(100 + n), tmp_path / f"in/{n:02}.jpg") for n in range(30)][-6:]

    def right(checkpoint):
        index = checkpoint.with_suffix(".index")
        ok("build-index", tmp_path / "in", "-o", index, "--model", checkpoint)
        with pairpick.open_index(index) as opened:
            found = opened.query(list(map(by_night, paths)), k=1, min_chance=0)
        return sum(match.image == path.name for match, path in zip(found, paths, strict=True))

    pairpick.save_model(pan.index, tmp_path / "own")
    with safetensors.safe_open(tmp_path / "own", "np") as file:
        tensors, metadata = safetensors.numpy.load_file(tmp_path / "own"), file.metadata()
    # Under this one all photos are alike. Its other gains are zero, and so are any added axes'.
    index = read_index(pan.index)
    tensors["fc7"][:, 0], tensors["fc7"][:, 1:] = index.photos.embeddings(index.pooling).mean(0), 0
    safetensors.numpy.save_file(tensors, tmp_path / "blind", metadata)
    assert right(tmp_path / "own") >= 5 and right(tmp_path / "blind") <= 2


def test_a_checkpoint_keeps_the_patches_and_serves_other_places(taught, tmp_path):
    photos = strip(tmp_path / "in", [f"{n:02}.jpg" for n in range(10)], seed=60, step=80)
    query = (photos / "04.jpg").rename(tmp_path / "query.jpg")
    ok("build-index", photos, "-o", tmp_path / "index", "--model", taught / "fc7")
    assert json.loads(ok("info", tmp_path / "index", "--json").out)["with_patches"] == 9
    assert {m.image for m in pairpick.query(tmp_path / "index", query, k=2)} == {"03.jpg", "05.jpg"}


@pytest.mark.slow
def test_a_scene_without_labels_gets_those_of_a_bag_of_words(pan, tmp_path):
    photos = copy_of(pan.images, tmp_path / "in")
    said = ok("train", photos, "-o", tmp_path / "fc7", "--init", "resnet18").err
    assert re.search(r"held-out labels.* AUC from [01]\.\d+ to [01]\.\d+", said)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fc7", "in"]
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
@pytest.mark.slow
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
        patch.setattr(closed_form.ClosedForm, "_saved", interrupt)
        pairpick.train(pan.images, tmp_path / "fc7", options, init=init)
    monkeypatch.setattr(reading, "decode", lambda *_: pytest.fail("a photo was decoded again"))
    pairpick.train(pan.images, tmp_path / "fc7", options, init=init, progress=note)
    assert "Checking pairs" not in stages
    assert [path.name for path in tmp_path.iterdir()] == ["fc7"]
    if with_queries:
        resumed, whole = (safetensors.numpy.load_file(f / "fc7") for f in (tmp_path, taught))
        for name in whole:
            np.testing.assert_allclose(resumed[name], whole[name], atol=1e-3)
