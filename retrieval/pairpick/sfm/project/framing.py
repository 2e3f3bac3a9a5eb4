"""Chooses the coordinate frame of a project's model: a new one, or that of the model before it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pairpick.core.errors import warn
from pairpick.core.results import Frame
from pairpick.sfm.models.frame import (
    Facts,
    find_frame,
    gps_misses,
    onto_cameras,
    root_mean_square,
)
from pairpick.sfm.models.model import Model, Similarity

FEWEST_SHARED = 3  # the photos that a new model must share with an old one, to be aligned to it


class Anchor(NamedTuple):
    """A model that the user may have built on, under its photos' present names."""

    model: Model
    frame: Frame


def framed(model: Model, facts: Facts, anchor: Anchor | None, scaled: bool) -> tuple[Model, Frame]:
    """Moves a model into the anchor's frame if it fits there, or else into a frame of its own.

    A model that is `scaled` has the units of a rig's file, which only GPS overrules.
    """
    fit = find_frame(model, facts)
    if anchor and not (scaled and anchor.frame.kind in ("upright", "kept")):
        _, rows, old_rows = np.intersect1d(model.names, anchor.model.names, return_indices=True)
        if len(rows) >= FEWEST_SHARED and (
            move := onto_cameras(model, rows, anchor.model, old_rows)
        ):
            if scaled and anchor.frame.kind == "rig":  # the file's units may have been corrected
                move = Similarity(1.0, move.rotation, move.shift / move.scale)
            if not fit.clearly_beats(kept := measured(anchor.frame, model.moved(move), facts)):
                return model.moved(move), kept
            warn("The old model's frame is far from GPS, so the new one has a frame of its own.")
        else:
            warn(
                "The new model does not fit onto the old one's cameras, so it has a frame of its "
                "own."
            )
    origin = fit.fixes.origin.tolist() if fit.fixes and fit.in_metres else None
    frame = Frame("gps" if origin else "rig" if scaled else "upright", origin, fit.error)
    return model.moved(fit.move), frame


def measured(frame: Frame, model: Model, facts: Facts) -> Frame:
    """Returns `frame` with the GPS error of a model that is in that frame already."""
    if not frame.origin:  # without an origin, the error is that of the best fit
        return replace(frame, gps_error=find_frame(model, facts).error)
    return replace(
        frame, gps_error=root_mean_square(gps_misses(model, facts, np.array(frame.origin)))
    )
