"""Signals that put pairs forward for the check. Each works photo by photo."""

import numpy as np

from pairpick.pairing.edges import Edges, best_per_photo, decode, encode, from_lists
from pairpick.pairing.positions import in_space, nearest_known
from pairpick.pairing.sequences import Clips
from pairpick.store.catalog import Nominator
from pairpick_index import Array
from pairpick_index.search import search

# Partners a photo, by signal.
BY_VOTES = 14
BY_EMBEDDING = 5
BY_EMBEDDING_ALONE = 24  # where there are no votes
BY_GPS = 8
BY_TIME = 2
BY_ORDER = 2  # shots, each way
FAR_PARTNERS = 2
FAR_SHOTS = 20
MAX_SECONDS = 300.0


def merge(nominations: list[tuple[Nominator, Edges]]) -> tuple[Array, Array]:
    """Sorted codes of the distinct pairs, and the nominators of each."""
    codes = np.concatenate([encode(*edges.take(edges.a != edges.b)) for _, edges in nominations])
    sizes = [np.count_nonzero(edges.a != edges.b) for _, edges in nominations]
    bits = np.repeat(np.array([nominator for nominator, _ in nominations], np.uint8), sizes)
    order = np.argsort(codes)
    codes = codes[order]
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return codes[starts], np.bitwise_or.reduceat(bits[order], starts)


def by_context(facts: Array, clips: Clips) -> list[tuple[Nominator, Edges]]:
    points, times = in_space(facts["position"]), facts["time"][:, None]
    soon = from_lists(nearest_known(times, times, BY_TIME + 1))
    return [
        (Nominator.GPS, from_lists(nearest_known(points, points, BY_GPS + 1))),
        (Nominator.TIME, soon.take(np.abs(times[soon.a] - times[soon.b])[:, 0] <= MAX_SECONDS)),
        (Nominator.ORDER, clips.within(BY_ORDER)),
    ]


def by_votes(codes: Array, votes: Array, clips: Clips) -> list[tuple[Nominator, Edges]]:
    edges, count = decode(codes), len(clips.shot)
    far = clips.gaps(edges) > FAR_SHOTS
    return [
        (Nominator.VOTES, best_per_photo(edges, votes, np.full(count, BY_VOTES))),
        (
            Nominator.VOTES,
            best_per_photo(edges.take(far), votes[far], np.full(count, FAR_PARTNERS)),
        ),
    ]


def far_look_alikes(embeddings: Array, clips: Clips, kind: str, gpu: bool) -> Edges:
    """Each key frame's most similar key frames far along the clip, or in another.

    In slow video a frame's neighbours are all near frames, which would hide loop closures.
    """
    keys = np.arange(0, len(embeddings), 5)
    vectors = embeddings[keys]
    found = search(vectors, vectors, 40, kind, gpu).neighbours
    edges = from_lists(found.ids)
    edges = Edges(keys[edges.a], keys[edges.b])
    gaps, chosen = clips.gaps(edges), []
    for least in (FAR_SHOTS, 5 * FAR_SHOTS):
        far = edges.take(gaps > least)  # photo by photo, nearest first
        place = np.arange(len(far.a)) - np.searchsorted(far.a, far.a)
        chosen.append(far.take(place < FAR_PARTNERS))
    return Edges(*map(np.concatenate, zip(*chosen, strict=True)))
