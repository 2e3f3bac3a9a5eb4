"""Each candidate's chance of verifying, and its score."""

import numpy as np
from scipy.special import expit

from pairpick.core.edges import Edges, components, decode, look_up, ranks
from pairpick.core.records import CONFIDENT, FIRM, UNCHECKED, Candidates, Nominator
from pairpick.geometry.linear import unit
from pairpick.retrieval import nominate
from pairpick.retrieval.context import Clips
from pairpick_index import Array

# A logistic regression on the columns of `measures`, fitted by scripts/benchmark fit_chance.
WEIGHTS = (1.51, -0.6, 0.19, 2.42, -0.03, -0.48, 1.4, 0.94, 1.4, 0.89, -1.08, -0.26, 0.03, -4.74)
CHANCE_WORTH = 10.0  # matches; so the chance orders the doubtful pairs, and the check the sure ones


AT_FULL_SIZE = 0.15  # about so many overlaps between groups verify, though their thumbnails don't


def cosines(vectors: Array, edges: Edges) -> Array:
    vectors, blocks = unit(vectors), np.array_split(np.stack(edges), 1 + len(edges.a) // 4096, 1)
    return np.concatenate([np.einsum("ij,ij->i", *vectors[block]) for block in blocks])


def measures(codes: Array, checks: Array, nominators: Array, vectors: Array, clips: Clips) -> Array:
    """(pairs, len(WEIGHTS)), for sorted `codes`."""
    count, edges = len(vectors), decode(codes)
    cosine = cosines(vectors, edges)
    order, rank = np.argsort(-cosine, kind="stable"), np.empty(len(codes))
    rank[order] = np.minimum(*ranks(edges.take(order), count))
    confident: Edges = edges.take(checks >= CONFIDENT)
    group = components(confident, count)
    firm = components(edges.take(checks >= FIRM), count)
    held = np.bincount(np.concatenate(confident), minlength=count)
    paths, checked = look_up(*nominate.paths(codes, checks, count), codes), checks != UNCHECKED
    columns = (
        np.log(np.maximum(checks, 1)),
        checked,
        np.clip(checks, 0, 2 * CONFIDENT) / CONFIDENT,
        np.sqrt(paths),
        cosine,
        np.log1p(rank),
        1 / np.maximum(clips.gaps(edges), 1),
        (nominators & Nominator.GPS) > 0,
        group[edges.a] == group[edges.b],
        np.log1p(np.minimum(held[edges.a], held[edges.b])),
        np.sqrt(paths) * checked,
        firm[edges.a] == firm[edges.b],
        paths > 0,
        np.ones(len(codes)),
    )
    return np.stack(columns, axis=1, dtype=np.float32)


def scored(
    codes: Array, checks: Array, nominators: Array, vectors: Array, clips: Clips, overlap: Array
) -> Candidates:
    chance = expit(
        measures(codes, checks, nominators, vectors, clips) @ np.array(WEIGHTS, np.float32)
    )
    a, b = edges = decode(codes)
    group = components(edges.take(checks >= CONFIDENT), len(vectors))
    chance = np.fmax(chance, np.float32(AT_FULL_SIZE) * overlap * (group[a] != group[b]))
    score = np.maximum(checks, 0) * chance + CHANCE_WORTH * chance
    return Candidates(a, b, score, checks, nominators, chance, overlap)
