"""The pair check in large batches on a GPU. Runs in the helper process."""

import numpy as np
import torch

from pairpick.pairing.check import MATCHES, Checked, Nearest, agreement, best_matches, sum_up
from pairpick_index import Array
from pairpick_index.torch_search import in_batches

BATCH = 1024  # pairs; their similarities take 1 GB


@torch.inference_mode()
def check_pairs(slots: Array, a: Array, b: Array, device: str) -> Checked:
    """As `check.check_pairs`."""
    descriptors = torch.tensor(np.ascontiguousarray(slots["descriptors"]), device=device)
    counts = torch.tensor(np.ascontiguousarray(slots["count"]), device=device)[:, None]
    present = (torch.arange(descriptors.shape[1], device=device) < counts) & (counts >= 2)

    def check(rows: slice) -> Checked:
        i, j = (torch.tensor(side[rows], device=device).long() for side in (a, b))
        similarity = descriptors[i].float() @ descriptors[j].float().mT
        similarity.masked_fill_(~(present[i, :, None] & present[j, None, :]), -(2.0**20))
        best, partner = similarity.max(2)
        mutual = (best >= similarity.amax(1).gather(1, partner)) & present[i] & present[j, :1]
        second = similarity.scatter_(2, partner[..., None], -(2.0**20)).amax(2)
        nearest = Nearest(*(part.cpu().numpy() for part in (partner, best, second, mutual)))
        matches = best_matches(slots, a[rows], b[rows], nearest, MATCHES)
        left, right = torch.tensor(matches.a, device=device), torch.tensor(matches.b, device=device)
        return sum_up(matches, agreement(left, right, torch).cpu().numpy())

    return Checked.join(in_batches(check, len(a), BATCH))
