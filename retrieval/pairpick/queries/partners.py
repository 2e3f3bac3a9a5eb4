"""Each indexed photo's best candidates, from the stored scores alone. Loads no FAISS."""

import numpy as np

from pairpick.core.records import CONFIDENT
from pairpick.core.results import Match
from pairpick.store.catalog import Index


def best_partners(index: Index, k: int, min_chance: float) -> list[Match]:
    candidates, names = index.candidates, index.photos.names
    candidates = candidates.take(~(np.fmax(candidates.chance, candidates.overlap) < min_chance))
    copies = np.flatnonzero(index.leaders != np.arange(len(names)))
    photo = np.r_[candidates.a, candidates.b, copies]
    partner = np.r_[candidates.b, candidates.a, index.leaders[copies]]
    top = np.full(len(copies), candidates.score.max(initial=1))
    score = np.r_[candidates.score, candidates.score, top]
    order = np.lexsort((partner, -score, photo))
    rows = order[np.arange(len(order)) - np.searchsorted(photo[order], photo[order]) < k]
    chance, sure = np.fmax(candidates.chance, candidates.overlap), candidates.check >= CONFIDENT
    chance, sure = (np.r_[part, part, np.ones(len(copies), bool)] for part in (chance, sure))
    columns = (column[rows].tolist() for column in (photo, partner, score, chance, sure))
    return [
        Match(names[a], names[b], round(s, 4), None if np.isnan(c) else round(c, 3), verified).at(
            *index.photos.facts["position"][b].tolist()
        )
        for a, b, s, c, verified in zip(*columns, strict=True)
    ]
