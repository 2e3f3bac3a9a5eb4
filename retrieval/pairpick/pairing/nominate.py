"""The signals that put pairs forward for the check: embedding, votes, GPS, time and order."""

import numpy as np
from scipy import sparse

from pairpick.core.options import ACCELERATORS
from pairpick.core.records import Nominator
from pairpick.pairing.bank import Bank
from pairpick.pairing.context import Clips, in_space, nearest_known
from pairpick.pairing.edges import Edges, best_per_photo, decode, encode, from_lists, upper_entries
from pairpick.runtime.helper import torch_helper
from pairpick_index import Array, Neighbours
from pairpick_index.gpu import gpu_count
from pairpick_index.search import Lists, Search, search

# Partners a photo, by signal. Each one more costs a check a photo, and finds less than the last.
BY_VOTES = 14  # the best signal, so the largest share
BY_EMBEDDING = 5
BY_EMBEDDING_ALONE = 24  # where there are no votes
BY_GPS = 8  # the ring of neighbours in a survey's grid
BY_TIME = 2
BY_ORDER = 2  # shots, each way
FAR_PARTNERS = 2  # kept for loop closures, which near frames would crowd out
FAR_SHOTS = 20  # nearer frames of a video usually overlap without any loop
MAX_SECONDS = 300.0  # after a longer break, the camera may be anywhere

# A photo's votes cost √n, and past this size more than a longer shortlist's checks would.
VOTE_LIMIT = 4000
VOTE_DIMENSIONS = 32  # of a descriptor's 48; fewer search more quickly and vote less surely
NEIGHBOURS = 9  # the feature itself among them; more reach more views, and more strangers
PROBES = 3  # inverted lists searched; the time grows in step

Nomination = tuple[Nominator, Edges]


def merge(nominations: list[Nomination]) -> tuple[Array, Array]:
    """Sorted codes of the distinct pairs, and the nominators of each."""
    codes = np.concatenate([encode(*edges.take(edges.a != edges.b)) for _, edges in nominations])
    sizes = [np.count_nonzero(edges.a != edges.b) for _, edges in nominations]
    bits = np.repeat(np.array([nominator for nominator, _ in nominations], np.uint8), sizes)
    order = np.argsort(codes)
    codes = codes[order]
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return codes[starts], np.bitwise_or.reduceat(bits[order], starts)


def by_position(positions: Array, asking: Array, count: int = BY_GPS) -> Nomination:
    """Edges from each of `asking` to its nearest `positions`. Both are (n, 2) degrees."""
    return Nominator.GPS, from_lists(nearest_known(in_space(positions), in_space(asking), count))


def by_context(facts: Array, clips: Clips) -> list[Nomination]:
    times = facts["time"][:, None]
    soon = from_lists(nearest_known(times, times, BY_TIME + 1))
    return [
        by_position(facts["position"], facts["position"], BY_GPS + 1),  # itself among them
        (Nominator.TIME, soon.take(np.abs(times[soon.a] - times[soon.b])[:, 0] <= MAX_SECONDS)),
        (Nominator.ORDER, clips.within(BY_ORDER)),
    ]


def by_votes(codes: Array, votes: Array, quota: Array) -> Nomination:
    """Each photo's `quota[photo]` partners with the most votes."""
    return Nominator.VOTES, best_per_photo(decode(codes), votes, quota)


def by_far_votes(codes: Array, votes: Array, clips: Clips) -> Nomination:
    far = clips.gaps(decode(codes)) > FAR_SHOTS
    return by_votes(codes[far], votes[far], np.full(len(clips.shot), FAR_PARTNERS))


def by_far_embeddings(embeddings: Array, clips: Clips, gpu: bool) -> Nomination:
    """Each key frame's most similar key frames far along the clip, or in another.

    In slow video a frame's neighbours are all near frames, which would hide loop closures.
    """
    keys = np.arange(0, len(embeddings), 5)
    vectors = embeddings[keys]
    found = search(vectors, vectors, 40, "auto", gpu).neighbours
    edges = from_lists(found.ids)
    edges = Edges(keys[edges.a], keys[edges.b])
    gaps, chosen = clips.gaps(edges), []
    for least in (FAR_SHOTS, 5 * FAR_SHOTS):
        far = edges.take(gaps > least)  # photo by photo, nearest first
        place = np.arange(len(far.a)) - np.searchsorted(far.a, far.a)
        chosen.append(far.take(place < FAR_PARTNERS))
    return Nominator.EMBEDDING, Edges(*map(np.concatenate, zip(*chosen, strict=True)))


def nearest(
    vectors: Array, queries: Array, k: int, kind: str, asked_device: str, torch_device: str
) -> Search:
    if torch_device in ACCELERATORS and gpu_count() == 0 and kind in ("auto", "exact"):
        found = torch_helper().call(_search_in_torch, vectors, queries, k, torch_device)
        return Search(found, "exact", torch_device, 1.0)
    return search(vectors, queries, k, kind, gpu=asked_device != "cpu")


def _search_in_torch(vectors: Array, queries: Array, k: int, device: str) -> Neighbours:
    from pairpick_index import torch_search

    return torch_search.search(vectors, queries, k, device)


def similarity(distances: Array) -> Array:
    """In (0, 1], higher for nearer embeddings, whether or not they are unit vectors."""
    return 1 / (1 + distances)


def count_votes(bank: Bank, gpu: bool, targets: int | None = None) -> tuple[Array, Array]:
    """Sorted pair codes and their votes.

    With `targets`, that many photos at the bank's start only get votes; the rest only cast them.
    """
    slots = bank.read(np.arange(bank.count))
    present = np.arange(slots["descriptors"].shape[1]) < slots["count"][:, None]
    vectors = slots["descriptors"][..., :VOTE_DIMENSIONS][present].astype(np.float32)
    owners = np.repeat(np.arange(bank.count, dtype=np.int32), slots["count"])
    split = len(vectors) if targets is None else int(slots["count"][:targets].sum())
    del slots
    if split <= NEIGHBOURS:
        return np.empty(0, np.int64), np.empty(0, np.float32)
    stored = vectors[:split]
    lists = Lists(stored, NEIGHBOURS + 1, gpu=gpu, rough=True)
    lists.probe(PROBES)
    ids, distances = lists.search(stored if targets is None else vectors[split:])
    voters = owners if targets is None else owners[split:]
    # A neighbour counts by how much nearer it is than the first one that gets no vote.
    limit = np.where(ids < 0, 0, distances).max(axis=1, keepdims=True, initial=1e-6)
    weights = np.maximum(1 - distances / limit, 0) ** 2
    ends = np.repeat(voters, ids.shape[1]), owners[ids.ravel()]
    votes = sparse.csr_array((weights.ravel(), ends), shape=(bank.count, bank.count))
    return upper_entries(votes + votes.T)
