"""Where a query was taken: by geotags, along a sequence, and across a panorama's seam."""

import copy
import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from commands import ok, refused
from pictures import exif_with, gps_tags, mural, save
from PIL import Image, ImageFilter
from videos import save_video, wall_frames

import pairpick
from pairpick.queries.runs import NOWHERE, supports
from pairpick.store.catalog import read_index
from pairpick.store.manifest import read_manifest, write_manifest

METRE = 1 / 111_230  # of latitude, at 50° north


@pytest.fixture(scope="module")
def tagged(once):
    """A wall, in frames 80 pixels and 20 m apart."""

    def build(folder):
        for number, pixels in enumerate(wall_frames(range(0, 960, 80))):
            tags = exif_with(gps=gps_tags(50 + 20 * METRE * number, 8))
            save(Image.fromarray(pixels), folder / f"in/{number:02}.jpg", quality=92, exif=tags)
        ok("build-index", folder / "in", "-o", folder / "index")

    return once("tagged", build)[0] / "index"


def test_a_query_gets_a_position_whose_radius_holds_the_truth(tagged, tmp_path):
    photo = save(Image.fromarray(wall_frames([440])[0]), tmp_path / "q.jpg")
    first, *_, status = map(
        json.loads, ok("query", tagged, photo, "--json", "--status").out.splitlines()
    )
    assert first["latitude"] == pytest.approx(50 + 20 * METRE * int(first["image"][:2]))
    assert abs((status["latitude"] - 50) / METRE - 110) < status["radius"] < 100
    assert "no indexed photo lies within" in ok("query", tagged, photo, "--near", "0,0,5").err
    assert "--near" in refused("query", tagged, photo, "--near", "50,8")


def test_a_stale_geotag_moves_no_position(tagged, tmp_path):
    photos = shutil.copytree(tagged.with_name("in"), tmp_path / "in")
    stale = exif_with(gps=gps_tags(50 + 5000 * METRE, 8))
    save(Image.fromarray(wall_frames([400])[0]), photos / "05.jpg", quality=92, exif=stale)
    pairpick.build_index(photos, shutil.copytree(tagged, tmp_path / "index"))
    with pairpick.open_index(tmp_path / "index") as index:
        [position] = index.answer(wall_frames([410])).positions.values()
    assert abs((position.latitude - 50) / METRE - 102) < position.radius < 100


def test_a_stranger_in_a_pair_list_is_unmatched_and_has_no_position(tagged, tmp_path):
    options = pairpick.QueryOptions(output=tmp_path / "pairs.txt", k=3)
    answers = pairpick.localise(tagged, save(mural(70), tmp_path / "q.jpg"), options)
    assert len(answers.matches) == 3 and answers.unmatched == ["q.jpg"] and not answers.positions


def test_a_sequence_of_one_frame_answers_as_a_single_photo_does(tagged, tmp_path):
    save(
        Image.fromarray(wall_frames([440])[0]).filter(ImageFilter.GaussianBlur(6)),
        tmp_path / "q.jpg",
    )
    alone, together = (
        pairpick.localise(tagged, tmp_path, pairpick.QueryOptions(min_chance=0, sequence=own))
        for own in (False, True)
    )
    assert alone.matches == together.matches


@pytest.mark.parametrize(
    ("stations", "vouched"),
    [
        ([3, 4, 5, 6, 7, 8], "yyyyyy"),
        ([8, 7, 6, 5, 4, 3], "yyyyyy"),
        ([3, 4, 5, NOWHERE, 7, 40, 9, 10], "yyyyyyyy"),
        ([3, 3, 4, 4, 5, 5, 6, 6, 7, 7], "-yyyyyyyy-"),
        ([4, 5, 6, 7, 8, 8, 8, 8], "yyyyy---"),
        ([8, 8, 9, 8, 9, 9], "------"),
        ([30, 17, 39, 40, 18, 3], "------"),
        ([5], "-"),
    ],
)
def test_only_frames_that_advance_vouch_for_each_other(stations, vouched):
    assert "".join("-y"[bool(run.log_odds > 0)] for run in supports(stations)) == vouched


@pytest.mark.slow
def test_a_sequence_lends_no_chance_to_another_place_that_follows_by_name(tmp_path):
    for number, pixels in enumerate(wall_frames(range(0, 480, 80))):
        save(Image.fromarray(pixels), tmp_path / f"in/{number}.jpg", quality=92)
        save(mural(60 + number), tmp_path / f"in/{6 + number}.jpg")
        save(Image.fromarray(pixels).rotate(2), tmp_path / f"q/{number}.jpg")
    pairpick.build_index(tmp_path / "in", tmp_path / "index")
    answers = pairpick.localise(
        tmp_path / "index", tmp_path / "q", pairpick.QueryOptions(sequence=True)
    )
    assert {int(match.image[:-4]) for match in answers.matches} == set(range(6))


def test_an_open_index_narrows_each_call_by_itself(tagged):
    [photo] = wall_frames([440])
    with pairpick.open_index(tagged) as index:

        def names(**asking):
            return sorted(match.image for match in index.query(photo, **asking))

        assert names(near=(50, 8, 30), min_chance=0) == ["00.jpg", "01.jpg"]
        assert names(include=["06*"]) == ["06.jpg"] and "05.jpg" not in names(exclude=["05*"])
        assert names(k=2) == ["05.jpg", "06.jpg"]


@pytest.mark.slow
def test_a_videos_frames_are_named_by_their_times(tagged, tmp_path):
    video = save_video(tmp_path / "walk.mp4", wall_frames(range(0, 800, 20)))
    answers = pairpick.localise(tagged, video, pairpick.QueryOptions(k=1))
    assert len(answers.matches) >= 8 and not answers.unmatched
    for match in answers.matches:
        seconds = answers.seconds[match.query]
        assert match.query == f"walk.mp4@{seconds:.3f}"
        assert abs(int(match.image[:2]) - seconds * 25 * 20 / 80) <= 1


@pytest.mark.slow
def test_a_sequence_carries_a_blurred_frame_and_leaves_a_stretch_outside(tagged, tmp_path):
    """It goes on, stops, turns back, leaves the index, and comes back elsewhere."""
    way = [1, 2, 3, 4, 5, 6, 6, 5, 4, *[None] * 5, 9, 10]
    for number, place in enumerate(way):
        photo = (
            mural(60 + number)
            if place is None
            else Image.fromarray(wall_frames([80 * place + 10])[0])
        )
        photo = photo.filter(ImageFilter.GaussianBlur(40 * (number == 3)))
        save(photo, tmp_path / f"{number:02}.jpg")
    assert "03.jpg" in pairpick.localise(tagged, tmp_path).unmatched
    matches = pairpick.localise(tagged, tmp_path, pairpick.QueryOptions(k=1, sequence=True)).matches
    found = {int(match.query[:2]): int(match.image[:2]) for match in matches}
    assert found == {number: place for number, place in enumerate(way) if place is not None}


@pytest.mark.slow
def test_a_sharp_photo_of_another_place_is_not_carried(tagged, tmp_path):
    for number, pixels in enumerate(wall_frames(range(10, 810, 80))):
        save(mural(60) if number == 5 else Image.fromarray(pixels), tmp_path / f"{number}.jpg")
    answers = pairpick.localise(tagged, tmp_path, pairpick.QueryOptions(sequence=True))
    assert answers.unmatched == ["5.jpg"]


def test_a_view_across_a_panoramas_seam_finds_it(tmp_path):
    for number in range(3):
        save(mural(30 + number, 1280, 640), tmp_path / f"in/{number}.jpg", quality=92)
    view = np.roll(mural(31, 1280, 640), 200, axis=1)[170:470, :400]
    pairpick.build_index(tmp_path / "in", tmp_path / "index")
    [match] = pairpick.query(tmp_path / "index", save(Image.fromarray(view), tmp_path / "q.jpg"))
    assert match.image == "1.jpg"


def test_a_folders_videos_are_answered_and_a_damaged_one_stops_nothing(tagged, tmp_path):
    save_video(tmp_path / "walk.mp4", wall_frames([0, 10]))
    (tmp_path / "cut.mp4").write_bytes(b"cut")
    save(Image.fromarray(wall_frames([440])[0]), tmp_path / "q.jpg")
    (tmp_path / "q.mov").write_bytes(b"a live photo's")
    answers = pairpick.localise(tagged, [tmp_path, tmp_path / "cut.mp4"])
    assert {match.query.split("@")[0] for match in answers.matches} == {"q.jpg", "walk.mp4"}
    [skipped] = answers.skipped
    assert skipped.name == "cut.mp4" and "not a video" in skipped.reason


@pytest.mark.slow
def test_an_index_gains_the_positions_in_its_names(tmp_path, monkeypatch):
    """The first two have the same contents, and so share a record."""
    for number, pixels in enumerate(wall_frames([0, 0, 320, 640])):
        name = f"in/@0500000.00@{5538630.7 + 100 * number:.2f}@32@U@@.jpg"
        save(Image.fromarray(pixels), tmp_path / name)
    images, index = tmp_path / "in", tmp_path / "index"
    with monkeypatch.context() as earlier:
        earlier.setattr("pairpick.indexing.named_positions.tags_of_name", lambda _: {})
        assert pairpick.build_index(images, index).with_gps == 0
    write_manifest(index, replace(read_manifest(index), format_version=4))
    assert pairpick.build_index(images, index).described == 0
    metres = (read_index(index).photos.facts["position"] - (50, 9)) / METRE
    np.testing.assert_allclose(metres, [[0, 0], [100, 0], [200, 0], [300, 0]], atol=1)
    name = "asked/@0500000.00@5538935.00@32@U@@.jpg"
    save(Image.fromarray(wall_frames([650])[0]), tmp_path / name)
    [position] = pairpick.localise(index, tmp_path / name).positions.values()
    assert (position.latitude - 50) / METRE == pytest.approx(300, abs=25)
    ok(
        "evaluate",
        index,
        "--queries",
        tmp_path / "asked",
        "--within-metres",
        25,
        "-o",
        tmp_path / "e",
    )
    assert json.loads((tmp_path / "e/metrics.json").read_text())["recall"]["1"] == 1


def test_a_match_keeps_its_geotag_however_it_is_copied():
    plain = pairpick.Match("q.jpg", "a.jpg", 1.0)
    match = pairpick.Match(*plain).at(50.0, 8.0)
    assert match._replace(score=2.0)._asdict() == match._asdict() | {"score": 2.0}
    assert match._replace(latitude=51.0).latitude == 51 and "latitude=50.0" in repr(match)
    copies = copy.copy(match), pickle.loads(pickle.dumps(match)), pairpick.Match(**match._asdict())
    assert {match, *copies} == {match} and match != plain
    assert match == tuple(plain) and len(match) == 7
