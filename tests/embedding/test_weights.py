"""Weights that are damaged, or out of reach, never give a weaker result in silence."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import safetensors.numpy
from commands import in_new_process, ok, one_line, refused, snapshot
from pictures import copy_of
from platformdirs import user_cache_path

from pairpick.embedding.networks import find_network


@pytest.fixture
def machine(tmp_path):
    """Runs a command with empty caches of weights, and by default without a network."""
    (tmp_path / "cache/pairpick").mkdir(parents=True)
    for graph in user_cache_path("pairpick").glob("*.onnx"):  # spares converting them again
        shutil.copy(graph, tmp_path / "cache/pairpick")
    caches = {"HF_HOME": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    return lambda *words, offline="1": in_new_process(*words, HF_HUB_OFFLINE=offline, **caches)


def zero_a_part(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(100_000))


@pytest.mark.slow
def test_offline_an_index_keeps_its_patches_and_a_published_file_serves_every_command(
    pan, machine, tmp_path
):
    photos, index = copy_of(pan.images, tmp_path / "in", 3), tmp_path / "index"
    ok("build-index", photos, "-o", index)
    copy_of(pan.images, photos, 4)
    assert "--weights FILE" in one_line(machine("build-index", photos, "-o", index))
    files = [
        shutil.copy(find_network(name).files[0], tmp_path / f"{name}.safetensors")
        for name in ("resnet18", "dinov2-small")
    ]
    flags = "--weights", files[0], "--weights", files[1]
    assert machine("build-index", photos, "-o", index, *flags).status == 0
    for file in files:
        Path(file).unlink()
    assert '"with_patches": 4' in ok("info", index, "--json").out
    assert "f04.jpg  f03.jpg" in machine("query", index, pan.images / "f04.jpg").out


@pytest.mark.slow
def test_damaged_weights_are_named_or_fetched_again(pan, machine, tmp_path):
    repository = Path(find_network("resnet18").files[0]).parents[2]
    own = shutil.copytree(repository, tmp_path / "hub/hub" / repository.name, symlinks=True)
    whole = snapshot(own / "snapshots")
    zero_a_part(next(own.glob("snapshots/*/*")))
    command = "pairs", pan.images, "-o", tmp_path / "p", "--no-rerank"
    assert "are damaged" in one_line(machine(*command))
    assert machine(*command, offline="0").status == 0 and snapshot(own / "snapshots") == whole


@pytest.mark.slow
def test_a_damaged_graph_in_the_cache_is_converted_again(pan, machine, tmp_path):
    command = "pairs", pan.images, "--no-rerank", "--format", "csv", "-o"
    ok(*command, tmp_path / "clean")
    for graph in user_cache_path("pairpick").glob("resnet18*.onnx"):
        zero_a_part(Path(shutil.copy(graph, tmp_path / "cache/pairpick")))
    machine(*command, tmp_path / "p", "--weights", find_network("resnet18").files[0])
    assert (tmp_path / "p").read_text() == (tmp_path / "clean").read_text()


def own_graph(shape, body):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    return onnx.parser.parse_model(f"{header} own (float[{shape}] x) => (y) {{ {body} }}")


def test_damaged_external_data_of_a_users_graph_is_named(pan, tmp_path):
    graph = own_graph("1,3,24,32", "f = Flatten(x) y = MatMul(f, w)")
    values = np.random.default_rng(0).normal(size=(2304, 64)).astype(np.float32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(values, "w"))
    onnx.save(graph, tmp_path / "own.onnx", save_as_external_data=True, location="own.data")
    ok("build-index", pan.images, "-o", tmp_path / "index", "--model", tmp_path / "own.onnx")
    zero_a_part(tmp_path / "own.data")
    assert "damaged" in refused("query", tmp_path / "index", pan.images / "f00.jpg")


@pytest.mark.parametrize(
    ("shape", "body", "cause"),
    [
        ("1,3,H,32", "p = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x) y = Flatten(p)", ""),
        ("1,3,24,32", "f = Flatten(x) y = Sub(f, f)", "the same vector for every photo"),
        ("1,3,24,32", "r = Round(x) n = NonZero(r) y = Cast<to=1>(n)", "values for one photo"),
    ],
)
def test_an_odd_graph_of_a_users_runs_or_is_refused(pan, tmp_path, shape, body, cause):
    onnx.save(own_graph(shape, body), tmp_path / "own.onnx")
    command = "build-index", pan.images, "-o", tmp_path / "index", "--model", tmp_path / "own.onnx"
    assert cause in refused(*command) if cause else "Photos: 12" in ok(*command).err


def test_offline_a_command_without_the_flag_names_one_that_has_it(pan, machine, tmp_path):
    command = "evaluate", pan.index, "--queries", pan.images, "--within", 1, "-o", tmp_path / "out"
    advice = one_line(machine(*command))
    assert "`pairpick build-index`" in advice and "--weights FILE" in advice


@pytest.mark.slow
def test_weights_that_have_moved_are_found_again_as_advised(pan, tmp_path):
    photos, index = copy_of(pan.images, tmp_path / "in", 2), tmp_path / "index"
    tensors = safetensors.numpy.load_file(find_network("resnet18").files[0])
    safetensors.numpy.save_file(tensors, old := tmp_path / "old.safetensors", {"own": "yes"})
    ok("build-index", photos, "-o", index, "--weights", old, "--no-rerank")
    new = old.rename(tmp_path / "new.safetensors")
    command = "evaluate", index, "--queries", photos, "--within", 0, "-o", tmp_path / "out"
    assert "`pairpick build-index` with its new path as --weights" in refused(*command)
    ok("build-index", photos, "-o", index, "--weights", new)
    ok(*command)
