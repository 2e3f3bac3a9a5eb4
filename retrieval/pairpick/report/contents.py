"""Everything that the report shows, as plain data. `web/data.js` reads it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.comparison.overlaps import stored_estimates
from pairpick.core.edges import Edges, decode, encode, look_up, spanning_forest
from pairpick.core.options import ExportOptions, PairOptions
from pairpick.core.records import LIKELY
from pairpick.core.remembering import Flags, options_of
from pairpick.core.results import JOIN_VISITS, Progress, Reconstruction, frame_sentence
from pairpick.disambiguation.graph import Finding
from pairpick.geometry.earth import to_metres
from pairpick.pairs.budget import Role
from pairpick.pairs.next_steps import reconstruct_words
from pairpick.pairs.pair_list import next_command, written_names
from pairpick.pairs.selection import Selection, photo_groups, reason, same_places, trusted
from pairpick.photos.context import metres_apart
from pairpick.report import pictures
from pairpick.report.joins import WEAK_MATCHES, WEAK_SCORE, weak_joins
from pairpick.report.layout import place_photos
from pairpick.runtime.commands import own_command, seen_from
from pairpick.runtime.workers import start_workers
from pairpick.sfm.backend.tried_pairs import TriedPairs
from pairpick.sfm.matching.scenes import find_scenes
from pairpick.sfm.matching.suspects import Suspects
from pairpick_index import Array

SHOWN = 12  # pairs of each kind that get large pictures and boxes
UNTRIED = -1


@dataclass(frozen=True)
class Topic:
    """What a report shows: a pair list, and perhaps a database's verified pairs and its models."""

    selection: Selection
    # The commands that make the list or the model again, and then the page. Each has the words
    # after `pairpick`, and a path is a Path.
    commands: Sequence[Sequence[object]]
    tried_pairs: TriedPairs | None = None
    suspects: Suspects | None = None
    models: list[dict[str, Any]] | None = None  # from `model_contents`
    result: Reconstruction | None = None
    denied: Array | None = None  # pair codes, if a database has denied more than the selection
    stored: pictures.Pictures | None = None
    flags: Flags = field(default_factory=dict)  # the flags that chose the pair list
    contradicted: Array | None = None  # codes of the verified pairs that the cameras contradict
    verdict: str = ""  # the verdict that the model's project recorded, if there is no `result`


def gather_contents(topic: Topic, home: Path, progress: Progress) -> dict[str, Any]:
    """Gathers the report's data.

    People pass the page on, so it has no absolute path and no position on the Earth.
    """
    selection, result = topic.selection, topic.result
    index, photos = selection.index, selection.index.photos
    tried_pairs = topic.tried_pairs if topic.tried_pairs and len(topic.tried_pairs.codes) else None
    suspects = encode(selection.look_alikes.a, selection.look_alikes.b)
    suspects = topic.suspects.codes if tried_pairs and topic.suspects else suspects
    denied = selection.denied if topic.denied is None else topic.denied
    pairs, edges, holds, groups = _pairs(selection, tried_pairs, suspects, denied)
    strength = np.array(pairs["inliers"] or pairs["scores"])
    order = np.argsort(-strength, kind="stable")
    tree = order[holds[order]][spanning_forest(edges.take(order[holds[order]]), len(photos))]
    positions, weak = photos.facts["position"], WEAK_MATCHES if tried_pairs else WEAK_SCORE
    signed = np.where(holds, strength, -np.array(pairs["scores"]))
    found_joins = weak_joins(
        edges, signed, tree, groups, metres_apart(positions, *edges), weak * index.manifest.rerank
    )
    scenes = find_scenes(index, edges.take(holds), edges.take(tree[:0]))
    # Drop the joins between different scenes, where there is no gap to fill with photos.
    found_joins = [j for j in found_joins if scenes[edges.a[j.row]] == scenes[edges.b[j.row]]]
    hanging = dict(found_joins[: 2 * SHOWN])
    joins = np.array(list(hanging), int)
    loops = np.flatnonzero((selection.roles == Role.LOOP) & holds[: len(selection)])
    loops = loops[np.argsort(-strength[loops], kind="stable")][:SHOWN]
    by_code = np.argsort(codes := encode(*edges))

    def rows_of(wanted: Array) -> Array:
        return by_code[np.searchsorted(codes[by_code], wanted)]

    suspected, findings, questions = rows_of(suspects), {}, []
    contradicted = rows_of(suspects[:0] if topic.contradicted is None else topic.contradicted)
    if tried_pairs and topic.suspects:
        questions = [own._replace(pairs=rows_of(own.pairs)) for own in topic.suspects.questions()]
        why = look_up(topic.suspects.pairs.codes, topic.suspects.found.findings, suspects)
        findings = {
            row: Finding(n).name for row, n in zip(suspected.tolist(), why.tolist(), strict=True)
        }
    undecided = np.concatenate([suspected[:0], *(question.pairs for question in questions)])
    shown = np.r_[undecided[:SHOWN], contradicted[:SHOWN], suspected[:SHOWN], joins, loops]
    boxed = shown[: len(shown) * index.manifest.rerank]
    in_galleries = np.r_[np.column_stack(edges.take(shown)).ravel(), np.flatnonzero(groups < 0)]
    with start_workers() as workers:
        sure = holds | (np.array(pairs["chances"], float) >= LIKELY)
        wanted = np.r_[shown, tree, suspected, np.flatnonzero(holds), np.flatnonzero(sure)]
        points = pictures.matched_points(index, edges, wanted, sure, workers, progress)
        everyone = np.r_[
            in_galleries, np.column_stack(edges.take(suspected)).ravel(), : len(photos)
        ]
        large = pictures.large_pictures(index, everyone, topic.stored, workers, progress)
    layout = place_photos(edges.take(holds), positions)
    return {
        "folder": seen_from(home, Path(index.manifest.images)),
        "store": hashlib.sha256(os.fsencode(index.manifest.images)).hexdigest()[:16],
        "date": date.today().isoformat(),
        "commands": _commands(topic, home),
        "list": seen_from(home, Path(topic.flags["output"])) if "output" in topic.flags else "",
        "names": photos.names,
        "previews": pictures.previews(index),
        "pictures": large,
        "aspects": np.divide(*photos.facts["thumbnail"].T).round(3).tolist(),
        "positions": _local(positions),
        "places": layout.places.round(3).tolist(),
        "located": int(layout.located.sum()),
        "sites": [site._asdict() for site in layout.sites],
        "groups": groups.tolist(),
        "originals": index.originals.tolist(),
        "leaders": index.leaders.tolist(),
        "absent": np.flatnonzero(~selection.present).tolist(),
        "blank": np.flatnonzero(photos.facts["blank"]).tolist(),
        "fixed": int((index.fixed.mask_of >= 0).sum()),
        "skipped": index.manifest.skipped,
        "project": tried_pairs is not None,
        **pairs,
        "tree": tree.tolist(),
        "joins": joins.tolist(),
        "hanging": hanging,
        "loops": loops.tolist(),
        "suspects": suspected.tolist(),
        "undecided": undecided.tolist(),
        "questions": [
            {name: own.tolist() for name, own in question._asdict().items()}
            for question in questions
        ],
        "contradicted": contradicted.tolist(),
        "findings": findings,
        "points": points,
        "boxes": {
            row: found.boxes.round(3).tolist()
            for row, found in zip(
                boxed.tolist(), stored_estimates(index, *edges.take(boxed)), strict=True
            )
            if found is not None
        },
        "denied": np.column_stack(decode(denied)).tolist(),
        "models": topic.models
        and [model | _verdict_on(result, number) for number, model in enumerate(topic.models)],
        "total": result.photos if result else int(selection.present.sum()),
        "samePlace": same_places(index, groups, denied),
        "joinVisits": JOIN_VISITS,
        "splat": bool(result and result.splat),
        "leftOut": list(map(asdict, result.left_out)) if result else [],
        "verdict": result and result.verdict,
        "projectVerdict": topic.verdict,
        "reasons": list(map(asdict, result.reasons)) if result else [],
    }


def _commands(topic: Topic, home: Path) -> dict[str, str]:
    """Returns the commands that the page shows, each to be run in the page's folder."""
    (selection, flags), marks = (topic.selection, topic.flags), home / "deny.txt"

    def spelled(*words: object) -> str:
        return own_command(*words, page_folder=home)

    def with_marks(words: Sequence[object]) -> str:
        has = any(isinstance(word, Path) and word.resolve() == marks.resolve() for word in words)
        return spelled(*words) if has else spelled(*words, "--deny", marks)

    commands = {"withMarks": " && ".join(map(with_marks, topic.commands))}
    if topic.result:
        [words] = topic.commands
        return commands | {"again": spelled(*words), "toSplat": spelled(*words, "--splat")}
    if "output" in flags and not topic.tried_pairs:
        options, choice = options_of(ExportOptions, flags), options_of(PairOptions, flags)
        names = list(compress(written_names(selection.index, options), selection.present))
        path, index = Path(flags["output"]), selection.index
        if names:
            commands["useList"] = next_command(
                options, choice, path, index, len(selection), names, home
            )
    return commands | {"toModel": spelled(*reconstruct_words(selection.index, flags, home))}


def _verdict_on(result: Reconstruction | None, number: int) -> dict[str, Any]:
    if not result or not (frame := (model := result.models[number]).frame):
        return {}
    words = frame_sentence(frame, with_origin=False)
    return {
        "verdict": model.verdict,
        "lenses": model.lenses,
        "rig": model.rig,
        "frame": words,
        "inMetres": bool(frame.origin),
    }


def _local(positions: Array) -> list[list[float] | None]:
    """Metres east, north and up from the first photo that has a position."""
    places = np.pad(positions, ((0, 0), (0, 1)))
    metres = to_metres(places, places[np.isnan(places[:, 0]).argmin()])
    return [None if np.isnan(row[0]) else row for row in metres.round(1).tolist()]


def _pairs(
    selection: Selection, tried_pairs: TriedPairs | None, suspects: Array, denied: Array
) -> tuple[dict[str, Any], Edges, Array, Array]:
    """Tabulates the list's pairs, followed by the other suspected or tried pairs.

    Returns the columns, the edges, a mask of the pairs that hold photos together, and each photo's
    group.
    """
    chosen, known = selection.pairs, selection.index.candidates
    codes = encode(chosen.a, chosen.b)
    others = np.setdiff1d(
        np.r_[suspects, tried_pairs.codes if tried_pairs else suspects[:0]], codes
    )
    codes, stored = np.r_[codes, others], encode(known.a, known.b)
    roles = [reason(role, 0) for role in selection.roles.tolist()]
    roles += ["project" if tried_pairs else "look-alike"] * len(others)
    if tried_pairs:
        inliers = look_up(tried_pairs.codes, tried_pairs.inliers, codes, UNTRIED)
        allowed = tried_pairs.only(np.setdiff1d(tried_pairs.codes, denied))
        groups, holds = allowed.groups(selection.index.originals), inliers > 0
    else:
        inliers, groups = np.empty(0, int), photo_groups(selection)
        holds = np.r_[trusted(selection), np.zeros(len(others), bool)]
    edges, (wordings, wording) = decode(codes), np.unique(roles, return_inverse=True)
    holds &= ~np.isin(codes, np.r_[suspects, denied]) & (groups[edges.a] >= 0)
    chances = np.r_[chosen.chance, look_up(stored, known.chance, others, np.nan)].astype(float)
    scores = np.r_[chosen.score, look_up(stored, known.score, others)].astype(float)
    columns = {
        "chosen": len(chosen),
        "a": edges.a.tolist(),
        "b": edges.b.tolist(),
        "scores": scores.round(2).tolist(),
        "chances": [None if np.isnan(chance) else chance for chance in chances.round(3).tolist()],
        "holds": holds.astype(int).tolist(),
        "inliers": inliers.tolist(),
        "roles": wording.tolist(),
        "wordings": wordings.tolist(),
    }
    return columns, edges, holds, groups
