from dataclasses import replace

import numpy as np
import pytest
from made_up import PLAIN, flight, looking
from test_frame import facts

from pairpick.core.edges import Edges
from pairpick.geometry.verifying import View
from pairpick.sfm.models.frame import find_frame
from pairpick.sfm.verdict.checks import Assessment, verdict_of
from pairpick.sfm.verdict.measures import Pairs

TRUE = flight()


def reasons(
    model,
    truth=TRUE,
    turns=False,
    exif_focal=900.0,
    flags="",
    in_part=lambda a, _: a < 0,
    error=np.nan,
):
    """The matches and the GPS are those of `truth`."""
    a, b = np.nonzero(np.triu(truth.shared.toarray() > 60, 1))

    def shared(row):
        one, two = truth.seen_by(a[row]), truth.seen_by(b[row])
        _, first, second = np.intersect1d(one.point, two.point, return_indices=True)
        return one.take(first), two.take(second)

    def views(row):
        return tuple(View(PLAIN, side.pixels, 1.0) for side in shared(row))

    matches = [np.column_stack([side.keypoint for side in shared(row)]) for row in range(len(a))]
    inliers = truth.shared.toarray()[a, b].astype(int)
    pairs = Pairs(
        Edges(a, b), inliers, np.full(len(a), turns), b - a == 1, in_part(a, b), matches, views
    )
    fit = find_frame(model, facts(truth, truth.centres, error=error))
    found = Assessment(model, pairs, fit, 1.0, np.full(len(model), exif_focal), flags).reasons()
    return {reason.check: reason for reason in found}


def test_a_sound_model_is_good():
    assert reasons(TRUE) == {} and verdict_of([]) == "good"


def test_a_model_without_depth_is_bad():
    near = flight(lines=1, step=0.05)
    for found in (reasons(near, near), reasons(TRUE, turns=True)):
        assert found.keys() == {"depth"} and verdict_of(found.values()) == "bad"


@pytest.mark.parametrize("flags", ["", "--max-features"])
def test_a_photo_on_few_points_is_named_and_a_flag_is_blamed_first(flags):
    kept = (TRUE.observations.photo != 5) | (TRUE.observations.point % 60 == 0)
    [found] = reasons(
        replace(TRUE, observations=TRUE.observations.take(kept)), flags=flags
    ).values()
    assert (found.check, found.level, found.photos) == ("points", "doubtful", ["05.jpg"])
    assert (found.remedy == "Run again without --max-features.") == bool(flags)


def test_a_camera_in_the_wrong_place_is_contradicted_and_jumps():
    centres, rotations = TRUE.centres.copy(), TRUE.rotations.copy()
    centres[11], rotations[11] = (90, 20, 60), looking(40, -70)
    found = reasons(replace(TRUE, centres=centres, rotations=rotations))
    assert found["pairs"].photos == ["11.jpg"]
    assert found["jumps"].photos == ["10.jpg", "11.jpg", "12.jpg"]


def test_matches_to_a_second_copy_are_no_fault_of_the_model():
    """Photo 11's pairs are all contradicted, but it is as if they matched on one object alone."""
    centres = TRUE.centres.copy()
    centres[11] += (30, 0, 0)
    moved = replace(TRUE, centres=centres)
    assert "pairs" in reasons(moved)
    assert "pairs" not in reasons(moved, in_part=lambda a, b: (a == 11) | (b == 11))


def test_error_towards_the_edge_an_unlikely_focal_length_and_a_bow_are_noticed():
    radius = np.linalg.norm(TRUE.observations.pixels - (500, 375), axis=1) / 625
    edged = replace(TRUE, observations=TRUE.observations._replace(errors=0.3 + 2 * radius**4))
    assert reasons(edged).keys() == {"edge"}
    assert reasons(TRUE, exif_focal=2000.0).keys() == {"focal"}
    bow = np.outer((TRUE.centres[:, 1] - 42) ** 2 / 25, (0, 0, 1))
    assert {"gps", "bowed"} & reasons(replace(TRUE, centres=TRUE.centres + bow)).keys()
    domed = replace(TRUE, centres=TRUE.centres + 1.3 * bow / np.ptp(bow[:, 2]))
    assert "is bowed by 1.3 m" in reasons(domed, error=0.02)["bowed"].text
    assert "bowed" not in reasons(domed)  # ordinary fixes can't tell
