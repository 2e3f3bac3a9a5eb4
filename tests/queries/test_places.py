"""Finding a place where SIFT can't, and what an answer says of itself."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from commands import in_new_process, ok, pairs_in, refused
from pictures import copy_of, mural, save, strip
from PIL import Image, ImageOps

import pairpick
from pairpick import QueryOptions
from pairpick.core.edges import varied


def outlined(photo):
    """As if lit from behind: SIFT's gradients all point the other way."""
    return ImageOps.invert(photo.convert("L")).convert("RGB")


def first(index, photo, **options):
    return pairpick.localise(index, photo, QueryOptions(**options)).matches[0]


def test_a_place_that_sift_cannot_match_is_found_and_not_called_verified(pan, tmp_path):
    for number in (2, 6, 10):
        photo = outlined(Image.open(pan.images / f"f{number:02}.jpg"))
        match = first(pan.index, save(photo, tmp_path / "q.png"), min_chance=0)
        assert match.image == f"f{number:02}.jpg" and not match.verified and match.box is None


def test_a_stranger_is_unmatched_unless_a_matcher_is_to_judge(pan, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8)
    stranger = save(Image.fromarray(cv2.resize(noise, (320, 240))), tmp_path / "q.jpg")
    assert pairpick.localise(pan.index, stranger).unmatched == ["q.jpg"]
    matches = pairpick.localise(pan.index, stranger, QueryOptions(k=4, min_chance=0)).matches
    assert len(matches) == 4 and max(match.chance for match in matches) < 0.5
    ok("query", pan.index, stranger, "-k", 4, "-o", tmp_path / "p")
    assert len(pairs_in(tmp_path / "p")) == 4


def test_a_crop_and_a_box_find_their_source_and_where_they_lie(courtyard, tmp_path):
    source, box = courtyard.images / "view_009.jpg", (300, 180, 428, 276)
    pairpick.build_index(copy_of(courtyard.images, tmp_path / "in", 16), index := tmp_path / "i")
    crop = save(Image.open(source).crop(box), tmp_path / "crop.jpg", quality=92)
    for match in (first(index, crop), first(index, source, box=box)):
        assert (match.image, match.verified) == (source.name, True)
        np.testing.assert_allclose(match.box, box, atol=4)
    assert "left, top, right" in refused("query", index, source, "--box", "9,9,1,1")
    assert "give a box inside it" in refused("query", index, source, "--box", "900,0,999,99")


def test_a_mirrored_copy_is_marked_and_in_no_pair_list(pan, tmp_path):
    copy = save(ImageOps.mirror(Image.open(pan.images / "f05.jpg")), tmp_path / "m.jpg", quality=92)
    match = first(pan.index, copy)
    assert (match.image, match.mirrored) == ("f05.jpg", True)
    ok("query", pan.index, copy, "-o", tmp_path / "p")
    assert not {"f04.jpg", "f05.jpg", "f06.jpg"} & {b for _, b in pairs_in(tmp_path / "p")}


def test_a_program_tells_unmatched_from_unreadable(pan, tmp_path):
    (tmp_path / "empty.jpg").touch()
    save(Image.new("RGB", (64, 48)), tmp_path / "cap.jpg")
    shutil.copy(pan.images / "f03.jpg", tmp_path / "known.jpg")
    plain = ok("query", pan.index, tmp_path, "--json").out.splitlines()
    assert plain and all(json.loads(line)["image"] for line in plain)
    lines = map(json.loads, ok("query", pan.index, tmp_path, "--json", "--status").out.splitlines())
    statuses = {line["query"]: line["status"] for line in lines if "status" in line}
    assert statuses == {"known.jpg": "matched", "cap.jpg": "unmatched", "empty.jpg": "unreadable"}
    with pairpick.open_index(pan.index) as index:
        assert [entry.name for entry in index.answer(tmp_path / "empty.jpg").skipped] == [
            "empty.jpg"
        ]


def test_an_index_of_own_descriptors_answers_for_given_vectors(pan, tmp_path):
    names = sorted(path.name for path in pan.images.iterdir())
    np.savez(tmp_path / "d.npz", names=names, descriptors=np.eye(12))
    ok(
        "build-index",
        pan.images,
        "-o",
        index := tmp_path / "index",
        "--descriptors",
        tmp_path / "d.npz",
    )
    query = save(mural(77), tmp_path / "q.jpg")
    assert "query --descriptors" in refused("query", index, query)
    np.savez(tmp_path / "q.npz", names=["q.jpg"], descriptors=np.eye(12)[[7]])
    assert first(index, query, descriptors=tmp_path / "q.npz", min_chance=0).image == "f07.jpg"
    np.savez(tmp_path / "q.npz", names=["q.jpg"], descriptors=np.ones((1, 5)))
    assert "same network" in refused("query", index, query, "--descriptors", tmp_path / "q.npz")


@pytest.mark.slow
def test_an_open_index_follows_a_rebuild_without_a_failed_query(pan, tmp_path):
    images, folder = copy_of(pan.images, tmp_path / "images", 6), tmp_path / "index"
    pairpick.build_index(images, folder)
    (images / "f02.jpg").unlink()
    shutil.copy(pan.images / "f11.jpg", images)
    with pairpick.open_index(folder) as index, ThreadPoolExecutor(1) as thread:
        rebuilding = thread.submit(in_new_process, "build-index", images, "-o", folder)
        while not rebuilding.done():
            assert index.query(pan.images / "f04.jpg")[0].image == "f04.jpg"
        assert index.query(pan.images / "f11.jpg")[0].image == "f11.jpg"
        assert "f02.jpg" not in {match.image for match in index.query(pan.images / "f02.jpg")}


def test_evaluate_gives_recall_and_mean_average_precision(pan, tmp_path):
    (queries := tmp_path / "queries").mkdir()
    for name, source in (("a.jpg", "f03.jpg"), ("b.jpg", "f08.jpg")):
        shutil.copy(pan.images / source, queries / name)
    second = pairpick.query(pan.index, queries / "b.jpg")[1].image
    (tmp_path / "truth").write_text(f"a.jpg f03.jpg\nb.jpg {second}\n")
    ok(
        "evaluate",
        pan.index,
        "--queries",
        queries,
        "--truth",
        tmp_path / "truth",
        "-o",
        tmp_path / "o",
    )
    metrics = json.loads((tmp_path / "o/metrics.json").read_text())
    assert (metrics["recall"]["1"], metrics["recall"]["5"], metrics["map"]) == (0.5, 1, 0.75)
    assert {"recall.png", "roc.png", "pr.png"} <= {path.name for path in (tmp_path / "o").iterdir()}


def test_pairs_for_sift_keep_the_quick_network_until_build_index(pan, tmp_path):
    pairs = "pairs", pan.images, "-o", tmp_path / "p", "--index", (index := tmp_path / "i")
    assert "Model: resnet18" in ok(*pairs).err and pairpick.info(index).with_patches == 0
    assert first(index, pan.images / "f05.jpg").image == "f05.jpg"
    said = ok("build-index", pan.images, "-o", index).err
    assert "in place of the quick network: 12" in said and "Model: dinov2-small" in ok(*pairs).err
    for flags in (["--model", "resnet18"], []):  # a network that was chosen stays
        assert "Model: resnet18" in ok("build-index", pan.images, "-o", tmp_path / "j", *flags).err


@pytest.mark.slow
def test_a_learned_list_ties_two_visits_all_along_and_leaves_no_photo_out(tmp_path):
    names = [f"{number:02}.jpg" for number in range(14)]
    day, night = (strip(tmp_path / name, names, step=80) for name in ("day", "night"))
    for path in night.iterdir():
        save(outlined(Image.open(path)), path, quality=92)
    save(Image.new("RGB", (320, 240)), night / "cap.jpg")
    flags = "-o", tmp_path / "out/p", "--json", "--quiet"
    (tmp_path / "out").mkdir()
    result = ok("pairs", day, night, *flags, "--format", "hloc")
    assert result.err == "" and json.loads(result.out)["unlisted"] == []
    pairs = set(pairs_in(tmp_path / "out/p"))
    assert all((f"day/{name}", f"night/{name}") in pairs for name in names)
    summary = json.loads(ok("pairs", day, night, *flags).out)
    assert (summary["groups"], summary["same_place"]) == ([14, 14], [[0, 1]])
    assert summary["unlisted"] == ["night/cap.jpg"]
    assert "--matcher learned" in ok("pairs", day, night, "-o", tmp_path / "out/quick").err


@pytest.mark.parametrize(("each", "most", "kept"), [(1, 9, [0, 2, 4]), (2, 3, [0, 1, 2, 4])])
def test_a_photos_partners_are_spread_over_visits(each, most, kept):
    photo, visit = np.array([0, 0, 0, 0, 1]), np.array([5, 5, 6, 6, 5])
    assert np.flatnonzero(varied(photo, visit, each, most)).tolist() == kept
