"""Which photos show one place, and how well the photos of different places match.

A match is evidence only as far as it beats what other places of the collection reach. A photo's
*impostors* are the indexed photos of other places that match it best. A match's *rivals* are the
photos of other places that the same query matches.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from pairpick.comparison.evidence import Evidence
from pairpick.comparison.mirrors import strengths
from pairpick.core.edges import Edges, adjacency, best_per_photo, decode, encode
from pairpick.core.records import BY_CHANCE, FIRM
from pairpick_index import Array

# The check from which a pair is linked as one place. Similar corridors and facades hardly reach it.
# A lower value links them; with a higher one, a place is its own rival more often.
UNMISTAKABLE = 30.0
# The most links kept for each photo. More widen a place in a dense video, and cost time.
LINKS = 16
# An impostor whose score beats a photo's other impostors by this much may be a second visit to the
# photo's own place.
STANDS_OUT = 3.0
FEW = 8  # With so few compared photos most may be true, so their median says nothing about rivals.
# The levels (see `levels_of`), in patches and in the check, that even unrelated photos of other
# collections reach.
UNRELATED = np.array([-2.5, np.log(2)], np.float32)
NOISE = 4.0  # the check that a photo's best impostor reaches, even where no places look alike
# Two photos count as related above this level in patches. When unrelated photos are matched against
# an index, about nine in ten of their best matches stay under it.
RELATED = -2.0


def levels_of(rows: Array) -> Array:
    """Returns the (pairs, 2) *levels* of EVIDENCE rows: the logs of `aligned` and of the check."""
    return np.column_stack([np.log(rows["aligned"] + 0.05), np.log(np.maximum(strengths(rows), 1))])


def above_noise(checks: Array | float) -> Array:
    """Returns log(check / NOISE), or 0 for a check below NOISE."""
    return np.log(np.maximum(np.divide(checks, NOISE), 1))


def are_related(rows: Array) -> Array:
    """(pairs,) bool: the two photos match better than unrelated ones do."""
    return (levels_of(rows)[:, 0] > RELATED) | (strengths(rows) > BY_CHANCE)


def are_linked(evidence: Evidence) -> Array:
    """(pairs,) bool: the check proves one place. Neighbours in GPS, time or order need less."""
    return evidence["check"] >= np.where(evidence.near_in_context, FIRM, UNMISTAKABLE)


class Places:
    """Two photos show one place if a path of at most four links joins them.

    So places are not a partition: each photo is the centre of its own, and a long walk covers many.
    """

    def __init__(self, links: Array, leaders: Array) -> None:
        self.leaders, count = leaders, len(leaders)
        steps = adjacency(decode(links), np.ones(len(links)), count)
        self.steps = sparse.csr_array(steps + sparse.eye_array(count, dtype="f4"))

    def around(self, photos: Array) -> sparse.csr_array:
        """Returns a (len(photos), all photos) matrix, nonzero where two are within two links."""
        return self.steps[self.leaders[photos]] @ self.steps

    def with_photo(self, photo: int) -> Array:
        """Returns (all photos,) bool for the photos that show the same place as `photo`."""
        return (self.around(np.array([photo])) @ self.steps @ self.steps).toarray()[0][
            self.leaders
        ] > 0

    def together(self, photos: Array) -> Array:
        """Returns (len(photos), len(photos)) bool: whether each two of `photos` show one place."""
        around = self.around(photos)
        columns = np.unique(around.indices, return_inverse=True)[1]
        dense = np.zeros((len(photos), columns.max(initial=0) + 1), np.float32)
        dense[np.repeat(np.arange(len(photos)), np.diff(around.indptr)), columns] = 1
        return dense @ dense.T > 0


def partners_of(evidence: Evidence) -> Iterator[tuple[int, Array, Array]]:
    """Yields each photo that has pairs, with those pairs' rows and its partner in each."""
    a, b = evidence.edges
    photo, partner = np.r_[a, b], np.r_[b, a]
    order = np.argsort(photo, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(photo[order])) + 1) if len(a) else ():
        yield int(photo[own[0]]), own % len(a), partner[own]


def find_links(evidence: Evidence, scores: Array, leaders: Array) -> Array:
    """Sorted codes of the pairs that surely show one place. `scores` is NaN without patches."""
    sure = evidence.take(are_linked(evidence))
    quota = np.full(evidence.count, LINKS)
    links = np.sort(encode(*best_per_photo(sure.edges, sure["check"], quota)))
    # A place that was visited twice is no rival to itself: two photos are linked too if each one's
    # place stands out among the other's impostors.
    places, best = Places(links, leaders), np.full(evidence.count, -1)
    compared, scores = evidence.take(~np.isnan(scores)), scores[~np.isnan(scores)]
    for photo, rows, partners in partners_of(compared):
        together = places.together(np.r_[photo, partners])
        others = np.where(together[0, 1:], -np.inf, scores[rows])
        second = others[~together[1 + others.argmax(), 1:]].max(initial=-np.inf)
        if others.max() > second + STANDS_OUT:
            best[photo] = partners[others.argmax()]
    photos = np.flatnonzero((best >= 0) & (best[best] >= 0))
    mutual = places.around(photos).multiply(places.around(best[best[photos]])).sum(1) > 0
    return np.union1d(links, encode(*Edges(photos, best[photos]).take(mutual)))


def find_impostors(evidence: Evidence, places: Places) -> Array:
    """Returns (photos,) the check of each photo's best impostor, as `above_noise` gives it.

    The values are averaged over the photos within two links.
    """
    levels, best = above_noise(strengths(evidence.rows)), np.zeros(evidence.count)
    for photo, rows, partners in partners_of(evidence):
        elsewhere = ~places.together(np.r_[photo, partners])[0, 1:]
        best[photo] = levels[rows[elsewhere]].max(initial=0)
    weights = places.around(np.arange(evidence.count)).sign()
    return (weights @ best / weights.sum(1)).astype(np.float32)


def usual_impostors(impostors: Array, places: Places) -> Array:
    """Returns (photos,) the median of `find_impostors` over each photo's connected component.

    A photo's own value would mislead. It may lack impostors only because they were linked to its
    own place, as the similar floors of a building are. Conversely, a few similar doors should not
    make a corridor count as such a building.
    """
    scene = csgraph.connected_components(places.steps, directed=False)[1][places.leaders]
    numbers, scene = np.unique(scene, return_inverse=True)
    return np.array(ndimage.median(np.nan_to_num(impostors), scene, np.arange(len(numbers))))[scene]


def rival_levels(levels: Array, rivals: Array) -> Array:
    """Returns (photos, 2) the best levels that the rivals of each of a query's photos reach.

    Row i of `rivals` marks the rivals of photo i. The level in patches is at least the median of
    all the compared photos, since a query from elsewhere resembles the whole of a corridor as much
    as any one part.
    """
    compared = levels[~np.isnan(levels[:, 0]), 0]
    least = np.fmax(UNRELATED, [np.median(compared) if len(compared) > FEW else np.nan, np.nan])
    reached = np.where(rivals[..., None], levels, least)
    return np.fmax(np.fmax.reduce(reached, axis=1, initial=-np.inf), least)
