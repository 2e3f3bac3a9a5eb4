"""What fc7 adds: none, the closed form, and gradient steps, each at several numbers of checks.

All scenes are in one folder. The judge of look-alikes is left out, since fc7 has no part in it.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scenes import SCENES, mean_yield, mixed_folder, print_table
from sklearn.metrics import roc_auc_score
from torch.nn import functional

import pairpick
from pairpick.core.edges import Edges
from pairpick.core.records import UNCHECKED
from pairpick.retrieval import rounds
from pairpick.retrieval.candidates import Pairing
from pairpick.retrieval.fitting import NO_FC7, fit_fc7, through_fc7
from pairpick.store.catalog import Index, read_index
from pairpick_index import Array

EFFORTS = (1, 1), (1, 3), (2, 4), (rounds.BY_FC7, rounds.ROUNDS)  # checks a signal, and rounds
STEPS, RATE, MARGIN, NEGATIVES = 100, 0.01, 1.2, 5


def trained(embeddings: Array, members: Array, matching: Edges) -> Array:
    """From the closed form on, by the contrastive loss, with the hardest negatives mined anew.

    Photos with a partner in common are no negatives, as they may well overlap.
    """
    start, inputs = torch.tensor(fit_fc7(embeddings, members, matching)), torch.tensor(embeddings)
    links, (a, b) = torch.eye(len(inputs)), torch.tensor(np.array(matching)).long()
    links[a, b] = links[b, a] = 1
    near, change = links @ links > 0, torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.Adam([change], RATE * start.std().item())
    for _ in range(STEPS):
        vectors = functional.normalize(inputs @ (start + change))
        distances = (2 - 2 * vectors @ vectors.T).clamp(min=1e-6).sqrt()
        hardest = distances.masked_fill(near, 2).topk(NEGATIVES, largest=False).values
        loss = distances[a, b].square().mean() + (MARGIN - hardest).relu().square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return (start + change).detach().numpy()


FITS: dict[str, Callable[[Array, Array, Edges], Array]] = {
    "none": lambda *_: NO_FC7,
    "closed form": fit_fc7,
    "trained": trained,
}


def mean_auc(index: Index) -> float:
    """Over all the pairs within each scene."""
    vectors, aucs = through_fc7(index.photos.column("embeddings"), index.fc7), []
    rows = {name: row for row, name in enumerate(index.photos.names)}
    for scene in SCENES.values():
        names, truth = np.array(scene.names()), scene.truth()
        own = vectors[[rows[f"{scene.name}/{name}"] for name in names]]
        a, b = np.triu_indices(len(names), 1)
        true = [frozenset(pair) in truth for pair in zip(names[a], names[b], strict=True)]
        aucs.append(roc_auc_score(true, (own @ own.T)[a, b]))
    return float(np.mean(aucs))


def measure(scratch: Path, fit: str, quota: int, count: int) -> list[object]:
    with (
        mock.patch.multiple(
            rounds, fit_fc7=FITS[fit], BY_FC7=quota, BY_NEIGHBOURS=quota, ROUNDS=count
        ),
        mock.patch.object(Pairing, "_look_alikes", return_value=np.empty(0, np.int64)),
    ):
        build = pairpick.BuildOptions(recompute=True)
        pairpick.write_pairs(mixed_folder(), scratch / "p", index=scratch / "index", build=build)
    index = read_index(scratch / "index")
    checks = (index.candidates.check != UNCHECKED).sum() / len(index.photos)
    return [fit, f"{checks:.1f}", mean_yield(scratch / "p"), mean_auc(index)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["fc7", "Checks a photo", "Mean yield", "Mean AUC"],
            (measure(Path(folder), fit, *effort) for effort in EFFORTS for fit in FITS),
        )
