"""What an index's last build found, carried over to its photos as they are numbered now."""

from dataclasses import dataclass

import numpy as np

from pairpick.core.records import Candidates
from pairpick.pairing.edges import decode, encode
from pairpick.store.catalog import Index, Photos
from pairpick_index import Array

# Below this many photos, or once this share has changed since fc7 was fitted, all is found afresh.
FEWEST_PHOTOS = 500  # a clean run of fewer takes seconds
MOST_CHANGED = 0.25  # more saves time, and lets the list stray further from a clean run's


@dataclass(frozen=True)
class Earlier:
    index: Index
    originals: Array  # (photos,) each; -1 for a new photo, or one whose original or leader is gone
    leaders: Array
    codes: Array  # of the candidates that are left
    candidates: Candidates
    look_alikes: Array
    changed: int  # photos added or removed since fc7 was fitted


def carry_over(index: Index, photos: Photos) -> Earlier | None:
    """None where a clean run is the better choice."""

    def identities(of: Photos) -> list[tuple[str, bytes]]:
        return list(zip(of.names, of.facts["key"].tolist(), strict=True))

    numbers = {photo: number for number, photo in enumerate(identities(photos))}
    now = np.array([numbers.get(photo, -1) for photo in identities(index.photos)], np.int32)
    kept = now >= 0
    changed = index.changed + len(photos) + len(now) - 2 * int(kept.sum())
    if len(photos) < FEWEST_PHOTOS or changed > MOST_CHANGED * len(photos) or not index.fc7.size:
        return None
    originals, leaders = np.full((2, len(photos)), -1, np.int32)
    originals[now[kept]], leaders[now[kept]] = now[index.originals[kept]], now[index.leaders[kept]]
    candidates = index.candidates.take(kept[index.candidates.a] & kept[index.candidates.b])
    a, b = decode(index.look_alikes)
    look_alikes = encode(now[a], now[b])[kept[a] & kept[b]]
    codes = encode(now[candidates.a], now[candidates.b])
    return Earlier(index, originals, leaders, codes, candidates, look_alikes, changed)
