"""Ranks the indexed photos for one query, from the evidence that the ranker has gathered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pairpick.comparison.bank import mirror_images
from pairpick.comparison.chances import place_chances, place_measures, scores_of
from pairpick.comparison.duplicates import same_picture
from pairpick.comparison.mirrors import are_flipped, strengths
from pairpick.comparison.overlaps import box_in_second
from pairpick.comparison.patches import carried
from pairpick.comparison.places import are_related, levels_of, rival_levels
from pairpick.core.edges import encode, look_up
from pairpick.core.errors import listing
from pairpick.core.records import BY_CHANCE, CONFIDENT, FIRM, LIKELY
from pairpick.queries.close_ups import CloseUp, cut_from
from pairpick.ranking.nominate import similarity
from pairpick.ranking.query_ranker import QueryRanker, Searchable
from pairpick.runtime.commands import own_command
from pairpick.runtime.workers import Workers
from pairpick_index import Array

# A query whose best pair check reaches WELL_PLACED, or whose best chance reaches CERTAIN, needs no
# search as a close-up among all its nearest photos.
WELL_PLACED, CERTAIN = 2 * CONFIDENT, 0.95
# Once a close-up is found, the search is repeated around the best GUIDES photos that contain it,
# among up to AROUND of their partners.
GUIDES, AROUND = 3, 16
# If the overlap covers less than this share of the best photo's area, the query may be a crop of a
# neighbouring photo.
CLOSE_UP = 0.3
# How many of the nearest photos are searched for a close-up, at 0.1 ms each, and for a crop, at 1
# ms each.
FOR_CLOSE_UPS, FOR_CROPS = 1000, 300
# A photo is verified only if its pair check is this many times that of its best rival, which is the
# best-matching photo of another place.
TELLING = 1.3
# Scores for a copy of the query's picture, and for a photo that contains the query as a close-up or
# a crop. They outrank any other picture, and any other view, respectively.
SAME_PICTURE, DETAIL = 1000.0, 100.0


class Ranked(NamedTuple):
    """A query's candidate photos, best first. Each field has one entry a photo."""

    photos: Array
    scores: Array
    chances: Array  # NaN without reranking
    checks: Array
    mirrored: Array
    verified: Array  # the pair check is confident, and clearly beats the photo's rivals
    # The chance that each photo would have if the other places that match the query were not
    # indexed.
    unrivalled: Array
    related: Array  # the photo matches the query better than unrelated photos do


class Query:
    """One query and its ranked photos. `row` selects the query in a ranker that has run."""

    def __init__(
        self,
        within: Searchable,
        sketches: Array,
        usable: Array,
        ranker: QueryRanker,
        row: int,
    ) -> None:
        record = ranker.records[row]
        self._in, self._sketches, self._usable, self.record = within, sketches, usable, record
        self._vector, self._slot = ranker.vectors[row : row + 1], ranker.slots[row : row + 1]
        self._patches_of = ranker.patches_of
        self.boxes: dict[int, Array | None] = {}  # by photo, those that are known so far
        self.compared = ranker.evidence.take(ranker.evidence.edges.b == ranker.asking[row])
        self._number, (ids, distances) = (
            ranker.asking[row],
            (part[row] for part in ranker.shortlist),
        )
        self._nearest, self._near = ids[ids >= 0], similarity(distances[ids >= 0])
        # `followed` is set once the other frames of a sequence have revised the ranking.
        self.ranked, self.followed = self._in_order(), False
        if within.index.pooling and len(self.ranked.photos) and len(self._slot):
            self._find_details()

    def box_in(self, photo: int) -> Array | None:
        """Returns the box of the query's overlap in a verified photo.

        Its coordinates are fractions of that photo's sides, with the photo upright.
        """
        if photo not in self.boxes:
            self.boxes[photo] = box_in_second(self.paired_with(photo))
        return self.boxes[photo]

    def paired_with(self, photo: int) -> tuple[Array, Array]:
        """Returns the local features of the query and of a photo, and their thumbnails' sizes."""
        own, index = self._slot, self._in.index
        if self.ranked.mirrored[self.ranked.photos == photo].any():
            own = mirror_images(own, index.projection)
            own["keypoints"][..., 0] += self.record.facts["thumbnail"][0] - 1
        sizes = self.record.facts["thumbnail"], index.photos.facts["thumbnail"][photo]
        return np.r_[own, self._in.bank.read(np.array([photo]))], np.array(sizes)

    def carried_from(self, photo: int, points: Array) -> Array:
        """Where points of an indexed photo lie in the query, as in `comparison.patches.carried`."""
        if self._patches_of is None:
            return points * np.nan
        return carried(self._patches_of(photo), self._patches_of(self._number), points)

    def why_unmatched(self, least: float) -> str:
        """Explains why no answer reaches the chance `least`.

        The text ends with the best photo and its chance, so the query must have at least one ranked
        photo.
        """
        found, index = self.ranked, self._in.index
        names, sure = index.photos.names, (found.unrivalled >= least) | (found.checks >= CONFIDENT)
        together, places = self._in.places.together(alike := found.photos[sure]), [0]
        places += (row for row in range(1, len(alike)) if not together[row, places].any())
        if len(places) > 1:
            why = f"several places match it alike: {listing((names[n] for n in alike[places]), 5)}"
        elif found.related.any() or found.chances[0] >= LIKELY:
            why = "unsure"
        elif index.pooling:
            why = "no indexed photo shows this place"
        else:  # without patches, a photo by night or from another side looks unrelated too
            why = "SIFT matches it with no indexed photo"
        best = f"the best is {names[found.photos[0]]!r}, with a chance of {found.chances[0]:.2f}"
        if not index.manifest.quick:
            return f"{why}; {best}"
        completing = own_command("build-index", *index.inputs(), "-o", index.photos.folder)
        return f"{why}; {best}; this is a quick index, which finds more after `{completing}`"

    def _in_order(self) -> Ranked:
        if self.record.features is None:
            nothing = np.zeros(len(self._nearest))
            return Ranked(
                self._nearest,
                self._near,
                nothing + np.nan,
                nothing,
                nothing > 0,
                nothing > 0,
                nothing + np.nan,
                nothing == 0,
            )
        evidence = self.compared
        if self._in.index.pooling:
            evidence = evidence.take(~np.isnan(evidence["token"]))
        else:
            evidence.note(encode(self._nearest, self._number))
        photos, checks = evidence.edges.a, strengths(evidence.rows)
        index, levels = self._in.index, levels_of(evidence.rows)
        rivals = rival_levels(levels, ~self._in.places.together(photos))
        self.compared = evidence
        self.measures = place_measures(evidence.rows, rivals, self._in.impostors[photos])
        scores, chances = scores_of(evidence), place_chances(self.measures, index.calibration)
        alone = rival_levels(levels, np.zeros((len(photos),) * 2, bool))
        alone = place_measures(evidence.rows, alone, self._in.impostors[photos])
        unrivalled = place_chances(alone, index.calibration)
        verified = (checks >= CONFIDENT) & (levels[:, 1] > rivals[:, 1] + np.log(TELLING))
        if not self._in.index.pooling:
            order = np.argsort(self._nearest)
            near = look_up(self._nearest[order], self._near[order], photos)
            scores = checks * (checks >= BY_CHANCE) + near
        mirrored, sketches = are_flipped(evidence.rows), self._sketches[photos]
        sketches[mirrored] = sketches[mirrored, :, ::-1]
        same = same_picture(self.record.sketch, sketches)
        found = photos, scores + SAME_PICTURE * same, np.maximum(chances, same), checks, mirrored
        verified |= same & (checks >= CONFIDENT)
        related = are_related(evidence.rows) | same
        return best_first(Ranked(*found, verified, np.maximum(unrivalled, same), related))

    def _find_details(self) -> None:
        """Searches for the query as a crop or a close-up, and ranks any source photos first.

        A query that shows a small part of a photo shares too few features with it for the pair
        check.
        """
        found, photos = self.ranked, self._in.index.photos
        if found.scores[0] >= SAME_PICTURE or found.mirrored[0]:
            return
        box = self.box_in(best := int(found.photos[0])) if found.checks[0] >= CONFIDENT else None
        if box is not None and np.prod(box[2:] - box[:2]) >= CLOSE_UP:
            return
        nearest = self._in.finder.nearest(self._vector, FOR_CLOSE_UPS, self._usable).ids[0]
        nearest, guides = nearest[nearest >= 0], [] if box is None else [best]
        details = cut_from(self.record, photos, nearest[:FOR_CROPS])
        placed = found.checks.max() >= WELL_PLACED or found.chances.max() >= CERTAIN
        if not details and (guides or not placed):
            close_up = CloseUp(self.record.preview, photos, self._in.bank)
            details = [] if guides else close_up.among(nearest)
            # Search again around the photos found. In so small a set, each photo gets enough votes
            # to be tested.
            if guides := guides + [detail.photo for detail in details[:GUIDES]]:
                shared = self._in.links[guides].sum(0) * self._usable
                partners = np.argsort(-shared, kind="stable")[
                    : min(AROUND, np.count_nonzero(shared))
                ]
                around = np.union1d(guides, partners)
                details += cut_from(self.record, photos, around) + close_up.among(around)
        sources = {detail.photo: detail for detail in sorted(details, key=lambda d: d.fit)}
        self.boxes |= {photo: detail.box for photo, detail in sources.items()}
        # The pixels of these photos align with the query's, which is as sure as a FIRM pair check.
        rest = zip(*(part[~np.isin(found.photos, list(sources))] for part in found), strict=True)
        sure = [
            (n, DETAIL + detail.fit, 0.99, FIRM, False, True, 0.99, True)
            for n, detail in sources.items()
        ]
        self.ranked = best_first(Ranked(*map(np.array, zip(*sure, *rest, strict=True))))


def find_boxes(queries: Sequence[Query], k: int, workers: Workers) -> None:
    """Has the workers find the boxes in the verified photos among each query's first `k`."""
    wanted = [
        (query, photo)
        for query in queries
        for photo in query.ranked.photos[:k][query.ranked.verified[:k]].tolist()
        if photo not in query.boxes
    ]
    boxes = workers.map(box_in_second, (query.paired_with(photo) for query, photo in wanted))
    for (query, photo), box in zip(wanted, boxes, strict=True):
        query.boxes[photo] = box


def best_first(found: Ranked) -> Ranked:
    order = np.argsort(-found.scores, kind="stable")
    return Ranked(*(column[order] for column in found))
