"""Positions in photos' names. A record is of a file's contents, so only the catalog has these."""

from dataclasses import replace

import numpy as np

from pairpick.photos.exif import position, tags_of_name
from pairpick.store.catalog import Photos


def with_named_positions(photos: Photos) -> Photos:
    facts = photos.facts.copy()
    for photo, name in enumerate(photos.names):
        if tags := tags_of_name(name):
            facts["position"][photo] = position(tags)
    return replace(photos, facts=facts)


def lacks_named_positions(photos: Photos) -> bool:
    """As the catalog of an index before format version 5 does."""
    named = with_named_positions(photos).facts["position"]
    return not np.allclose(named, photos.facts["position"], rtol=0, equal_nan=True)
