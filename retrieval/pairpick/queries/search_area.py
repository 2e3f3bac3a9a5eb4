"""Which of an index's photos may be answers: by their names, and by where they were taken."""

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.core.names import matches_any
from pairpick.core.options import QueryOptions
from pairpick.photos.context import in_space
from pairpick.ranking.query_ranker import Searchable
from pairpick_index import Array


def searched(within: Searchable, options: QueryOptions) -> Array:
    """Returns a (photos,) mask of the photos to search. `--near` excludes any without a geotag."""
    photos = within.index.photos
    kept = np.ones(len(photos), bool)
    if options.include:
        kept &= [matches_any(name, options.include) for name in photos.names]
    if options.exclude:
        kept &= [not matches_any(name, options.exclude) for name in photos.names]
    if not kept.any():
        raise PairpickError(
            f"--include or --exclude leaves no photo of {photos.folder}; loosen it."
        )
    if options.near:
        if np.isnan(within.points).all():
            raise PairpickError(f"No photo of {photos.folder} has a geotag; leave out --near.")
        *middle, metres = options.near
        kept &= np.linalg.norm(within.points - in_space(np.array([middle])), axis=1) <= metres
    return kept
