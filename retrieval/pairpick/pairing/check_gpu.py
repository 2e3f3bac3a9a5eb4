"""The pair check in large batches on a GPU. Runs in the helper process."""

import numpy as np
import torch

from pairpick.geometry.matching import Nearest, nearest
from pairpick.pairing.check import MATCHES, Checked, agreement, best_matches, sum_up
from pairpick_index import Array
from pairpick_index.torch_search import in_batches

BATCH = 1024  # pairs; their similarities take 1 GB


@torch.inference_mode()
def check_pairs(slots: Array, a: Array, b: Array, device: str) -> Checked:
    """As `check.check_pairs`."""
    descriptors = torch.tensor(np.ascontiguousarray(slots["descriptors"]), device=device)
    counts = torch.tensor(np.ascontiguousarray(slots["count"]), device=device)[:, None]
    present = (torch.arange(descriptors.shape[1], device=device) < counts) & (counts >= 2)
    padding = (~present)[..., None] * -(2.0**20)

    def check(rows: slice) -> Checked:
        i, j = (torch.tensor(side[rows], device=device).long() for side in (a, b))
        # One more dimension on each side makes the other's padding unlike everything.
        one, far = torch.ones_like(padding[i]), (padding[i], padding[j])
        first = torch.cat([descriptors[i].float(), one, far[0]], 2)
        second = torch.cat([descriptors[j].float(), far[1], one], 2)
        found = nearest(first, second, torch, first.shape[1])
        found = found._replace(mutual=found.mutual & present[i] & present[j, :1])
        found = Nearest(*(part.cpu().numpy() for part in found))
        matches = best_matches(slots, a[rows], b[rows], found, MATCHES)
        left, right = torch.tensor(matches.a, device=device), torch.tensor(matches.b, device=device)
        return sum_up(matches, agreement(left, right, torch).cpu().numpy())

    return Checked.join(in_batches(check, len(a), BATCH))
