"""Each local feature votes for the photos that hold its nearest neighbours."""

import numpy as np
from scipy import sparse

from pairpick.pairing.bank import Bank
from pairpick.pairing.edges import upper_entries
from pairpick_index import Array
from pairpick_index.search import Lists

# A photo's votes cost √n, and past this size more than a longer shortlist's checks would.
VOTE_LIMIT = 4000
DIMENSIONS = 32
NEIGHBOURS = 9  # the feature itself among them
PROBES = 3


def count_votes(bank: Bank, gpu: bool, targets: int | None = None) -> tuple[Array, Array]:
    """Sorted pair codes and their votes.

    With `targets`, that many photos at the bank's start only get votes; the rest only cast them.
    """
    slots = bank.read(np.arange(bank.count))
    present = np.arange(slots["descriptors"].shape[1]) < slots["count"][:, None]
    vectors = slots["descriptors"][..., :DIMENSIONS][present].astype(np.float32)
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
