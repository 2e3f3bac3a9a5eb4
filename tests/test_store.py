import json
import os
import shutil
import signal

import h5py
import numpy as np
import pytest
from commands import exported, in_new_process, ok, one_line, refused, snapshot, unordered
from pictures import copy_of, mural, save

import pairpick
from pairpick.store.catalog import open_index
from pairpick.store.manifest import MANIFEST
from pairpick.store.writer import claim

# Counts every opening, renaming and removal of a file of the index, and dies just before one.
KILLER = """
import os, signal
from pairpick.store import writer
writer.SHARD_RECORDS, events = 2, []
def count(event, arguments):
    if event in ("open", "os.rename", "os.remove") and {index!r} in str(arguments[0]):
        events.append(event)
        if len(events) == {moment}:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
"""


def scored(index, folder):
    ok("export", index, "--format", "csv", "-o", folder / "scored.csv")
    return (folder / "scored.csv").read_text()


@pytest.fixture
def half(pan, tmp_path):
    """An index of the first half of the pan's photos."""
    pairpick.build_index(copy_of(pan.images, tmp_path / "half", 6), tmp_path / "index")
    return tmp_path / "index"


def test_a_rerun_describes_only_new_and_changed_photos(pan, tmp_path):
    images = copy_of(pan.images, tmp_path / "images", 8)
    build = "build-index", images, "-o", tmp_path / "index"
    assert "Described in this run: 8" in ok(*build).err
    assert "Described in this run: 0" in ok(*build).err
    for name in ("f00.jpg", "f01.jpg", "f02.jpg", "f03.jpg"):
        (images / name).unlink()
    (images / "f04.jpg").rename(images / "renamed.jpg")
    times = os.stat(images / "f05.jpg")
    os.utime(save(mural(7), images / "f05.jpg"), ns=(times.st_atime_ns, times.st_mtime_ns))
    shutil.copy(pan.images / "f08.jpg", images)
    assert "Described in this run: 2" in ok(*build).err
    ok("build-index", images, "-o", tmp_path / "clean")
    assert scored(tmp_path / "index", tmp_path) == scored(tmp_path / "clean", tmp_path)


def test_a_moved_folder_and_index_still_work(pan, half, tmp_path):
    before = scored(half, tmp_path)
    images, index = (tmp_path / "half").rename(tmp_path / "a"), half.rename(tmp_path / "b")
    assert scored(index, tmp_path) == before
    assert pairpick.query(index, pan.images / "f02.jpg")[0].image == "f02.jpg"
    assert "Described in this run: 0" in ok("build-index", images, "-o", index).err


@pytest.mark.parametrize("grown", [False, True])
def test_kills_at_ten_seeded_moments(pan, half, tmp_path, grown):
    def killed_build(moment):
        index = tmp_path / f"killed-{moment}"
        if grown:
            shutil.copytree(half, index)
        killer = KILLER.format(index=str(index), moment=moment)
        arguments = "build-index", pan.images, "-o", index
        return index, in_new_process(*arguments, before=killer, after="print(len(events))")

    old, clean = scored(half, tmp_path), scored(pan.index, tmp_path)
    moments, resumed = int(killed_build(0)[1].out), 0
    for moment in 1 + np.random.default_rng(int(grown)).choice(moments, 10, replace=False):
        index, result = killed_build(moment)
        assert result.status == -signal.SIGKILL
        assert not grown or scored(index, tmp_path) in (old, clean)
        verdict = ok("build-index", pan.images, "-o", index).err
        resumed += f"Described in this run: {6 if grown else 12}" not in verdict
        assert scored(index, tmp_path) == clean
    assert resumed >= 3


@pytest.mark.parametrize("limit", [100, 50_000, 300_000])
def test_a_full_disk_leaves_the_last_good_index(pan, half, tmp_path, limit):
    old, build = scored(half, tmp_path), ("build-index", pan.images, "-o", half)
    assert "Free some space" in one_line(in_new_process(*build, before=FULL_DISK.format(limit)))
    assert scored(half, tmp_path) == old
    ok(*build)
    assert scored(half, tmp_path) == scored(pan.index, tmp_path)


def test_an_output_appears_whole_or_not_at_all(pan, tmp_path):
    (tmp_path / "pairs.txt").write_text("earlier")
    export = "export", pan.index, "-o", tmp_path / "pairs.txt"
    one_line(in_new_process(*export, before=FULL_DISK.format(100)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_second_writer_is_told(pan, half):
    with claim(half, overwrite=False):
        assert "Another pairpick" in one_line(in_new_process("build-index", pan.images, "-o", half))


def cut_a_shard(index):
    os.truncate(next(index.glob("shard-*")), 1000)


def flip_catalog_bytes(index):
    path = next(index.glob("catalog-*"))
    path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))


def make_newer(index):
    fields = json.loads((index / MANIFEST).read_text()) | {"format_version": 99}
    (index / MANIFEST).write_text(json.dumps(fields))


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        (cut_a_shard, "damaged"),
        (flip_catalog_bytes, "damaged"),
        (lambda index: (index / MANIFEST).write_text("{"), "damaged"),
        (lambda index: (index / MANIFEST).unlink(), "damaged"),
        (make_newer, "newer"),
    ],
)
def test_a_damaged_or_newer_index_is_named_and_kept(pan, half, harm, named):
    harm(half)
    before = snapshot(half)
    assert named in refused("info", half)
    assert named in refused("build-index", pan.images, "-o", half)
    assert snapshot(half) == before
    ok("build-index", pan.images, "-o", half, "--overwrite")
    assert pairpick.info(half).images == 12


def test_another_models_index_and_other_folders_are_kept(pan, half, tmp_path, alexnet_weights):
    before, model = snapshot(tmp_path), ("--model", "alexnet", "--weights", alexnet_weights)
    assert "another model" in refused("build-index", pan.images, "-o", half, *model)
    other = "build-index", pan.images, "-o", tmp_path / "half", "--overwrite"
    assert "not a pairpick index" in refused(*other)
    assert snapshot(tmp_path) == before


def test_only_new_leaves_out_listed_pairs(courtyard, tmp_path):
    everything = exported(courtyard.index, tmp_path / "all.txt", "-k", 4)
    (tmp_path / "a.txt").write_text("".join(f"{a} {b}\n" for a, b in everything[:50]))
    reversed_pairs = [f"{b} {a}\n" for a, b in everything[50:80]]
    (tmp_path / "b.txt").write_text("".join([*reversed_pairs, "gone.jpg view_000.jpg"]))
    flags = "-k", 4, "--only-new", tmp_path / "a.txt", "--only-new", tmp_path / "b.txt"
    new = exported(courtyard.index, tmp_path / "new.txt", *flags)
    assert unordered(new) == unordered(everything[80:])


def test_hloc_descriptors(pan, tmp_path):
    flags = "--format", "hloc-descriptors", "--prefix", "db/"
    ok("export", pan.index, "-o", tmp_path / "global.h5", *flags)
    photos = open_index(pan.index).photos
    with h5py.File(tmp_path / "global.h5") as file:
        assert list(file) == ["db"] and list(file["db"]) == photos.names
        vectors = [file[f"db/{name}/global_descriptor"][()] for name in photos.names]
        assert file["db/f00.jpg/image_size"][()].tolist() == [320, 240]
    np.testing.assert_allclose(vectors, photos.column("embeddings"), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
