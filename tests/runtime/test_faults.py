"""Causes are named truly, and GPUs that can't work give way to the CPU."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from commands import in_new_process, ok, one_line, refused
from made_up import aborting_on_a_gpu
from pictures import copy_of, strip

from pairpick import PairpickError, PairpickWarning
from pairpick.ranking import searching
from pairpick.runtime import commands, devices
from pairpick.store.catalog import read_index
from pairpick_index.search import Lists

INTERRUPTED_START = """
import signal, sys
from pairpick.__main__ import main
sys.addaudithook(lambda e, a: e == "import" and a[0] == "numpy" and signal.raise_signal(2))
main()
"""
SWALLOWED = """
import signal, time
from pairpick import __main__, cli
def deaf():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        time.sleep(60)
cli.main, __main__.GRACE_SECONDS = deaf, 0.1
__main__.main()
"""


@pytest.mark.parametrize("program", [INTERRUPTED_START, SWALLOWED], ids=["start", "swallowed"])
def test_ctrl_c_always_ends_with_one_line(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 128 + signal.SIGINT
    assert done.stderr.startswith("Error: Interrupted") and done.stderr.count("\n") == 1


def test_a_faiss_that_aborts_costs_one_line(monkeypatch):
    monkeypatch.setattr("faiss.StandardGpuResources", None, raising=False)
    monkeypatch.setattr(searching, "_in_faiss", aborting_on_a_gpu)
    vectors, searcher = np.eye(3, dtype=np.float32), searching.Searcher("auto", "cuda")
    assert searcher.nearest(vectors, vectors, 1).ids.tolist() == [[0], [1], [2]]
    assert searcher.device == "cuda"  # the search was too small to try the GPU
    monkeypatch.setattr(searching, "WORTH_A_GPU", 0)
    with pytest.warns(PairpickWarning, match="FAISS on the GPU crashed.*runs on the CPU"):
        assert searcher.nearest(vectors, vectors, 1).ids.tolist() == [[0], [1], [2]]


def test_a_card_too_old_for_torch_is_not_blamed_on_memory(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(devices, "_fault", devices._fault.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.warns(PairpickWarning, match=r"compute capability, 6\.1"):
        assert devices.choose_device("auto") == "cpu"
    with pytest.raises(PairpickError, match="--device cpu"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(("room", "device"), [(600, "cuda"), (10, "cpu")])
def test_a_search_that_runs_out_of_memory_is_halved_or_moved(room, device):
    def cramped(queries, k):
        if len(queries) > room:
            raise RuntimeError("out of memory")
        return lists._index.search(queries, k)

    vectors = np.random.default_rng(0).normal(size=(2000, 8)).astype(np.float32)
    expected = (lists := Lists(vectors, 5)).search(vectors).ids
    lists._on_gpu, lists.device = SimpleNamespace(search=cramped), "cuda"
    assert np.array_equal(lists.search(vectors).ids, expected) and lists.device == device


def test_a_bad_cache_folder_is_not_blamed_on_the_network(pan, tmp_path):
    result = in_new_process("pairs", pan.images, "-o", tmp_path / "p", HF_HOME=str(pan.labels))
    assert "Set HF_HOME" in one_line(result)


def test_an_index_rebuilt_under_a_reader_is_not_called_damaged(pan, tmp_path):
    reader = read_index(index := shutil.copytree(pan.index, tmp_path / "index"))
    ok("build-index", copy_of(pan.images, tmp_path / "two", 2), "-o", index)
    with pytest.raises(PairpickError, match="was rebuilt"):
        reader.photos.column("sketches")


def test_many_skipped_files_take_few_lines(pan, tmp_path):
    for number in range(200):
        (copy_of(pan.images, tmp_path / "in", 2) / f"{number}.jpg").touch()
    said = ok("build-index", tmp_path / "in", "-o", tmp_path / "index").err
    assert "skipped 190 more" in said and said.count("\n") < 30


def test_commands_are_quoted_for_the_systems_shell(monkeypatch):
    assert commands.quoted("my photos") == "'my photos'"
    monkeypatch.setattr(commands, "os", SimpleNamespace(name="nt"))
    assert commands.quoted(r"C:\my photos") == r'"C:\my photos"'


def test_names_and_lists_are_refused_before_any_work(pan, tmp_path):
    (tmp_path / "deny.txt").write_text("f00.jpg typo.jpg\n")
    for cause, *arguments in (
        ("can't hold", strip(tmp_path / "in", ["a b.jpg", "c.jpg"])),
        ("typo.jpg", pan.images, "--deny", tmp_path / "deny.txt"),
    ):
        assert cause in refused("pairs", *arguments, "-o", tmp_path / "p")
        assert not (tmp_path / "p.pairpick").exists()


@pytest.mark.parametrize(
    ("code", "remedy"), [(errno.EROFS, "permissions"), (errno.ENOSPC, "space")]
)
def test_a_disks_remedy_fits_its_fault(pan, tmp_path, monkeypatch, code, remedy):
    def failing(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", failing)
    said = refused("export", pan.index, "-o", tmp_path / "p").rpartition(". ")[2]
    assert remedy in said and ("space" in said) == (remedy == "space")


def test_a_folder_that_is_no_model_is_not_blamed_on_the_disk(small, tmp_path):
    out = shutil.copytree(small / "out", tmp_path / "out")
    (out / "sparse/1").mkdir()
    (out / "sparse/1/notes.txt").touch()
    flags = "-o", tmp_path / "r.html", "--sparse", out / "sparse/1"
    assert "is not one COLMAP model" in refused("report", out / "index", *flags)
    assert "Registered: 6 of 6" in ok("reconstruct", "-o", out).err
    assert (out / "sparse/1/notes.txt").exists() and not (out / "previous").exists()


def test_the_next_command_has_the_index_that_remembers_the_build_flags(pan, tmp_path):
    said = ok("pairs", pan.images, "-o", tmp_path / "p", "--exclude", "f0[0-5]*", "--rig").err
    command = shlex.split(said.partition("Next: ")[2])
    assert "match" in command and "--index" in command


def test_a_library_that_cannot_load_is_one_line():
    code = (
        "import builtins, runpy; usual = builtins.__import__\n"
        "def failing(name, *more, **named):\n"
        "    if name == 'numpy': raise ImportError('failed to map segment from shared object')\n"
        "    return usual(name, *more, **named)\n"
        "builtins.__import__ = failing; runpy.run_module('pairpick', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "ulimit" in done.stderr


def test_a_served_query_goes_on_after_a_name_that_is_too_long(pan):
    command = [sys.executable, "-m", "pairpick", "query", pan.index, "-"]
    lines = f"{'x' * 5000}\n{pan.images / 'f03.jpg'}\n"
    done = subprocess.run(command, input=lines, capture_output=True, text=True)
    assert done.returncode == 0 and "f04.jpg" in done.stdout and "too long" in done.stderr
