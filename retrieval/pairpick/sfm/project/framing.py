"""Which frame a project's model gets: its own, or that of the model before it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pairpick.core.errors import warn
from pairpick.core.results import Frame
from pairpick.sfm.geometry.frame import Facts, find_frame, gps_misses, onto_cameras
from pairpick.sfm.geometry.model import Model
from pairpick_index import Array

FEWEST_SHARED = 3  # photos of an old model, for a new one to be laid onto it


class Anchor(NamedTuple):
    """A model that the user may have built on, under its photos' present names."""

    model: Model
    frame: Frame


def framed(model: Model, facts: Facts, anchor: Anchor | None, scaled: bool) -> tuple[Model, Frame]:
    """A model that is `scaled` has the units of a rig's file, which only GPS overrules."""
    if anchor and not (scaled and anchor.frame.kind in ("upright", "kept")):
        _, rows, old_rows = np.intersect1d(model.names, anchor.model.names, return_indices=True)
        if len(rows) >= FEWEST_SHARED and (
            move := onto_cameras(model, rows, anchor.model, old_rows)
        ):
            return (moved := model.moved(move)), measured(anchor.frame, moved, facts)
        warn("The new model does not fit onto the old one's cameras, so it has a frame of its own.")
    fit = find_frame(model, facts)
    origin = fit.fixes.origin.tolist() if fit.fixes and fit.in_metres else None
    frame = Frame(
        "gps" if origin else "rig" if scaled else "upright", origin, _root_mean_square(fit.misses)
    )
    return model.moved(fit.move), frame


def measured(frame: Frame, model: Model, facts: Facts) -> Frame:
    """With the distance from GPS of a model that is in that frame already."""
    if not frame.origin:
        return frame
    return replace(
        frame, gps_error=_root_mean_square(gps_misses(model, facts, np.array(frame.origin)))
    )


def _root_mean_square(misses: Array) -> float | None:
    return round(float(np.sqrt(np.mean(misses**2))), 3) if len(misses) else None
