"""Reads the positions that are written in photos' file names.

A record depends only on a file's contents, so only the catalog holds these positions.
"""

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
    """Whether the catalog lacks the positions in its names, as one before format version 5 does."""
    named = with_named_positions(photos).facts["position"]
    return not np.allclose(named, photos.facts["position"], rtol=0, equal_nan=True)
