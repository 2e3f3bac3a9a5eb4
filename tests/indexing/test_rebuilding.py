"""What a second build keeps of the first, and what it must not."""

import json
import shutil

import h5py
import numpy as np
import pytest
from commands import exported, ok, pairs_in, refused
from pictures import copy_of, exif_with, gps_tags, mural, save, strip
from PIL import Image

import pairpick
from pairpick.store.catalog import read_index

NAMES = [f"{folder}/{n}.jpg" for folder in ("open", "private") for n in range(3)]


def with_masks(photos):
    mask = Image.new("L", (320, 240), 255)
    mask.paste(0, (0, 0, 320, 60))
    for name in NAMES:
        save(mask, photos / "masks" / f"{name}.png")
    return photos


@pytest.mark.parametrize("command", ["build-index", "pairs"])
def test_an_index_remembers_its_flags_until_they_are_reset(tmp_path, command):
    photos, out = with_masks(strip(tmp_path / "in", NAMES)), tmp_path / "out"
    index = out if command == "build-index" else tmp_path / "out.pairpick"
    flags = "--exclude", "private", "--masks", photos / "masks", "--rig", "--no-rerank"
    ok(command, photos, "-o", out, *flags)
    save(mural(9), photos / "open/3.jpg")
    photos = photos.rename(tmp_path / "moved")
    said = ok(command, photos, "-o", out).err
    opened = read_index(index)
    assert opened.photos.names == [f"open/{n}.jpg" for n in range(4)]
    assert opened.manifest.rig and not opened.manifest.rerank
    assert "--exclude private" in said and "last run: 1 added\n" in said
    ok(command, photos, "-o", out, "--reset", "exclude", "--rerank")
    assert pairpick.info(index).images == 7 and pairpick.info(index).rerank
    assert "no setting 'exclud'" in refused(command, photos, "-o", out, "--reset", "exclud")


def test_the_flags_for_one_folder_do_not_hold_for_another(tmp_path):
    ok("pairs", strip(tmp_path / "a", NAMES), "-o", tmp_path / "p", "--include", "open")
    ok("pairs", strip(tmp_path / "b", ["x.jpg", "y.jpg"], seed=5), "-o", tmp_path / "p")
    assert pairs_in(tmp_path / "p") == [("x.jpg", "y.jpg")]


def test_an_indexed_photo_as_a_query_has_its_mask(tmp_path):
    photos, index = with_masks(strip(tmp_path / "in", NAMES)), tmp_path / "index"
    ok("build-index", photos, "-o", index, "--masks", photos / "masks")
    ok("query", index, photos / NAMES[2], "-o", tmp_path / "p", "-k", 2)
    assert set(pairs_in(tmp_path / "p")) == {(NAMES[2], NAMES[1]), (NAMES[2], NAMES[3])}


@pytest.mark.parametrize("way", ["deleted", "excluded", "killed"])
@pytest.mark.slow
def test_a_photo_that_is_gone_leaves_no_byte_in_the_index(pan, tmp_path, way):
    photos, index = copy_of(pan.images, tmp_path / "in"), tmp_path / "index"
    secret = save(mural(7), photos / "secret.jpg", exif=exif_with(gps=gps_tags(48.125, 11.625)))
    ok("build-index", photos, "-o", index)
    [preview] = read_index(index).photos.previews(np.array([12]))
    shards = shutil.copytree(index, tmp_path / "copy").glob("shard-*")
    secret.unlink() if way == "deleted" else None
    flags = () if way == "deleted" else ("--exclude", "secret.jpg")
    ok("build-index", photos, "-o", index, *flags)
    if way == "killed":  # what a run with that photo had written by then
        for shard in shards:
            shutil.copy(shard, index)
        ok("build-index", photos, "-o", index, *flags)
    stored = b"".join(path.read_bytes() for path in index.iterdir())
    assert preview[-200:] not in stored and np.array([48.125, 11.625]).tobytes() not in stored


@pytest.mark.parametrize("width", [16, 24])
def test_a_grown_index_takes_up_changed_descriptors(pan, tmp_path, width):
    names, file = sorted(path.name for path in pan.images.iterdir()), tmp_path / "own.npz"

    def built(index, seed, width):
        np.savez(file, names=names, descriptors=np.random.default_rng(seed).random((12, width)))
        ok("build-index", pan.images, "-o", tmp_path / index, "--descriptors", file)
        return read_index(tmp_path / index).fc7

    assert built("grown", 0, 16).size
    np.testing.assert_array_equal(built("grown", 1, width), built("clean", 1, width))
    np.savez(file, names=[*names, names[0]], descriptors=np.ones((13, 4)))
    assert "twice" in refused(
        "build-index", pan.images, "-o", tmp_path / "i", "--descriptors", file
    )


def test_the_better_copy_is_the_original_and_a_file_finds_itself_first(pan, tmp_path):
    photos, index = copy_of(pan.images, tmp_path / "in", 5), tmp_path / "index"
    Image.open(photos / "f02.jpg").save(photos / "a.jpg", quality=30)
    ok("build-index", photos, "-o", index)
    assert json.loads(ok("info", index, "--json").out)["duplicates"] == {"a.jpg": "f02.jpg"}
    with pairpick.open_index(index) as opened:
        for name in ("a.jpg", "f02.jpg"):
            assert opened.query((photos / name).read_bytes(), k=1)[0].image == name


@pytest.mark.parametrize("side", [8, 16, 32, 64])
@pytest.mark.slow
def test_unrelated_tiny_photos_are_no_burst(tmp_path, side):
    for seed in range(8):
        save(mural(seed).resize((side, side), Image.LANCZOS), tmp_path / f"in/{seed}.png")
    assert pairpick.build_index(tmp_path / "in", tmp_path / "index").same_spot == {}


def test_hloc_keeps_every_pair_of_our_descriptors_in_our_order(pan, tmp_path):
    ok("export", pan.index, "--format", "hloc-descriptors", "-o", tmp_path / "d.h5")
    with h5py.File(tmp_path / "d.h5") as file:
        vectors = np.array([file[name]["global_descriptor"] for name in sorted(file)])
    scores = vectors @ vectors.T
    assert scores.min() > 0 and scores.diagonal() == pytest.approx(1, abs=1e-5)
    assert np.argsort(-scores[0])[1] == 1 and exported(pan.index, tmp_path / "p")
