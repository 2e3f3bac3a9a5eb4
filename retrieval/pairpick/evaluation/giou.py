"""IoU and Generalized IoU (Rezatofighi et al., CVPR 2019) of boxes side by side, as losses."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

_TINY = 1e-12  # keeps two empty boxes from dividing by zero


def ordered(boxes: Tensor) -> Tensor:
    """Puts each box's corners in order, so that a flipped prediction is still a box."""
    first, second = boxes[..., :2], boxes[..., 2:]
    return torch.cat([torch.minimum(first, second), torch.maximum(first, second)], dim=-1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Returns the IoU row by row. torchvision's `box_iou` would compare all pairs of boxes."""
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
