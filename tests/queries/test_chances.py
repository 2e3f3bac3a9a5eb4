"""A match counts only as far as it beats the index's other places."""

import json

import numpy as np
import pytest
from commands import ok, refused
from pictures import mural, save, strip
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import pairpick
from pairpick.comparison.chances import CHECK_WEIGHTS, PATCH_WEIGHTS
from pairpick.embedding.checkpoints import migrated_calibration


def lettered(photo):
    font = ImageFont.load_default(photo.width / 16)
    place = 0.1 * photo.width, 0.85 * photo.height
    ImageDraw.Draw(photo).text(
        place, "Harbour Lane 1998", "white", font, stroke_width=1, stroke_fill="black"
    )
    return photo


def with_bonnet(photo):
    photo.paste(mural(999, photo.width, 70), (0, photo.height - 70))
    return photo


@pytest.mark.parametrize("overlay", [lettered, with_bonnet])
@pytest.mark.slow
def test_what_all_photos_share_makes_no_stranger_known_and_joins_no_places(overlay, tmp_path):
    for place in range(10):
        wall = mural(place, 400, 240)
        for view in range(2):
            photo = overlay(wall.crop((80 * view, 0, 80 * view + 320, 240)))
            save(photo, tmp_path / f"in/{place}-{view}.jpg", quality=92)
    save(overlay(mural(3, 400, 240).crop((40, 0, 360, 240))), tmp_path / "new/known.jpg")
    save(overlay(mural(50)), tmp_path / "new/stranger.jpg")
    verdict = pairpick.build_index(tmp_path / "in", tmp_path / "index").verdict
    assert [{name[0] for name in group} for group in sorted(verdict.members)] == [
        {str(place)} for place in range(10)
    ]
    answers = pairpick.localise(tmp_path / "index", tmp_path / "new")
    assert answers.unmatched == ["stranger.jpg"]
    assert {match.image for match in answers.matches} == {"3-0.jpg", "3-1.jpg"}


def test_a_tie_between_places_is_unmatched_and_names_them(tmp_path):
    """Three rooms each have one poster, which is too small a part of them to link them."""
    poster = mural(77, 44, 44)
    for room in range(3):
        photo = mural(10 + room)
        photo.paste(poster, (10 + 100 * room, 10 + 60 * room))
        save(photo, tmp_path / f"in/room{room}/a.jpg", quality=95)
    query = mural(20)
    query.paste(poster, (150, 20))
    ok("build-index", tmp_path / "in", "-o", tmp_path / "index")
    asked = "query", tmp_path / "index", save(query, tmp_path / "q.jpg", quality=95), "--json"
    [status] = map(json.loads, ok(*asked, "--status").out.splitlines())
    assert status["status"] == "unmatched" and status["reason"].count("/a.jpg") >= 2
    answers = map(json.loads, ok(*asked, "--min-chance", 0).out.splitlines())
    assert not any(answer["verified"] for answer in answers)


def test_an_unmatched_query_names_its_best_photo_and_says_how_sure_that_is(pan, tmp_path):
    save(Image.new("RGB", (320, 240), "white"), tmp_path / "q/blank.jpg")
    save(Image.open(pan.images / "f05.jpg").crop((40, 0, 320, 240)), tmp_path / "q/known.jpg")
    said = ok("query", pan.index, tmp_path / "q", "--json", "--status")
    blank = json.loads(said.out.splitlines()[-2])
    assert blank["reason"].startswith("no indexed photo shows this place")
    assert blank["best"] in blank["reason"] and blank["reason"] in said.err
    assert blank["best_chance"] < 0.1
    dim = Image.open(tmp_path / "q/known.jpg").filter(ImageFilter.GaussianBlur(6))
    with pairpick.open_index(pan.index) as index:
        answers = index.answer(dim, min_chance=1)
    assert answers.reasons["#0"].startswith("unsure") and answers.best["#0"].image in (
        "f05.jpg",
        "f06.jpg",
    )


def test_a_quick_index_never_says_that_the_place_is_absent(pan, tmp_path):
    ok("pairs", pan.images, "-o", tmp_path / "p", "--index", tmp_path / "index")
    said = ok("query", tmp_path / "index", save(mural(70), tmp_path / "q.jpg")).err
    assert "build-index" in said and "shows this place" not in said


def test_an_older_calibration_keeps_what_the_labels_added():
    former = np.array([2.5, 1.2, 1.3, 17.5, -9.5, -17.7, -2.6, 2.0, 1.2, -2.7])
    assert not migrated_calibration(former).any()
    stricter = migrated_calibration(former - np.eye(10)[6] - np.eye(10)[9])
    assert stricter.tolist() == pytest.approx(
        [-(n == "constant") for n in (*PATCH_WEIGHTS, *CHECK_WEIGHTS)]
    )


def test_evaluate_counts_strangers_and_takes_the_truth_from_frame_numbers(pan, tmp_path):
    queries = strip(tmp_path / "q", ["s90.jpg", "s91.jpg"], seed=70, step=320)
    for number in (2, 7):
        save(Image.open(pan.images / f"f{number:02}.jpg").rotate(3), queries / f"n{number}.jpg")
    command = "evaluate", pan.index, "--queries", queries, "-o", tmp_path / "out"
    ok(*command, "--within", 1)
    [metrics] = json.loads((tmp_path / "out/metrics.json").read_text())["indexes"]
    assert (metrics["queries"], metrics["strangers"], metrics["strangers_answered"]) == (2, 2, 0)
    assert metrics["precision_at_default"] == metrics["recall_at_full_precision"] == 1
    assert (tmp_path / "out/calibration.png").exists()
    assert "geotag" in refused(*command, "--within-metres", 25)
