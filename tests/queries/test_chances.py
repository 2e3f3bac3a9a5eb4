"""A match counts only as far as it beats the index's other places."""

import json

import pytest
from commands import ok, refused
from pictures import mural, save, strip
from PIL import Image, ImageDraw, ImageFont

import pairpick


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
