"""How near estimated overlap boxes lie to the true ones."""

from collections.abc import Iterable

import numpy as np

from pairpick.evaluation.labels import Labels
from pairpick.helper import Message, torch_helper
from pairpick.overlap.estimates import Estimate
from pairpick.overlap.examples import boxed_pairs
from pairpick.overlap.stored import stored_estimates
from pairpick.store.catalog import Index
from pairpick_index import Array


def as_boxes(estimates: Iterable[Estimate | None]) -> Array:
    """(pairs, 2, 4), with NaN where no overlap was found."""
    return np.array([np.full((2, 4), np.nan) if e is None else e.boxes for e in estimates])


def box_metrics(predicted: Array, true: Array) -> Message:
    """Over both boxes of every pair. A missed overlap scores the worst: IoU 0 and GIoU −1."""
    return torch_helper.call("pairpick.overlap.giou:score_boxes", predicted=predicted, true=true)


def measure_boxes(index: Index, truth: Labels) -> Message | None:
    pairs, true = boxed_pairs(truth, index.photos.facts)
    if len(pairs) == 0 or not index.manifest.rerank:
        return None
    return box_metrics(as_boxes(stored_estimates(index, *pairs.T)), true)
