import json
import os
import resource
import shutil
import signal
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from commands import exported, in_new_process, ok, one_line, refused, scored, snapshot, unordered
from pictures import copy_of, mural, save

import pairpick
from pairpick.core.records import DESCRIPTION_VERSION, THUMBNAIL_AREAS
from pairpick.store.catalog import read_index
from pairpick.store.manifest import MANIFEST
from pairpick.store.writer import claim

# A kill leaves the folder as it is at that moment, so a copy taken just before each opening,
# renaming and removal of a file stands for a kill there. With `kill`, the process does die, just
# before it publishes its catalog.
WITNESS = """
import os, shutil, signal, threading
from pairpick.store import writer
writer.SHARD_RECORDS, copies, copying = 2, [], threading.Lock()
def copy(event, arguments):
    if event not in ("open", "os.rename", "os.remove") or {index!r} + "/" not in str(arguments[0]):
        return
    if os.path.isdir({index!r}) and copying.acquire(blocking=False):
        copies.append(shutil.copytree({index!r}, f"{copies}/{{len(copies)}}"))
        copying.release()
    if {kill} and event == "os.rename" and "catalog-" in str(arguments[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(copy)
"""


@contextmanager
def room_for(size):
    """No file can grow past `size` bytes, as on a disk that is nearly full."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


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
@pytest.mark.slow
def test_kills_at_ten_seeded_moments(pan, half, tmp_path, grown):
    index, copies = tmp_path / "killed", tmp_path / "copies"
    if grown:
        shutil.copytree(half, index)
    witness = WITNESS.format(index=str(index), copies=copies, kill=not grown)
    result = in_new_process("build-index", pan.images, "-o", index, before=witness)
    assert result.status == (0 if grown else -signal.SIGKILL)
    old, clean, resumed = scored(half, tmp_path), scored(pan.index, tmp_path), 0
    moments = np.random.default_rng(int(grown)).choice(sorted(copies.iterdir()), 10, replace=False)
    for state in (*moments, index):
        assert not grown or scored(state, tmp_path) in (old, clean)
        resumed += pairpick.build_index(pan.images, state).described < (6 if grown else 12)
        assert scored(state, tmp_path) == clean
    assert resumed >= 4


@pytest.mark.parametrize("limit", [100, 50_000, 300_000])
def test_a_full_disk_leaves_the_last_good_index(pan, half, tmp_path, limit):
    old, build = scored(half, tmp_path), ("build-index", pan.images, "-o", half)
    with room_for(limit):
        assert "Free some space" in refused(*build)
    assert scored(half, tmp_path) == old
    ok(*build)
    assert scored(half, tmp_path) == scored(pan.index, tmp_path)


def test_an_output_appears_whole_or_not_at_all(pan, tmp_path):
    (tmp_path / "pairs.txt").write_text("earlier")
    export = "export", pan.index, "-o", tmp_path / "pairs.txt"
    with room_for(100):
        refused(*export)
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
    photos = read_index(pan.index).photos
    with h5py.File(tmp_path / "global.h5") as file:
        assert list(file) == ["db"] and list(file["db"]) == photos.names
        vectors = [file[f"db/{name}/global_descriptor"][()] for name in photos.names]
        assert file["db/f00.jpg/image_size"][()].tolist() == [320, 240]
    fitted = read_index(pan.index).vectors()
    np.testing.assert_allclose(np.array(vectors)[:, :-1] * 2**0.5, fitted, atol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)


def test_records_of_another_description_are_never_mixed_in(pan, half, tmp_path, monkeypatch):
    monkeypatch.setattr("pairpick.indexing.build.DESCRIPTION_VERSION", 99)
    monkeypatch.setitem(THUMBNAIL_AREAS, 99, THUMBNAIL_AREAS[DESCRIPTION_VERSION])
    monkeypatch.delitem(THUMBNAIL_AREAS, DESCRIPTION_VERSION)
    assert "run `build-index`" in refused("query", half, pan.images / "f00.jpg")
    assert pairpick.build_index(tmp_path / "half", half).described == 6
    assert pairpick.query(half, pan.images / "f00.jpg")[0].image == "f00.jpg"
