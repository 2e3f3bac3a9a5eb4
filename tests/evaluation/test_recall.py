"""`evaluate --queries` gives the field's figures, of what `query` does."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
from commands import in_new_process, ok
from pictures import mural, save

import pairpick
from pairpick import PairpickError
from pairpick.evaluation.frame_numbers import frame_numbers
from pairpick.queries import query as querying


def evaluated(pan, folder, truth):
    (folder / "truth").write_text("".join(f"{query} {photo}\n" for query, photo in truth))
    flags = "--queries", folder / "q", "--truth", folder / "truth", "-o", folder / "out"
    said = ok("evaluate", pan.index, *flags)
    return json.loads((folder / "out/metrics.json").read_text()), said


@pytest.fixture
def asking(pan, tmp_path):
    """A folder whose queries are a copy of the first frame, and another wall."""
    save(mural(70), tmp_path / "q/stranger.jpg")
    shutil.copy(pan.images / "f00.jpg", tmp_path / "q/known.jpg")
    return tmp_path


def test_a_perfect_ranking_of_over_ten_photos_has_a_map_of_one(pan, asking):
    truth = [("known.jpg", f"f{n:02}.jpg") for n in range(12)]
    metrics, said = evaluated(pan, asking, [*truth, ("known.jpg", "stranger.jpg")])
    assert metrics["map"] == 1
    assert (metrics["recall"]["1"], metrics["recall_all_queries"]["1"]) == (1, 0.5)
    assert "recall@1 0.500" in said.out
    assert "from line 13: passed over 1 line with two queries" in said.err


def test_a_true_photo_below_the_last_answer_still_counts(pan, asking):
    options = pairpick.QueryOptions(min_chance=0)
    answers = pairpick.localise(pan.index, asking / "q/known.jpg", options).matches
    rest = {path.name for path in pan.images.iterdir()} - {match.image for match in answers}
    metrics, _ = evaluated(pan, asking, [("known.jpg", name) for name in rest])
    assert metrics["recall"]["10"] == 0
    assert metrics["map"] == pytest.approx((1 / 11 + 2 / 12) / 2)


def test_a_stranger_is_answered_if_any_photo_passes_the_line(pan, asking, monkeypatch):
    """Answers go by score, so the likeliest need not be the first."""

    def second_is_likeliest(found, in_order=querying.best_first):
        found = in_order(found)
        found.chances[1] = 0.9
        return found

    monkeypatch.setattr(querying, "best_first", second_is_likeliest)
    assert pairpick.localise(pan.index, asking / "q").unmatched == []
    metrics, _ = evaluated(pan, asking, [("known.jpg", "f00.jpg")])
    assert (metrics["strangers_answered"], metrics["precision_at_default"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("queries", "photos"),
    [
        ("frame_010_cam1 frame_090_cam1", "frame_001_cam0 frame_002_cam0"),
        ("night_10_cam1", "day_1_cam0 day_2_cam0"),
        ("2025_10 2025_90", "1_of_50 2_of_50"),
        ("7/a10 7/b90", "cam0_1 cam0_2"),
    ],
)
def test_the_frame_number_is_the_one_that_varies(queries, photos):
    own, theirs = frame_numbers(
        *([f"{stem}.jpg" for stem in side.split()] for side in (queries, f"{photos} cover"))
    )
    assert own.tolist() == [10, 90][: len(own)]
    np.testing.assert_equal(theirs, [1, 2, np.nan])


@pytest.mark.parametrize(
    ("queries", "photos"),
    [
        ("f1_cam0", "f1_cam0 f2_cam1"),
        ("f1_cam0 f1_cam1", "f1_cam0 f2_cam0"),
        ("gate_cam0", "door_cam0 roof_cam0"),
        ("2025_10", "1 2"),
    ],
)
def test_an_unclear_frame_number_is_refused(queries, photos):
    with pytest.raises(PairpickError, match="give --truth"):
        frame_numbers(queries.split(), photos.split())


@pytest.mark.slow
def test_boxes_are_scored_without_torch(pan, tmp_path):
    (tmp_path / "truth").write_text("f00.jpg f01.jpg 50 80 0 320 240 0 0 240 240\n")
    command = "evaluate", pan.index, "--truth", tmp_path / "truth", "-o", tmp_path / "out"
    # The command's helper processes find this torch first too.
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    result = in_new_process(*command, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert result.status == 0, result.err
    assert json.loads((tmp_path / "out/metrics.json").read_text())["overlap"]["mean_giou"] > 0.8
