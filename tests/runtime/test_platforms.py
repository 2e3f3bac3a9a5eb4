"""What is known to break on Windows, on macOS or with a GPU, simulated here."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path, PureWindowsPath

import pytest
import torch
from commands import in_new_process, ok, one_line, refused, snapshot
from pictures import copy_of

import pairpick
from pairpick.colmap.database import uri_of
from pairpick.runtime import devices
from pairpick.runtime.helper import Helper
from pairpick.sfm.project.inputs import gather_photos


def test_no_thread_of_a_helper_waits_on_its_standard_input():
    with Helper("a test") as helper:
        assert os.path.samestat(helper.call(os.fstat, 0), os.stat(os.devnull))


def test_sqlite_opens_a_database_on_a_network_share(tmp_path):
    """Linux reads the //tmp of such a path as /tmp."""
    share = PureWindowsPath(f"/{tmp_path}/50% #1?.db")
    assert share.as_uri().startswith(f"file://{tmp_path.parts[1]}/")
    with closing(sqlite3.connect(uri_of(share, "rwc"), uri=True)) as connection:
        connection.execute("CREATE TABLE t (x)")
    assert (tmp_path / "50% #1?.db").exists()
    assert uri_of(PureWindowsPath("C:/a b/c.db"), "ro") == "file:///C:/a%20b/c.db?mode=ro"


def test_several_inputs_need_no_symbolic_links(pan, tmp_path, monkeypatch):
    def denied(*_, **__):
        raise OSError(1314, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", denied)
    inputs = {name: str(copy_of(pan.images, tmp_path / name, 3)) for name in "ab"}
    images = gather_photos(inputs, tmp_path / "out", print)[0]
    (tmp_path / "a/f00.jpg").rename(tmp_path / "a/new.jpg")
    (images / "a/notes.txt").touch()
    gather_photos(inputs, tmp_path / "out", print)
    seen = {name: digest for name, digest in snapshot(images / "a").items() if name[0] != "."}
    assert seen.pop("notes.txt") and seen == snapshot(tmp_path / "a")


@pytest.mark.slow
def test_no_query_loads_a_second_openmp_runtime(small):
    """Each of these four brings its own."""
    after = "assert len({'torch', 'faiss', 'pycolmap', 'sklearn'} & sys.modules.keys()) <= 1"
    for arguments in (
        ["query", small / "out/index", small / "more", "--only-registered", small / "out/sparse"],
        ["locate", small / "out", small / "more"],
    ):
        result = in_new_process(*arguments, after=after)
        assert result.status == 0, result.err


def test_without_pycolmap_no_work_is_begun(pan, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    for arguments in (["reconstruct", pan.images], ["demo"]):
        assert "needs pycolmap" in refused(*arguments, "-o", tmp_path / "out")
        assert not (tmp_path / "out").exists()


def test_too_old_a_driver_is_named(monkeypatch):
    old = "CUDA initialization: The NVIDIA driver on your system is too old (found version 11040)"
    monkeypatch.setattr(
        torch.cuda, "is_available", lambda: warnings.warn(f"{old}. Please update", stacklevel=1)
    )
    with pytest.warns(pairpick.PairpickWarning, match="driver on your system is too old"):
        assert devices.choose_device("auto") == "cpu"


def test_a_project_begun_on_a_gpu_goes_on_without_one(small, tmp_path):
    out = shutil.copytree(small / "out", tmp_path / "out")
    manifest = json.loads((path := out / "index/pairpick-manifest.json").read_text())
    assert manifest["run"]["device"]
    path.write_text(json.dumps(manifest | {"run": manifest["run"] | {"device": "mps"}}))
    assert "Registered: 6 of 6" in ok("reconstruct", "-o", out, "--remap").err


@pytest.mark.slow
def test_without_torch_the_published_models_run_and_training_says_what_is_missing(pan, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    run = partial(in_new_process, PYTHONPATH=str(tmp_path))
    driver = "from pairpick.runtime import gpu; gpu.has_nvidia_driver = lambda: True"
    assert run("build-index", pan.images, "-o", tmp_path / "a", before=driver).status == 0
    old = Path(__file__).parents[1] / "promises/18c4fcd"
    assert "5.jpg" in run("query", old / "index", old / "photos/6.jpg", "-k", 1).out
    training = "train", "--labels", pan.labels, pan.images, "-o", tmp_path / "b"
    assert "needs torch" in one_line(run(*training, "--recipe", "paper"))


@pytest.mark.slow
def test_the_gpu_script_passes_on_the_cpu_where_each_check_fails_a_spoilt_result():
    script = Path(__file__).parents[2] / "scripts/gpu_paths.py"
    done = subprocess.run([sys.executable, script, "cpu"], capture_output=True, text=True)
    assert done.returncode == 0 and "| reconstruct |" in done.stdout, done.stdout + done.stderr
