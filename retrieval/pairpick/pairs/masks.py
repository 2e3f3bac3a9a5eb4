"""Writes masks of fixed content in COLMAP's format, for pipelines that find their own features.

Fixed content is whatever stays in one place of the frame, wherever the camera looks.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.photos.orientation import turn_as_stored
from pairpick.runtime.ledger import Ledger
from pairpick.runtime.outputs import write_bytes
from pairpick.runtime.overwriting import require_outside
from pairpick.store.catalog import Index


def write_masks(index: Index, names: Sequence[str], folder: Path) -> None:
    """Writes `folder/NAME.png` for each photo, black where features are to be ignored.

    Every photo gets a mask, because COLMAP drops those that have none.
    """
    require_outside(folder, [Path(index.manifest.images)])
    ledger = Ledger(folder, "masks", [Path(index.manifest.images)]).recover()
    if ledger.strangers() and not ledger.files:
        raise PairpickError(f"{folder} holds other files; give --write-masks a new folder.")
    if any(name.startswith("/") or ".." in name.split("/") for name in names):
        raise PairpickError(f"With this --prefix, masks would lie outside {folder}; leave it out.")

    @lru_cache(16)
    def picture(row: int, orientation: int, *size: int) -> bytes:
        usable = np.ones((1, 1), bool) if row < 0 else ~index.fixed.masks[row]
        stored = turn_as_stored(usable.astype(np.uint8) * 255, orientation)
        full = cv2.resize(stored, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return cv2.imencode(".png", full)[1].tobytes()

    with ledger.staging() as stage:
        for name, row, facts in zip(
            names, index.fixed.mask_of.tolist(), index.photos.facts, strict=True
        ):
            write_bytes(
                stage / f"{name}.png",
                picture(row, int(facts["orientation"]), *facts["size"].tolist()),
            )
