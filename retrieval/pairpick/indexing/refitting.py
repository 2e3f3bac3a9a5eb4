"""An index's fc7 for a checkpoint, which runs the default network in floats.

The index's own was fitted on 8-bit arithmetic. It magnifies the difference between the two so
much that, after the float network, it can rank worse than no fc7.
"""

from pathlib import Path

import numpy as np

from pairpick.core.errors import warn
from pairpick.core.records import CONFIDENT
from pairpick.embedding.embedder import embed_in_floats
from pairpick.embedding.models import Model
from pairpick.pairing.edges import Edges
from pairpick.pairing.fitting import fit_fc7
from pairpick.photos.reading import PhotoFile, Wanted, read_photo
from pairpick.runtime.workers import start_workers
from pairpick.store.catalog import Index
from pairpick_index import Array

SAMPLED_PAIRS = 2000  # their photos are embedded again; more fit a little better, and take longer


def fc7_for_floats(index: Index, model: Model) -> Array:
    confident = index.candidates.take(index.candidates.check >= CONFIDENT)
    pairs, step = Edges(confident.a, confident.b), 1 + len(confident) // SAMPLED_PAIRS
    sample = np.union1d(pairs.a[::step], pairs.b[::step])
    root = Path(index.manifest.images)
    wanted = Wanted(model.spec.side, index.manifest.description, False)

    def read(photo: int) -> Array | None:
        return read_photo(PhotoFile(root / index.photos.names[photo]), wanted).network_input

    rows, embeddings = np.full(len(index.photos), -1), list[Array]()
    with start_workers() as workers:
        for photo, pixels in zip(sample, workers.map(read, sample), strict=True):
            if pixels is not None:
                rows[photo] = len(embeddings)
                embeddings.append(embed_in_floats(model, pixels))
    pairs = Edges(rows[pairs.a], rows[pairs.b])
    matching = pairs.take(np.minimum(*pairs) >= 0)
    if (fc7 := fit_fc7(np.array(embeddings), np.arange(len(embeddings)), matching)).size:
        return fc7
    warn(f"Too few of the photos are still in {root}; with them, the checkpoint would rank better.")
    return index.fc7
