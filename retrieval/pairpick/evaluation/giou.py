"""IoU and Generalized IoU (Rezatofighi et al., CVPR 2019) of boxes side by side, and losses."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from pairpick_index import Array

_TINY = 1e-12  # keeps two empty boxes from dividing by zero


def ordered(boxes: Tensor) -> Tensor:
    """With the corners in order, so that a flipped prediction is still a box."""
    first, second = boxes[..., :2], boxes[..., 2:]
    return torch.cat([torch.minimum(first, second), torch.maximum(first, second)], dim=-1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Row by row; torchvision's `box_iou` would compare every box with every other."""
    a, b = ordered(a), ordered(b)
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    areas = ops.box_area(a.reshape(-1, 4)) + ops.box_area(b.reshape(-1, 4))
    return shared / (areas.reshape(shared.shape) - shared + _TINY)


def giou(a: Tensor, b: Tensor) -> Tensor:
    return 1 - ops.generalized_box_iou_loss(ordered(a), ordered(b), eps=_TINY)


def box_loss(kind: str, predicted: Tensor, true: Tensor) -> Tensor:
    if kind == "mse":
        return functional.mse_loss(ordered(predicted), true)
    return (1 - {"giou": giou, "iou": iou}[kind](predicted, true)).mean()


def score_boxes(predicted: Array, true: Array) -> dict[str, float]:
    """(pairs, 2, 4) each; a predicted box of NaNs is a miss."""
    boxes = torch.tensor(predicted).double(), torch.tensor(true).double()
    ious, gious = iou(*boxes).nan_to_num(0), giou(*boxes).nan_to_num(-1)
    return {
        "pairs": len(true),
        "missed": int(boxes[0][:, 0, 0].isnan().sum()),
        "mean_iou": ious.mean().item(),
        "mean_giou": gious.mean().item(),
        "share_iou_50": (ious >= 0.5).double().mean().item(),
        "share_iou_75": (ious >= 0.75).double().mean().item(),
    }
