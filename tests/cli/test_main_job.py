import json
import re
import shutil
import sys

import numpy as np
import pytest
from commands import exported, in_new_process, ok, one_line, pairs_in, refused, snapshot, unordered
from pictures import copy_of, strip

import pairpick
from pairpick.cli import cli
from pairpick.store.catalog import read_index

NO_HEAVY_IMPORTS = "assert not {'torch', 'faiss'} & sys.modules.keys()"
NO_HELPER = (
    "from pairpick.runtime.helper import Helper; Helper._exchange = None"  # where torch would run
)


def test_the_demo_counts_its_true_pairs(demo, courtyard):
    chosen = unordered(pairs_in(demo[0] / "pairs.txt"))
    true = len(chosen & courtyard.truth)
    assert demo[1].out.startswith(f"{true} of {len(chosen)} pairs truly overlap")
    assert true >= 0.95 * len(chosen) > len(courtyard.truth) / 2


def test_the_verdict_says_what_to_expect_and_what_to_run(pan, tmp_path):
    before = snapshot(pan.images)
    verdict = ok("pairs", pan.images, "-o", tmp_path / "pairs.txt").err
    for part in ("Photos: 12", "0 skipped", "66 of 66", "Groups: 1", "Next: "):
        assert part in verdict
    assert re.search(r"resnet18 on (cpu|cuda|mps)", verdict)
    assert pairpick.info(tmp_path / "pairs.txt.pairpick").images == 12
    assert snapshot(pan.images) == before


@pytest.mark.parametrize("count", [2, 3])
def test_a_few_photos_get_all_pairs(pan, tmp_path, count):
    images = copy_of(pan.images, tmp_path / "images", count)
    ok("pairs", images, "-o", tmp_path / "pairs.txt", "-k", 50)
    assert len(unordered(pairs_in(tmp_path / "pairs.txt"))) == count * (count - 1) // 2
    assert len(pairpick.query(tmp_path / "pairs.txt.pairpick", k=50)) == count * (count - 1)


@pytest.mark.parametrize("budget", [1, 47, 100, 700])
def test_the_budget_is_never_exceeded(courtyard, tmp_path, budget):
    pairs = exported(courtyard.index, tmp_path / "pairs.txt", "--max-pairs", budget)
    assert len(pairs) == len(unordered(pairs)) == budget
    assert all(a != b for a, b in pairs)


def test_the_smallest_budget_is_a_tree_of_true_pairs(courtyard, tmp_path):
    result = ok("export", courtyard.index, "-o", tmp_path / "pairs.txt", "--max-pairs", 47)
    assert "Groups: 1 (48 photos)" in result.err
    assert unordered(pairs_in(tmp_path / "pairs.txt")) <= courtyard.truth


def test_k_is_pairs_a_photo(courtyard, tmp_path):
    by_k = exported(courtyard.index, tmp_path / "a", "-k", 3)
    assert by_k == exported(courtyard.index, tmp_path / "b", "--max-pairs", 144)


def test_unrelated_scenes_are_separate_groups(tmp_path):
    for seed, folder in ((100, "a"), (200, "b")):
        strip(tmp_path / "images" / folder, [f"{n}.jpg" for n in range(14)], seed)
    result = ok("pairs", tmp_path / "images", "-o", tmp_path / "pairs.txt", "-k", 2)
    assert "Groups: 2 (14, 14 photos)" in result.err
    assert sum(a[0] != b[0] for a, b in pairs_in(tmp_path / "pairs.txt")) <= 3


def test_without_reranking_pairs_are_the_nearest_embeddings(pan, tmp_path):
    ok("build-index", pan.images, "-o", tmp_path / "index", "--no-rerank")
    index = read_index(tmp_path / "index")
    photos, vectors = index.photos, index.vectors()
    nearest = np.linalg.norm(vectors[:, None] - vectors, axis=2).argsort(1)[:, 1:4]
    matches = pairpick.query(tmp_path / "index", k=3)
    assert [match.image for match in matches] == [photos.names[n] for n in nearest.ravel()]


def test_the_api_gives_the_commands_pairs_with_reasons(pan, tmp_path):
    pairs = pairpick.find_pairs(pan.images, pairs=pairpick.PairOptions(k=2))
    assert [pair[:2] for pair in pairs] == exported(pan.index, tmp_path / "pairs.txt", "-k", 2)
    assert re.fullmatch(r"tree: .*order", pairs[0].reason)
    with pytest.raises(pairpick.PairpickError, match="does not exist"):
        pairpick.find_pairs(tmp_path / "missing")


def test_info_as_json(pan):
    info = json.loads(ok("info", pan.index, "--json").out)
    assert (info["images"], info["skipped"], info["format_version"]) == (12, [], 5)
    assert info["search_device"] in ("cpu", "cuda", "mps")


def test_an_output_among_the_photos_keeps_its_index_elsewhere(pan, tmp_path, monkeypatch):
    monkeypatch.setattr("pairpick.runtime.outputs.user_cache_path", lambda name: tmp_path / name)
    images = copy_of(pan.images, tmp_path / "images", 3)
    ok("pairs", images, "-o", images / "pairs.txt")
    assert len(list(images.iterdir())) == 4
    assert len(list(tmp_path.glob("pairpick/indexes/*"))) == 1


@pytest.mark.slow
def test_help_and_stored_indexes_load_neither_torch_nor_faiss(pan, tmp_path):
    for arguments in (
        ["--help"],
        ["info", pan.index],
        ["query", pan.index],
        ["export", pan.index, "-o", tmp_path / "pairs.txt"],
        ["pairs", pan.images, "--index", pan.index, "-o", tmp_path / "pairs.txt"],
    ):
        result = in_new_process(*arguments, before=NO_HELPER, after=NO_HEAVY_IMPORTS)
        assert result.status == 0, result.err


def test_a_default_run_needs_no_torch_and_sends_no_telemetry(pan, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    watch = """
import os
told = []
def note(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        told.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(note)
"""
    result = in_new_process(
        *("pairs", pan.images, "-o", tmp_path / "pairs.txt", "--device", "cpu"),
        before=f"{NO_HELPER}{watch}",
        after="assert 'torch' not in sys.modules and told[0] == '1'",
    )
    assert result.status == 0, result.err


def test_without_weights_or_network_nothing_is_decoded(pan, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    after = "assert 'PIL' not in sys.modules"
    result = in_new_process("pairs", pan.images, "-o", tmp_path / "p", after=after, **offline)
    assert "--weights FILE" in one_line(result)
    assert not (tmp_path / "p.pairpick").exists()


def test_bad_input_gets_one_line(pan, tmp_path):
    (tmp_path / "empty").mkdir()
    out, photo = tmp_path / "out", shutil.copy(pan.images / "f00.jpg", tmp_path)
    for cause, *arguments in (
        ("two photos or more", "pairs", copy_of(pan.images, tmp_path / "one", 1), "-o", out),
        ("No photos", "pairs", tmp_path / "empty", "-o", out),
        ("does not exist", "pairs", tmp_path / "missing", "-o", out),
        ("is not a folder", "build-index", pan.labels, "-o", out),
        ("does not exist", "export", tmp_path / "missing", "-o", out),
        ("not a pairpick index", "info", pan.images),
        ("writes a folder", "groups", pan.index, "-o", "-"),
        ("is a folder", "export", pan.index, "-o", tmp_path),
        ("may be a photo", "export", pan.index, "-o", photo),
        ("is a file", "export", pan.index, "-o", pan.labels / "pairs.txt"),
        ("inside the photo folder", "query", pan.index, "--sheet", pan.images / "sheet.png"),
        ("inside an index", "export", pan.index, "-o", pan.index / "pairs.txt"),
        ("inside the photo folder", "build-index", pan.images, "-o", pan.images / "index"),
        ("give one of them", "export", pan.index, "-o", out, "-k", 2, "--max-pairs", 9),
        ("-k", "export", pan.index, "-o", out, "-k", 0),
        ("Unknown model", "build-index", pan.images, "-o", out, "--model", "vgg"),
        ("does not exist", "query", pan.index, tmp_path / "missing.jpg"),
    ):
        assert cause in refused(*arguments)
        assert not out.exists()


def test_a_missing_gpu_is_an_error(pan, tmp_path):
    missing = "cuda" if sys.platform == "darwin" else "mps"
    arguments = "build-index", pan.images, "-o", tmp_path / "index", "--device", missing
    assert "--device cpu" in refused(*arguments)


def test_help_lists_every_command_whole_and_the_common_flags_first():
    text = ok("--help").out
    assert "..." not in text.partition("\n")[2]
    assert all(f"\n  {name} " in text for name in cli.commands)
    first, _, others = ok("reconstruct", "--help").out.partition("Other options")
    assert "--splat" in first and "--seed" not in first and "[FOLDER|VIDEO]" not in others


def test_a_log_has_one_line_for_each_stage_with_its_time(pan, tmp_path):
    said = ok("pairs", pan.images, "-o", tmp_path / "pairs.txt").err
    stages = re.findall(r"^(.*): \d+\.\d s$", said, re.M)
    assert stages.count("Checking pairs") == 1 and "round" not in said
