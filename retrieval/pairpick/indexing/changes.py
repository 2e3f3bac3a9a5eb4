"""How the photos of an index differ from those of its last build."""

from collections import Counter

from pairpick.core.results import Changes
from pairpick.store.catalog import Photos


def changes_between(before: Photos | None, after: Photos) -> Changes:
    if before is None:
        return Changes()
    old, new = (dict(zip(p.names, p.facts["key"].tolist(), strict=True)) for p in (before, after))
    left = Counter(key for name, key in old.items() if name not in new)
    came = Counter(key for name, key in new.items() if name not in old)
    return Changes(
        added=(came - left).total(),
        changed=sum(old.get(name, key) != key for name, key in new.items()),
        renamed=(came & left).total(),
        dropped=(left - came).total(),
    )
