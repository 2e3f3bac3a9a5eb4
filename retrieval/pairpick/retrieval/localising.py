"""One query's way through an index: nominate photos, weigh the evidence for each, and rank them."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from pairpick.core.edges import Edges, adjacency
from pairpick.core.records import CONFIDENT, FIRM, Record
from pairpick.retrieval import patches
from pairpick.retrieval.bank import Bank, compact, mirror_images
from pairpick.retrieval.check import check_pairs
from pairpick.retrieval.context import in_space
from pairpick.retrieval.details import CloseUp, Detail, cut_from
from pairpick.retrieval.duplicates import same_picture
from pairpick.retrieval.evidence import BY_CHANCE, EVIDENCE, chances_of, same_light, scores_of
from pairpick.retrieval.fitting import through_fc7
from pairpick.retrieval.mirrors import as_plain_check
from pairpick.retrieval.nominate import BY_GPS, similarity
from pairpick.retrieval.overlaps import estimate
from pairpick.retrieval.patches import Seen
from pairpick.runtime.helper import torch_helper
from pairpick.store.catalog import Index
from pairpick_index import Array
from pairpick_index.search import Finder

# Photos whose patches are compared, and the best of those that are checked. Each takes 0.5 ms.
SHORTLIST, CHECKED = 20, 10
# The nearest by fc7 are checked too: in steps, and only until the query is well placed.
BY_FC7, STEP, FURTHEST = 4, 16, 96
WELL_PLACED, CERTAIN = 2 * CONFIDENT, 0.95  # a check, or a chance
GUIDES, GUIDING = 3, 6.0  # its best matches from that check on, whose partners are checked too
MIRRORS = 2  # of the best, that are checked against its mirror image
CLOSE_UP = 0.3  # of a photo's area; a smaller overlap may be a crop of a neighbouring photo
# The nearest photos that are searched for a close-up, at 0.1 ms each, and for a crop, at 1 ms.
FOR_CLOSE_UPS, FOR_CROPS = 1000, 300
SAME_PICTURE, DETAIL = 1000.0, 10.0  # scores, above any pair of other pictures or other views
CACHED = 512  # photos' patches, at 130 kB each


class Ranked(NamedTuple):
    """Best first."""

    photos: Array
    scores: Array
    chances: Array  # NaN without reranking
    mirrored: Array
    evidence: Array


class Localiser:
    """Holds what every query needs. Several threads may ask at once."""

    def __init__(self, index: Index, bank: Bank) -> None:
        self.index, self.bank, photos = index, bank, index.photos
        self.vectors = through_fc7(photos.column("embeddings"), index.fc7)
        self.sketches, points = photos.column("sketches"), in_space(photos.facts["position"])
        self._located = np.flatnonzero(np.isfinite(points[:, 0]))
        self._points = points[self._located]
        sure = index.candidates.take(index.candidates.check >= CONFIDENT)
        frames = np.flatnonzero(index.leaders != index.originals)
        links = Edges(np.r_[sure.a, frames], np.r_[sure.b, index.leaders[frames]])
        self.partners = adjacency(links, np.r_[sure.check, np.ones(len(frames))], len(photos))
        self.by_fc7 = Finder(self.vectors)
        self.by_patches = Finder(index.patch_vectors) if index.manifest.has_patches else None
        self.layer = index.patch_layer._replace(narrowing=index.patch_layer.narrowing.astype("f4"))
        self.seen = lru_cache(CACHED)(self._seen)

    def _seen(self, photo: int) -> Seen:
        return patches.seen(self.index.photos.patches(np.array([photo]))[0], self.layer)

    def by_gps(self, position: Array, usable: Array) -> Array:
        if np.isnan(position).any():
            return np.empty(0, int)
        metres = np.linalg.norm(self._points - in_space(position[None]), axis=1)
        order = self._located[np.argsort(metres)]
        return order[usable[order]][:BY_GPS]


class Query:
    """`usable` marks the photos that may be its answers."""

    def __init__(self, localiser: Localiser, record: Record, usable: Array) -> None:
        self._in, self._record, self._usable = localiser, record, usable
        index = localiser.index
        self._vector = through_fc7(np.array([record.embedding]), index.fc7)[0]
        self._seen = None
        if localiser.by_patches and record.patches is not None:
            self._seen = patches.seen(record.patches, localiser.layer)
        if record.features is not None:
            self.slot = compact(record.features, index.projection)[None]
        self._compared: dict[int, tuple[float, float, float]] = {}
        self._checks: dict[int, float] = {}
        self._mirrored: set[int] = set()
        self._details: dict[int, Detail] = {}

    def nominate(self, k: int) -> Array:
        """The photos to check first, for k answers."""
        nearest = self._in.by_fc7.nearest(self._vector, max(2 * k, FURTHEST), self._usable)
        self._nearest, first = nearest, nearest[: max(STEP, k)]
        if self._record.features is None or len(nearest) == 0:
            return nearest[:0]
        if self._seen:
            self._compare(self._by_patches(max(SHORTLIST, k)))
            first = np.r_[self._so_far().photos[: max(CHECKED, k)], nearest[:BY_FC7]]
        by_gps = self._in.by_gps(self._record.facts["position"], self._usable)
        return np.union1d(first, by_gps).astype(int)

    def note_checks(self, photos: Array, checks: Array) -> None:
        self._checks.update(zip(photos.tolist(), checks.tolist(), strict=True))
        self._compare(photos[checks >= BY_CHANCE])

    def ranked(self, k: int, wary: bool = False) -> Ranked:
        """At least k, if so many are usable. A `wary` query looks harder for its mirror image."""
        if not self._checks:  # else `check_together` has begun
            self._check(self.nominate(k))
        nearest = self._nearest
        if not self._checks:
            self._checks = dict.fromkeys(nearest.tolist(), 0)
            return self._so_far()._replace(chances=np.full(len(nearest), np.nan))
        suspects = np.r_[self._so_far().photos[:MIRRORS], nearest[: STEP if wary else MIRRORS]]
        if self._find_mirrored(suspects):
            self._find_mirrored(self._so_far().photos)
        for start in range(0, len(nearest), STEP):
            if not self._is_placed():
                self._check(nearest[start : start + STEP])
        guides = sorted(self._checks, key=lambda photo: -self._checks[photo])[:GUIDES]
        around = self._partners_of([photo for photo in guides if self._checks[photo] >= GUIDING])
        self._check(around[~np.isin(around, list(self._checks))][: max(k, STEP // 2)])
        if self._seen:
            self._find_details()
        return self._so_far()

    def box_in(self, photo: int) -> Array | None:
        """Of the overlap with a verified photo, in shares of that photo upright."""
        if photo in self._details:
            return self._details[photo].box
        own, width = self.slot, self._record.facts["thumbnail"][0]
        if photo in self._mirrored:
            own = mirror_images(own, self._in.index.projection)
            own["keypoints"][..., 0] += width - 1
        sizes = self._record.facts["thumbnail"], self._in.index.photos.facts["thumbnail"][photo]
        found = estimate(np.r_[own, self._in.bank.read(np.array([photo]))], np.array(sizes))
        return None if found is None else found.boxes[1]

    @cached_property
    def _patch_vector(self) -> Array:
        assert self._seen
        return patches.vector_of(self._seen, self._in.layer)

    def _by_patches(self, count: int) -> Array:
        assert self._in.by_patches
        return self._in.by_patches.nearest(self._patch_vector, count, self._usable)

    def _partners_of(self, photos: list[int]) -> Array:
        """Those that most of them share come first."""
        rows = self._in.partners[photos]
        partners, place = np.unique(rows.indices, return_inverse=True)
        partners = partners[np.argsort(-np.bincount(place, rows.data), kind="stable")]
        return partners[self._usable[partners]]

    def _compare(self, photos: Array) -> None:
        for photo in photos.tolist():
            if self._seen and photo not in self._compared:
                own = self._seen.mirrored() if photo in self._mirrored else self._seen
                self._compared[photo] = patches.compare(own, self._in.seen(photo))

    def _checks_with(self, own: Array, photos: Array) -> Array:
        slots, rows = np.r_[self._in.bank.read(photos), own], np.arange(len(photos))
        return check_pairs(slots, rows, np.full(len(photos), len(photos))).checks

    def _check(self, photos: Array) -> None:
        if len(new := np.setdiff1d(photos, list(self._checks)).astype(int)):
            self.note_checks(new, self._checks_with(self.slot, new))

    def _find_mirrored(self, photos: Array) -> bool:
        photos = np.setdiff1d(photos, list(self._mirrored)).astype(int)
        self._check(photos)
        checks = self._checks_with(mirror_images(self.slot, self._in.index.projection), photos)
        plain = np.array([self._checks[photo] for photo in photos.tolist()])
        copies = same_picture(self._record.sketch[:, ::-1], self._in.sketches[photos])
        mirrored = (as_plain_check(checks) > plain) | (copies & (checks > plain))
        for photo, check in zip(photos[mirrored].tolist(), checks[mirrored].tolist(), strict=True):
            self._checks[photo] = (
                max(as_plain_check(check), FIRM) if self._seen else as_plain_check(check)
            )
            self._mirrored.add(photo)
            self._compared.pop(photo, None)
        self._compare(photos[mirrored])
        return bool(mirrored.any())

    def _is_placed(self) -> bool:
        if max(self._checks.values()) >= WELL_PLACED:
            return True
        return bool(self._seen and self._so_far().chances.max() >= CERTAIN)

    def _find_details(self) -> None:
        found = self._so_far()
        best = int(found.photos[0])
        if found.scores[0] >= SAME_PICTURE or found.mirrored[0]:
            return
        box = self.box_in(best) if self._checks.get(best, 0) >= CONFIDENT else None
        if box is not None and np.prod(box[2:] - box[:2]) >= CLOSE_UP:
            return
        photos, guides = self._in.index.photos, [] if box is None else [best]
        details = cut_from(self._record, photos, self._by_patches(FOR_CROPS))
        if not details and (guides or not self._is_placed()):
            close_up = CloseUp(self._record.preview, photos, self._in.bank)
            details = [] if guides else close_up.among(self._by_patches(FOR_CLOSE_UPS))
            # Among a few photos, each gets votes enough to be tried.
            if guides := guides + [detail.photo for detail in details[:GUIDES]]:
                around = np.union1d(guides, self._partners_of(guides)[:STEP])
                details += cut_from(self._record, photos, around) + close_up.among(around)
        for detail in sorted(details, key=lambda detail: detail.fit):
            self._details[detail.photo] = detail
            self._checks[detail.photo] = max(self._checks.get(detail.photo, 0), FIRM)
        self._compare(np.array(list(self._details)))

    def _so_far(self) -> Ranked:
        listed = list(self._compared if self._seen else self._checks)
        photos, found = np.array(listed, int), np.zeros(len(listed), EVIDENCE)
        near = similarity(np.linalg.norm(self._in.vectors[photos] - self._vector, axis=1))
        for row, photo in enumerate(listed):
            compared = self._compared.get(photo, (np.nan,) * 3)
            found[row] = (*compared, near[row], self._checks.get(photo, 0))
        scores, mirrored = scores_of(found), np.isin(photos, list(self._mirrored))
        chances, scores = chances_of(found, scores.max(initial=0)), scores + same_light(found)
        for row in np.flatnonzero(np.isin(photos, list(self._details))).tolist():
            scores[row] = DETAIL + self._details[photos[row]].fit
        if self._record.features is not None:
            sketches = self._in.sketches[photos]
            sketches[mirrored] = sketches[mirrored, :, ::-1]
            same = same_picture(self._record.sketch, sketches)
            scores, chances = scores + SAME_PICTURE * same, np.maximum(chances, same)
        order = np.argsort(-scores, kind="stable")
        return Ranked(*(column[order] for column in (photos, scores, chances, mirrored, found)))


def check_together(queries: list[Query], nominated: list[Array], bank: Bank, device: str) -> None:
    """Their first checks in one batch, in torch. The few later ones each wait on those before."""
    photos, rows = np.unique(np.concatenate(nominated), return_inverse=True)
    slots = np.concatenate([bank.read(photos), *(query.slot for query in queries)])
    counts = list(map(len, nominated))
    own = len(photos) + np.repeat(np.arange(len(queries)), counts)
    checks = torch_helper().call(check_pairs, slots, rows, own, np.inf, device).checks
    parts = np.split(checks, np.cumsum(counts)[:-1])
    for query, photos, part in zip(queries, nominated, parts, strict=True):
        query.note_checks(photos, part)
