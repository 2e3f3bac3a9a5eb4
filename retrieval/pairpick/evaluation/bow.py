"""Ground truth from photos alone: a bag of visual words, then geometric verification."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy import sparse

from pairpick.comparison.bank import Bank, open_bank, slot_type
from pairpick.comparison.check import Task, best_matches, nearest_features, tasks
from pairpick.core.edges import Edges, decode, encode
from pairpick.core.errors import PairpickError
from pairpick.core.options import LabelOptions
from pairpick.core.records import Features
from pairpick.core.results import Progress, Skipped, silent
from pairpick.evaluation.labels import write_labels
from pairpick.photos.decoding import Unreadable, decode_file
from pairpick.photos.features import CLOSER_AREA, CLOSER_FEATURES, find_features, grey_thumbnail
from pairpick.photos.finding import choose_photos
from pairpick.photos.projection import fit_projection
from pairpick.runtime.workers import Workers, one_thread_each, start_workers
from pairpick_index import Array
from pairpick_index.kinds import cluster_centres
from pairpick_index.search import search

TOP = LabelOptions.top
# Features are finer than an index's thumbnails have, so that the labels are better informed than
# the index that they judge.
AREA, FEATURES = CLOSER_AREA, CLOSER_FEATURES
# The largest vocabulary. More words tell features apart better, and take longer to learn and
# assign.
MAX_WORDS = 16_384
PER_WORD = 30  # descriptors that train each word
# How many photos' features train the vocabulary. This bounds the memory.
SAMPLE_PHOTOS = 250
# The RANSAC threshold. A looser one admits lens distortion, and chance matches too.
EPIPOLAR_PIXELS = 2.0
MIN_INLIERS = 19  # above COLMAP's 15, since a wrong positive harms more than a missed one


@dataclass(frozen=True)
class Words:
    names: list[str]
    skipped: list[Skipped]
    bank: Bank
    vectors: sparse.csr_array  # (photos, words) tf-idf, unit rows


def _features(path: Path) -> Features | str:
    try:
        return find_features(grey_thumbnail(decode_file(path, AREA).pixels, AREA), FEATURES)
    except Unreadable as error:
        return str(error)


@contextmanager
def visual_words(images: Path, workers: Workers, progress: Progress) -> Iterator[Words]:
    files, skipped = choose_photos(images)
    names: list[str] = []
    waiting: list[Features] = []  # the last of `names`, on their way into the bank
    # A sample goes first: the projection must exist before anything enters the bank.
    step = -(-len(files) // SAMPLE_PHOTOS)
    order = sorted(range(len(files)), key=lambda number: number % step > 0)
    with ExitStack() as stack:
        with one_thread_each():
            found, bank = workers.map(_features, (images / files[number] for number in order)), None
            for done, (number, features) in enumerate(zip(order, found, strict=True), 1):
                if isinstance(features, str):
                    skipped.append(Skipped(files[number], features))
                else:
                    waiting.append(features)
                    names.append(files[number])
                if waiting and done >= len(files[::step]):
                    if bank is None:
                        projection = fit_projection(
                            np.concatenate([f.descriptors[::8] for f in waiting])
                        )
                        bank = stack.enter_context(
                            open_bank(
                                lambda _: enumerate(waiting), projection, slot=slot_type(FEATURES)
                            )
                        )
                    bank.fill(np.arange(len(names) - len(waiting), len(names)))
                    waiting.clear()
                progress("Finding features", done, len(files))
        if bank is None or len(names) < 2:
            raise PairpickError(f"{images} has under two readable photos; labels need a pair.")
        yield Words(names, skipped, bank, _tf_idf(bank, len(names), progress))


def _descriptors(slots: Array) -> Array:
    present = np.arange(FEATURES) < slots["count"][:, None]
    return slots["descriptors"][present].astype(np.float32)


def _tf_idf(bank: Bank, count: int, progress: Progress) -> sparse.csr_array:
    progress("Learning a vocabulary", 0, 1)
    sample = _descriptors(bank.read(np.arange(min(count, SAMPLE_PHOTOS))))
    if len(sample) == 0:
        return sparse.csr_array((count, 1), dtype=np.float32)
    words = cluster_centres(sample, min(MAX_WORDS, 1 + len(sample) // PER_WORD), iterations=5)
    blocks = []
    for start in range(0, count, SAMPLE_PHOTOS):
        slots = bank.read(np.arange(start, min(start + SAMPLE_PHOTOS, count)))
        word = search(words, _descriptors(slots), 1, "exact").neighbours.ids[:, 0]
        owner = np.repeat(np.arange(len(slots)), slots["count"])
        ones = np.ones(len(word), np.float32)
        blocks.append(sparse.csr_array((ones, (owner, word)), shape=(len(slots), len(words))))
    progress("Learning a vocabulary", 1, 1)
    return weigh(sparse.vstack(blocks, format="csr"))


def weigh(counts: sparse.csr_array) -> sparse.csr_array:
    """Word counts as unit tf-idf vectors."""
    from sklearn.preprocessing import normalize

    holders = np.bincount(counts.indices, minlength=counts.shape[1])
    # Count one photo more than there are. Otherwise, with two photos, every shared word would weigh
    # nothing.
    idf = np.log((counts.shape[0] + 1) / np.maximum(holders, 1))
    return sparse.csr_array(normalize(counts @ sparse.diags_array(idf)))


def most_similar(vectors: sparse.csr_array, top: int) -> tuple[Array, Array]:
    """Sorted codes and dot products of each photo's `top` most similar others."""
    count, codes, products = vectors.shape[0], [], []
    rows = max(1, 2**23 // max(vectors.shape))
    for start in range(0, count, rows):
        block = (vectors @ vectors[start : start + rows].toarray().T).T
        own = np.arange(start, start + len(block))[:, None]
        np.put_along_axis(block, own, -1, 1)
        best = np.argsort(-block, axis=1, kind="stable")[:, : min(top, count - 1)]
        codes.append(encode(own, best).ravel())
        products.append(np.take_along_axis(block, best, 1).ravel())
    distinct, first = np.unique(np.concatenate(codes), return_index=True)
    return distinct, np.concatenate(products)[first]


def _inliers(task: Task) -> Array:
    slots, a, b = task.load()
    matches = best_matches(slots, a, b, nearest_features(slots, a, b), FEATURES)
    inliers = np.zeros(len(a), int)
    for row, kept in enumerate(matches.weights >= 1):  # Lowe's ratio is 0.77 or less
        # SIFT finds some keypoints at two angles, which would count one match twice.
        points = np.unique(np.hstack([matches.a[row, kept, :2], matches.b[row, kept, :2]]), axis=0)
        if len(points) >= MIN_INLIERS:
            with suppress(cv2.error):  # it asserts on some degenerate sets, which don't verify
                fits = cv2.findFundamentalMat(
                    points[:, :2], points[:, 2:], cv2.USAC_DEFAULT, EPIPOLAR_PIXELS, 0.999, 500
                )[1]
                inliers[row] = 0 if fits is None else fits.sum()
    return inliers


def verify(bank: Bank, edges: Edges, workers: Workers, progress: Progress) -> Array:
    """Returns each pair's number of RANSAC inliers to a fundamental matrix."""
    inliers: list[int] = []
    with one_thread_each():
        for counts in workers.map(_inliers, tasks(bank, edges, 32)):
            inliers.extend(counts)
            progress("Verifying pairs", len(inliers), len(edges.a))
    return np.array(inliers, int)


def write_bow_labels(
    images: Path, path: Path, top: int = TOP, verified: bool = True, progress: Progress = silent
) -> tuple[int, list[Skipped]]:
    """Returns how many positives were written, and the files skipped."""
    with start_workers() as workers, visual_words(images, workers, progress) as words:
        codes, strengths = most_similar(words.vectors, top)
        if verified:
            strengths = verify(words.bank, decode(codes), workers, progress)
    kept = strengths >= (MIN_INLIERS if verified else 1e-4)
    columns = (*decode(codes[kept]), strengths[kept].tolist())
    labels = [(words.names[a], words.names[b], [s]) for a, b, s in zip(*columns, strict=True)]
    write_labels(path, sorted(labels))
    return len(labels), words.skipped
