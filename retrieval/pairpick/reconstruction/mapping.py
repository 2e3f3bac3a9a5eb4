"""Map the verified pairs; if the model is in pieces, match across the cuts and map again."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pairpick.colmap.mapping import map_pairs, sum_up
from pairpick.colmap.outcomes import Outcomes
from pairpick.core.results import Skipped, SparseModel
from pairpick.pairing.rules import Rules
from pairpick.reconstruction.folds import Suspects
from pairpick.reconstruction.matching import Filler
from pairpick.reconstruction.repair import across_models
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import replacing_folder, write_lines
from pairpick.store.catalog import Index

STAMP = ".pairpick-mapped"  # in the models' folder: a digest of what they were mapped from
JOINING_INLIERS = 30  # what the mapper asks to place a photo; weaker new pairs would join nothing


def map_into(
    folder: Path,
    colmap: Helper,
    project: Path,
    pairs: list[int],
    images: Path,
    photos: int,
    seed: int,
) -> list[SparseModel]:
    with replacing_folder(folder) as fresh:
        colmap.call(map_pairs, project, pairs, images, fresh, photos, seed)
        write_lines(fresh / STAMP, [])
    return colmap.call(sum_up, folder)


def map_and_mend(
    filler: Filler, outcomes: Outcomes, rules: Rules, most: int, folder: Path, seed: int
) -> tuple[list[SparseModel], Suspects]:
    """`most` limits the pairs tried across cuts. Models that are up to date are kept."""
    names, images = filler.index.photos.names, Path(filler.index.manifest.images)
    database, photos = filler.database, int(outcomes.present.sum())

    def mapped(known: Outcomes) -> list[SparseModel]:
        pairs = database.pair_ids(names, known.verified)
        return map_into(folder, filler.colmap, filler.project, pairs, images, photos, seed)

    suspects = filler.set_look_alikes_aside(outcomes, rules)
    codes = outcomes.codes.tobytes(), suspects.codes.tobytes()
    stamp = hashlib.sha256(ascii((database.names(), database.origins(), codes, seed)).encode())
    if (folder / STAMP).is_file() and (folder / STAMP).read_text().strip() == stamp.hexdigest():
        return filler.colmap.call(sum_up, folder), suspects
    models = mapped(outcomes)
    if len(models) > 1:
        model_of = _model_of(models, names)
        edges = across_models(filler.index, outcomes, rules, model_of, most)
        more = filler.try_pairs(edges, outcomes)
        suspects = filler.set_look_alikes_aside(more, rules)
        new = ~np.isin(more.codes, np.r_[outcomes.codes, suspects.codes])
        if (more.inliers[new] >= JOINING_INLIERS).any():
            models = mapped(more)
    write_lines(folder / STAMP, [stamp.hexdigest()])
    return models, suspects


def _model_of(models: Sequence[SparseModel], names: Sequence[str]) -> np.ndarray:
    """(photos,) the largest model that holds each photo, or -1."""
    holder = {
        name: n for n, model in reversed(list(enumerate(models))) for name in model.registered
    }
    return np.array([holder.get(name, -1) for name in names])


def left_out(index: Index, outcomes: Outcomes, models: Sequence[SparseModel]) -> list[Skipped]:
    """Every photo that is not in the largest model, and why."""
    names, model_of = index.photos.names, _model_of(models, index.photos.names)
    partners = np.bincount(np.concatenate(outcomes.verified), minlength=len(names))
    groups = outcomes.groups()
    main = set(groups[model_of == 0].tolist())

    def why(photo: int) -> str:
        if model_of[photo] > 0:
            return f"in the smaller model {model_of[photo]}"
        if not outcomes.present[photo]:
            return "could not be read"
        if index.photos.facts["blank"][photo]:
            return "blank"
        if partners[photo] == 0:
            return "matches no other photo"
        if groups[photo] not in main:
            return "matches only photos outside the model"
        return "shares too few points with the model to be placed"

    unread = [Skipped(**entry) for entry in index.manifest.skipped]
    return [Skipped(names[n], why(n)) for n in np.flatnonzero(model_of != 0).tolist()] + unread
