"""The signals that put pairs forward for the check: vectors, GPS, time and order."""

import numpy as np

from pairpick.core.edges import (
    Edges,
    encode,
    from_lists,
)
from pairpick.core.records import Nominator
from pairpick.photos.context import Clips, in_space, nearest_known, without_stuck
from pairpick.ranking.searching import Searcher
from pairpick_index import Array, Neighbours

# How many partners each signal proposes for a photo. Each further one costs a check for every
# photo, and finds less than the one before.
BY_GPS = 6  # enough for the nearest photos in an aerial survey's grid
BY_TIME = 2
BY_ORDER = 2  # shots before and after, in capture order
# Every KEY_STEP-th photo is a key frame, which looks for loop closures. It gets FAR_PARTNERS
# candidates for each of two least distances along the clip.
KEY_STEP, FAR_PARTNERS = 4, 4
# The fewest shots between the photos of a loop closure. Nearer frames of a video usually overlap
# without any loop.
FAR_SHOTS = 20
MAX_SECONDS = 300.0  # after a longer break, the camera may be anywhere

Nomination = tuple[Nominator, Edges]
Scored = tuple[Array, Array]  # sorted pair codes, and a value for each


def merge(nominations: list[Nomination]) -> tuple[Array, Array]:
    """Sorted codes of the distinct pairs, and the nominators of each."""
    codes = np.concatenate([encode(*edges.take(edges.a != edges.b)) for _, edges in nominations])
    sizes = [np.count_nonzero(edges.a != edges.b) for _, edges in nominations]
    bits = np.repeat(np.array([nominator for nominator, _ in nominations], np.uint8), sizes)
    order = np.argsort(codes)
    codes = codes[order]
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return codes[starts], np.bitwise_or.reduceat(bits[order], starts)


def by_context(facts: Array, clips: Clips, members: Array) -> list[Nomination]:
    """Nominates neighbours in GPS, time and order among `members`. `clips` has a row for each."""
    points, times = (
        in_space(facts["position"][members]),
        without_stuck(facts["time"][members, None]),
    )
    # One more is asked for, since each photo is among its own nearest.
    near = from_lists(nearest_known(points, points, BY_GPS + 1))
    soon = from_lists(nearest_known(times, times, BY_TIME + 1))
    found = {
        Nominator.GPS: near,
        Nominator.TIME: soon.take(np.abs(times[soon.a] - times[soon.b])[:, 0] <= MAX_SECONDS),
        Nominator.ORDER: clips.within(BY_ORDER),
    }
    return [(by, Edges(members[edges.a], members[edges.b])) for by, edges in found.items()]


def by_far_embeddings(
    vectors: Array, members: Array, asking: Array, clips: Clips, known: Array
) -> Nomination:
    """Nominates each key frame's most similar key frames far along its clip, or in another clip.

    In slow video a frame's nearest neighbours are all nearby frames, which would hide loop
    closures. The pairs in `known` are skipped: they are checked, or will be found through shared
    partners.
    """
    keys = members[::KEY_STEP]
    asked = np.intersect1d(keys, asking)
    found = Searcher("auto", "cpu").among(vectors, keys, asked, 40)
    edges = from_lists(found.ids, asked)
    edges = edges.take(~np.isin(encode(*edges), known))
    gaps, chosen = clips.gaps(edges), []
    for least in (FAR_SHOTS, 5 * FAR_SHOTS):
        far = edges.take(gaps > least)  # photo by photo, nearest first
        place = np.arange(len(far.a)) - np.searchsorted(far.a, far.a)
        chosen.append(far.take(place < FAR_PARTNERS))
    return Nominator.EMBEDDING, Edges(*map(np.concatenate, zip(*chosen, strict=True)))


def similarity(distances: Array) -> Array:
    """In (0, 1], higher for nearer embeddings, whether or not they are unit vectors."""
    return 1 / (1 + distances)


def shortlisted(neighbours: Neighbours, asking: Array) -> Scored:
    codes, first = np.unique(encode(*from_lists(neighbours.ids, asking)), return_index=True)
    return codes, similarity(neighbours.distances[neighbours.ids >= 0][first])
