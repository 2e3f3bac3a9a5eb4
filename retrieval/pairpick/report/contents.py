"""Everything that the report shows, as plain data."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from pairpick.colmap.outcomes import Outcomes
from pairpick.overlap.matches import stored_estimates
from pairpick.pairing.edges import Edges, decode, encode, look_up, spanning_forest
from pairpick.pairing.ranking import Role
from pairpick.pairing.selection import Selection, photo_groups, reason, trusted
from pairpick.report.layout import place_photos
from pairpick.store.catalog import Photos
from pairpick_index import Array

SHOWN = 12  # pairs in each gallery
ALL_BOXES = 3000  # pairs; past this, only the galleries' pairs get overlap boxes
FULL_PREVIEWS = 2000  # photos; past this, previews shrink to keep the page small
SMALL_PREVIEW = 72
UNTRIED = -1


def gather_contents(
    selection: Selection, outcomes: Outcomes | None, quick: bool = False
) -> dict[str, Any]:
    """`quick` gives overlap boxes only to the galleries' pairs."""
    index, chosen, photos = selection.index, selection.pairs, selection.index.photos
    codes = encode(chosen.a, chosen.b)
    reasons = list(map(reason, selection.roles.tolist(), chosen.nominators.tolist()))
    if outcomes is None:
        groups, holds, strength, inliers = photo_groups(selection), trusted(selection), None, []
    else:
        codes = np.r_[codes, np.setdiff1d(outcomes.codes, codes)]
        reasons += ["tried in the project"] * (len(codes) - len(chosen))
        strength = look_up(outcomes.codes, outcomes.inliers, codes, UNTRIED)
        groups, holds, inliers = outcomes.groups(), strength > 0, strength.tolist()
    edges, candidates = decode(codes), index.candidates
    scores = look_up(encode(candidates.a, candidates.b), candidates.score, codes)
    scores[: len(chosen)] = chosen.score
    joins = _weakest_joins(edges, scores if strength is None else strength, holds, groups)
    loops = np.flatnonzero(selection.roles == Role.LOOP)
    loops = loops[np.argsort(-scores[loops], kind="stable")][:SHOWN]
    boxed = np.arange(len(codes)) if len(codes) <= ALL_BOXES and not quick else np.r_[joins, loops]
    boxed = boxed if index.manifest.rerank else boxed[:0]
    estimates = stored_estimates(index, *edges.take(boxed)) if len(boxed) else []
    places, located = place_photos(edges.take(holds), photos.facts["position"])
    wordings, wording = np.unique(reasons, return_inverse=True)
    copies = np.flatnonzero(index.originals != np.arange(len(photos)))
    return {
        "names": photos.names,
        "previews": list(_previews(photos)),
        "places": places.round(3).tolist(),
        "located": int(located.sum()),
        "groups": groups.tolist(),
        "absent": np.flatnonzero(~selection.present).tolist(),
        "blank": np.flatnonzero(photos.facts["blank"]).tolist(),
        "duplicates": np.column_stack([copies, index.originals[copies]]).tolist(),
        "skipped": index.manifest.skipped,
        "chosen": len(chosen),
        "project": outcomes is not None,
        "a": edges.a.tolist(),
        "b": edges.b.tolist(),
        "scores": scores.astype(float).round(2).tolist(),
        "holds": holds.astype(int).tolist(),
        "inliers": inliers,
        "reasons": wording.tolist(),
        "wordings": wordings.tolist(),
        "joins": joins.tolist(),
        "loops": loops.tolist(),
        "boxes": {
            row: found.boxes.round(3).tolist()
            for row, found in zip(boxed.tolist(), estimates, strict=True)
            if found is not None
        },
    }


def _weakest_joins(edges: Edges, strength: Array, holds: Array, groups: Array) -> Array:
    """Rows: the best try at joining each group, then the weakest links of the strongest tree.

    No stronger pair crosses the cut that such a link spans.
    """
    order = np.argsort(-strength, kind="stable")
    held = order[holds[order]]
    tree = held[spanning_forest(edges.take(held), len(groups))][::-1]
    a, b = groups[edges.a[order]], groups[edges.b[order]]
    across = (a != b) & (np.minimum(a, b) >= 0)
    gaps = order[across][np.unique(np.maximum(a, b)[across], return_index=True)[1]]
    return np.r_[gaps[: SHOWN // 2], tree][:SHOWN]


def _previews(photos: Photos) -> Iterator[str]:
    for preview in photos.previews(np.arange(len(photos))):
        if len(photos) > FULL_PREVIEWS:
            picture, small = Image.open(io.BytesIO(preview), formats=["JPEG"]), io.BytesIO()
            picture.thumbnail((SMALL_PREVIEW, SMALL_PREVIEW))
            picture.save(small, "JPEG", quality=60, optimize=True)
            preview = small.getvalue()
        yield base64.b64encode(preview).decode()
