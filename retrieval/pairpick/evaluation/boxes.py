"""How well predicted boxes fit the true ones, by IoU and Generalized IoU. Needs no torch."""

import numpy as np

from pairpick_index import Array

_TINY = 1e-12  # keeps two empty boxes from dividing by zero


def score_boxes(predicted: Array, true: Array) -> dict[str, float]:
    """Scores boxes, given as (pairs, 2, 4) arrays.

    A predicted box of NaNs is a miss, and scores IoU 0 and GIoU -1.
    """
    corners = np.array([predicted, true], float).reshape(2, -1, 2, 2)  # side, box, corner, axis
    low, high = corners.min(2), corners.max(2)
    shared = (high.min(0) - low.max(0)).clip(min=0).prod(1)
    union = (high - low).prod(2).sum(0) - shared
    hull = (high.max(0) - low.min(0)).prod(1)
    ious = shared / (union + _TINY)
    gious = np.nan_to_num(ious - (hull - union) / (hull + _TINY), nan=-1)
    ious = np.nan_to_num(ious)
    return {
        "pairs": len(true),
        "missed": int(np.isnan(predicted[:, 0, 0]).sum()),
        "mean_iou": float(ious.mean()),
        "mean_giou": float(gious.mean()),
        "share_iou_50": float((ious >= 0.5).mean()),
        "share_iou_75": float((ious >= 0.75).mean()),
    }
