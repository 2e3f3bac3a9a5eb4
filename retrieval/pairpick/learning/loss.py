"""The contrastive loss of Melekhov, Kannala and Rahtu (ICPR 2016), and its margin."""

from torch import Tensor, linalg


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean. Its gradient at 0 is 0, where a square root's would not be finite."""
    return linalg.vector_norm(a - b, dim=-1)


def contrastive_loss(distance: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The mean of ½·l·D² + ½·(1 − l)·max(0, m − D)², with l = 1 for a matching pair."""
    shortfall = (margin - distance).clamp(min=0)
    return (labels * distance.square() + (1 - labels) * shortfall.square()).mean() / 2


def starting_margin(distance: Tensor) -> float:
    return 2 * float(distance.mean())
