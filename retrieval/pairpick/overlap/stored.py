"""Overlap boxes of an index's pairs, from its stored features."""

from collections.abc import Iterator

import numpy as np

from pairpick.errors import PairpickError
from pairpick.overlap.consistent import estimate
from pairpick.overlap.estimates import Estimate, Overlap, as_stored
from pairpick.pairing.bank import open_bank
from pairpick.store.catalog import Index
from pairpick_index import Array


def require_features(index: Index) -> None:
    if not index.manifest.rerank:
        raise PairpickError(
            "Overlap boxes come from the pair check; build the index without --no-rerank."
        )


def stored_estimates(index: Index, a: Array, b: Array) -> Iterator[Estimate | None]:
    members, rows = np.unique(np.column_stack([a, b]), return_inverse=True)
    sizes = index.photos.facts["thumbnail"][members]
    with open_bank(len(members)) as bank:
        bank.fill(index.photos.features(members), index.projection)
        for pair in rows.reshape(-1, 2):
            yield estimate(bank.read(pair), sizes[pair])


def stored_overlaps(index: Index, a: Array, b: Array) -> Iterator[Overlap]:
    facts = index.photos.facts
    for found, *pair in zip(stored_estimates(index, a, b), a, b, strict=True):
        yield as_stored(found, facts[pair])
