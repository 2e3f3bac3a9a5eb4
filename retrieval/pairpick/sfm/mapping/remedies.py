"""The mapping loop: map, look for a fault, apply its remedy, and keep the result if it is better.

A remedy returns new models, or None if it finds its fault absent. It may change how the mapper is
run, the cameras and the pairs. The loop undoes that, unless the new models have the higher score.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pairpick.core.edges import components
from pairpick.disambiguation.graph import Finding
from pairpick.sfm.backend.mapper import register
from pairpick.sfm.mapping.exif_focal import check_exif_focal
from pairpick.sfm.mapping.scene_mapper import OWN_RUN, SceneMapper, model_findings
from pairpick.sfm.mapping.scoring import BORNE_OUT, score
from pairpick.sfm.matching.cameras import LENS
from pairpick.sfm.matching.lenses import focal_drift, forget_measured_lenses, part_cameras, zooming
from pairpick.sfm.models.model import WEAK, Model, model_numbers
from pairpick_index import Array

# The global mapper has failed if it registers less than this share of a large group's photos.
PLACED = 0.9
# If less than this share of an ordered sequence is registered, the mapper runs again with looser
# limits.
MOST = 0.7
# If less than this share of a group is registered, its estimated lens is doubted.
FAILED = 1 / 3
# Suspected pairs up to NEAR_SHOTS shots apart are the first to be tried again. Photos are an
# ordered sequence if IN_ORDER of them verify with the next one.
NEAR_SHOTS, IN_ORDER = 3, 0.75
# A model whose focal length is this many times off the known one is mapped once more. A lower ratio
# would map many sound flights twice, since flat ground hardly fixes the focal length.
DRIFTED = 1.15
# The 2D-3D inliers that register a photo of a sequence whose model has broken up. Fewer join more
# photos, less surely.
BRIDGE_POINTS = 20


def _placed(mapper: SceneMapper, models: list[Model]) -> tuple[int, int]:
    """Returns how many photos the largest model has, and how many the largest group has."""
    sizes = np.bincount(components(mapper.edges, len(mapper.scene)))
    return sum(map(len, models[:1])), int(sizes.max())


def _is_walk(mapper: SceneMapper) -> bool:
    edges = mapper.matching.tried_pairs.verified
    following = (mapper.builder.index.shots_apart(edges, edges) == 1) & mapper.scene[edges.a]
    return bool(following.sum() >= IN_ORDER * mapper.scene.sum())


def _incrementally(mapper: SceneMapper, models: list[Model]) -> list[Model] | None:
    """Maps incrementally if the global mapper has failed.

    The global mapper more often leaves photos out, or misplaces them.
    """
    if not mapper.is_large(mapper.edges):
        return None
    (placed, photos), found = _placed(mapper, models), model_findings(mapper.matching, models)
    if placed >= PLACED * photos and found.share_borne_out() >= BORNE_OUT and not found.is_folded:
        return None
    mapper.settings = replace(mapper.settings, globally=False)
    return mapper.run()


def _boldly(mapper: SceneMapper, models: list[Model]) -> list[Model] | None:
    """Maps again, allowing an initial pair in forward motion, and fewer inliers to register.

    Down a street or a corridor, each step is straight ahead and leaves few points.
    """
    (placed, photos), walk = _placed(mapper, models), _is_walk(mapper)
    if not (placed <= 2 < photos or (walk and placed < MOST * photos)):
        return None
    mapper.settings = replace(
        mapper.settings, ahead=True, fewest_points=BRIDGE_POINTS if walk else WEAK
    )
    return mapper.run()


def _from_unmeasured_lens(mapper: SceneMapper, models: list[Model]) -> list[Model] | None:
    """Maps again without the focal length that was estimated from matches.

    The few pairs behind that estimate may have misled it, as pairs from several cameras do.
    """
    placed, photos = _placed(mapper, models)
    if placed >= FAILED * photos or not forget_measured_lenses(mapper.builder, mapper.scene):
        return None
    return mapper.run()


def _with_zoom(mapper: SceneMapper, models: list[Model]) -> list[Model] | None:
    builder = mapper.builder
    if not models or not (focals := zooming(builder, mapper.job(), models[0])):
        return None
    if builder.options.cameras != "auto" or builder.options.camera_params:
        mapper.zooming = list(focals)
        return None
    part_cameras(builder, focals, mapper.scene)
    return mapper.run()


def _from_another_start(mapper: SceneMapper, models: list[Model]) -> list[Model] | None:
    """Maps again from another initial pair.

    An initial pair that shows one plane fits two relative poses. From the wrong one the model stays
    bent: it contradicts its matches, or else its focal length drifts to make up for the bend.
    """
    if not models or mapper.zooming:
        return None
    borne_out = model_findings(mapper.matching, models).share_borne_out() >= BORNE_OUT
    if borne_out and focal_drift(mapper.builder, models[0]) < DRIFTED:
        return None
    mapper.settings = replace(mapper.settings, seed=mapper.settings.seed + 1, from_depth=True)
    return mapper.run()


def _with_suspects(shots: float, mapper: SceneMapper, models: list[Model]) -> list[Model] | None:
    """Continues mapping with the suspected pairs that lead out of the model.

    One wrong relative pose makes the look-alike judge doubt the true pairs across it, and the model
    ends there. Only pairs up to `shots` shots apart are tried.
    """
    matching, before = mapper.matching, mapper.matching.suspects
    graph, inside = before.graph, model_numbers(models, matching.names) == 0
    tried = before.found.contradicted & (before.found.findings != Finding.FOLDING)
    tried &= mapper.scene[graph.a] & (graph.shots <= shots) & ~(inside[graph.a] & inside[graph.b])
    if not models or not (tried & (inside[graph.a] | inside[graph.b])).any():
        return None
    matching.take(before.with_findings(tried, Finding.SOUND))
    more = mapper.run(models[0])
    if not more or len(more[0]) <= len(models[0]):
        return None
    tried[tried] = model_findings(matching, more).bears_out(np.flatnonzero(tried))
    matching.cleared = np.union1d(matching.cleared, before.pairs.codes[tried])
    matching.take(before.with_findings(tried, Finding.SOUND))
    return more


def _with_more_matches(
    more_features: bool, mapper: SceneMapper, models: list[Model]
) -> list[Model] | None:
    if not mapper.try_harder(models, more_features):
        return None
    # A photo with few points may have a wrong pose, so it is registered anew.
    firm = [model.only(model.held >= WEAK) for model in models[:1]]
    return mapper.run(firm[0] if firm and len(firm[0]) > max(2, len(models[0]) / 2) else None)


def _unfolded(mapper: SceneMapper, models: list[Model]) -> list[Model] | None:
    if not (found := model_findings(matching := mapper.matching, models)).is_folded:
        return None
    matching.folding = np.union1d(matching.folding, found.seam())
    matching.judge()
    return mapper.run()


def _with_remainder(mapper: SceneMapper, models: list[Model]) -> list[Model] | None:
    """Maps the unregistered photos. COLMAP starts no other model when it continues from one."""
    edges, left = mapper.edges, model_numbers(models, mapper.matching.names) < 0
    rest = edges.take(left[edges.a] & left[edges.b])
    if not models or np.bincount(components(rest, len(left))).max() < OWN_RUN:
        return None
    found = [model for model in mapper.run(edges=rest) if len(model) >= OWN_RUN]
    return sorted([*models, *found], key=len, reverse=True)


class Remedy(NamedTuple):
    attempt: Callable[[SceneMapper, list[Model]], list[Model] | None]
    needs: float = 1.0  # the result is kept if it scores over this many times the best so far
    times: int = 1  # the most attempts; it is repeated only while it helps


REMEDIES = (
    Remedy(_incrementally),
    Remedy(_boldly),
    Remedy(_from_unmeasured_lens),
    # More free parameters always fit a little more closely.
    Remedy(_with_zoom, needs=1.005),
    Remedy(_from_another_start),
    Remedy(partial(_with_suspects, NEAR_SHOTS)),
    Remedy(partial(_with_more_matches, False)),
    Remedy(partial(_with_more_matches, True)),
    Remedy(_unfolded, times=2),
    Remedy(partial(_with_suspects, np.inf), times=2),
    Remedy(_with_remainder),
)


def improved(mapper: SceneMapper, models: list[Model], remedies: Sequence[Remedy]) -> list[Model]:
    """Tries each remedy in turn, and keeps the results that raise the score.

    If no remedy has helped, it returns the same list object that it was given.
    """
    matching, database, best = mapper.matching, mapper.builder.database, None
    for remedy in remedies:
        for _ in range(remedy.times):
            settings, images, cameras = mapper.settings, database.camera_ids(), database.cameras()
            lenses = database.notes(LENS)
            tried_pairs, pairs = (
                matching.tried_pairs,
                (matching.folding, matching.cleared, matching.suspects),
            )
            if tried := remedy.attempt(mapper, models):
                # Scoring waits until here, since it is slow for a large model that gains a few
                # photos.
                best = score(mapper, models, pairs[2]) if best is None else best
                if (reached := score(mapper, tried, matching.suspects)) > remedy.needs * best:
                    models, best = tried, reached
                    continue
            mapper.settings, (matching.folding, matching.cleared, suspects) = settings, pairs
            for key, _ in database.cameras().items() - cameras.items():
                if key in cameras:
                    database.add_camera(cameras[key], replacing=key)
                    database.note(LENS, key, lenses.get(key, ""))
            for image, camera in images.items():
                database.set_camera(image, camera)
            if matching.tried_pairs is tried_pairs and matching.suspects is not suspects:
                matching.take(suspects)  # new matches stay, and so does their judgement
            database.commit()
            break
    return models


def map_scene(mapper: SceneMapper) -> list[Model]:
    """Maps one scene, and applies the remedies. Returns its models, largest first."""
    models = improved(mapper, mapper.run(), REMEDIES)
    if models:
        check_exif_focal(mapper, models[0])
    mapper.matching.note_cuts()
    mapper.matching.take(model_findings(mapper.matching, models).findings())
    return models


def grow_scene(mapper: SceneMapper, old: list[Model], added: Array) -> list[Model]:
    """Registers more photos into the first model.

    Only the photos marked in `added` get a second, harder matching, since the others have had
    theirs.
    """

    def registered(models: list[Model]) -> list[Model]:
        return with_rest(mapper.builder.colmap.call(register, mapper.job(), models[0]), models[1:])

    def harder(more_features: bool, _: SceneMapper, models: list[Model]) -> list[Model] | None:
        gained = mapper.try_harder(models, more_features, old[0].names, added)
        return registered(models) if gained else None

    return improved(mapper, registered(old), [Remedy(partial(harder, n)) for n in (False, True)])


def with_rest(largest: Model, others: list[Model]) -> list[Model]:
    return [largest, *(other for other in others if not set(other.names) <= set(largest.names))]
