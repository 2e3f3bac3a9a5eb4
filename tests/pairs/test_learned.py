import numpy as np
import pytest

from pairpick.core.records import Candidates
from pairpick.pairs.learned import pardoned

VISITS = np.repeat([0, 1], 6)


def pardoned_among(*rows):
    """Each row is two photos, their chance of overlapping, and whether the pair is doubted."""
    a, b, overlap, doubted = map(np.array, zip(*rows, strict=True))
    zeros = np.zeros(len(a))
    cleared = pardoned(Candidates(a, b, zeros, zeros, zeros, zeros, overlap), doubted, VISITS)
    return list(zip(a[cleared].tolist(), b[cleared].tolist(), strict=True))


@pytest.mark.parametrize("overlap", [0.9, 0.2])
def test_a_photo_keeps_its_best_partner_in_a_visit_that_runs_alongside(overlap):
    sound = [(0, 6, 0.9, False), (1, 7, 0.9, False)]
    within_a_visit, not_compared = (2, 5, 0.9, True), (3, 9, np.nan, True)
    assert pardoned_among(*sound, (2, 8, overlap, True), within_a_visit, not_compared) == [(2, 8)]


def test_only_the_best_partners_are_pardoned():
    sound = [(0, 6, 0.9, False), (0, 7, 0.9, False), (1, 8, 0.9, False), (2, 8, 0.9, False)]
    assert pardoned_among(*sound, (0, 8, 0.8, True)) == []


@pytest.mark.parametrize("overlap", [0.9, 0.2])
def test_visits_that_only_look_alike_get_no_pardon(overlap):
    unlikely = [(3, 9, 0.1, False), (4, 10, 0.1, False), (5, 11, 0.1, False)]
    assert pardoned_among(*unlikely, (0, 6, overlap, True), (1, 7, overlap, True)) == []
