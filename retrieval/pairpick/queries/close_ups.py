"""Find a close-up or a crop as a small part of an indexed photo.

Such a part holds only a handful of the photo's features, too few for the pair check. So the query's
largest-scale features vote for where it might lie, and each guess is tested by aligning the two
previews (the small JPEGs that records hold). A crop that was neither resized nor recoloured is
found by template matching, which needs no features and so works even in the sky.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.comparison.bank import UNIT, Bank
from pairpick.core.records import Record
from pairpick.photos.boxes import SQUARE, bounds
from pairpick.photos.features import find_features, resized
from pairpick.photos.orientation import upright_size
from pairpick.photos.projection import unit_vectors
from pairpick.store.catalog import Photos
from pairpick_index import Array
from pairpick_index.search import search

# How many of the query's features vote, and for how many nearest neighbours each one votes. More
# add only noise.
VOTERS, VOTES = 96, 16
# The range of scales from the query's preview to an indexed thumbnail that is searched. The pair
# check already finds a query that appears larger.
SCALES = 0.1, 1.0
# How many photos are tested by alignment, those with the most votes first. Each costs a millisecond
# or two.
TRIED = 16
# The sigma of the high-pass filter, in preview pixels. Shading that is coarser than this looks
# alike in unrelated photos.
BLUR = 2.5
# The noise floor in grey levels. Contrast normalisation does not amplify fainter texture.
NOISE = 2.0
# Two unrelated edges can correlate well, but they do so equally when one slides along the other. So
# an alignment is scored by its peak: how far the correlation drops under a shift of ASIDE pixels.
# The peak must reach LEAST_PEAK, and peak × sqrt(overlapping pixels) must reach SURE.
ASIDE, LEAST_PEAK, SURE = 3, 0.2, 8.7
# The most shear plus stretch that the affine alignment may have. With more, it can make anything
# fit.
MOST_BENT = 0.3
# The largest crop that is searched for, as a share of a photo's area. The pair check finds larger
# ones.
CROP = 0.3
# The largest RMS difference between a crop and its source, as a share of the crop's contrast. It
# allows for the previews' JPEG compression.
CROP_ERROR = 0.4


class Detail(NamedTuple):
    photo: int
    # The quality of the alignment. It is higher for the photo that a crop was cut from than for the
    # next frame.
    fit: float
    box: Array  # x0, y0, x1, y1, as fractions of the upright photo's sides


def _pixels(preview: bytes, mode: int = cv2.IMREAD_GRAYSCALE) -> Array:
    return cv2.imdecode(np.frombuffer(preview, np.uint8), mode)


def _goes_round(sizes: Array) -> Array:
    """Marks which (..., 2) sizes are 2:1, the shape of a 360° panorama.

    This is only a first test; the alignment of the pixels decides the rest.
    """
    return np.abs(sizes[..., 0] / sizes[..., 1] - 2) < 0.02


def _fine(grey: Array) -> Array:
    """High-pass filters an image, and normalises its local contrast.

    Without the normalisation, one strong edge would correlate with any other.
    """
    fine = grey - cv2.GaussianBlur(grey.astype(np.float32), (0, 0), BLUR)
    return fine / np.sqrt(cv2.GaussianBlur(fine**2, (0, 0), BLUR) + NOISE**2)


def cut_from(record: Record, photos: Photos, members: Array) -> list[Detail]:
    """Finds the photo among `members` from which the record's photo was cropped, if any."""
    own = upright_size(tuple(record.facts["size"].tolist()), int(record.facts["orientation"]))
    facts, crop, found = photos.facts[members], _pixels(record.preview, cv2.IMREAD_COLOR), []
    shares = own / np.where(
        facts["orientation"][:, None] > 4, facts["size"][:, ::-1], facts["size"]
    )
    able = (shares.prod(1) <= CROP) & (shares.max(1) <= 1) & (shares.min(1) >= 0.06)
    members, shares = members[able], shares[able]
    for photo, share, preview in zip(members, shares, photos.previews(members), strict=True):
        whole = _pixels(preview, cv2.IMREAD_COLOR)
        small = resized(crop, tuple(np.maximum(share * whole.shape[1::-1], 1).round().astype(int)))
        errors = cv2.matchTemplate(whole, small, cv2.TM_SQDIFF)
        least, _, corner, _ = cv2.minMaxLoc(errors)
        found.append((least / small.size, int(photo), whole, share, corner))
    details = []
    for _, photo, whole, share, corner in sorted(found, key=lambda guess: guess[0])[:4]:
        # Refine at four times the resolution, since a crop's edges lie between preview pixels.
        size, start = np.array(whole.shape[1::-1]), np.maximum(np.array(corner) - 2, 0)
        (left, top), (right, bottom) = start, (start + share * size + 5).astype(int)
        around = cv2.resize(whole[top:bottom, left:right], None, fx=4, fy=4)
        small = resized(crop, tuple((4 * share * size).round().astype(int)))
        around, small = (cv2.GaussianBlur(p.astype("f4"), (0, 0), 4) for p in (around, small))
        least, _, corner, _ = cv2.minMaxLoc(cv2.matchTemplate(around, small, cv2.TM_SQDIFF))
        error = np.sqrt(max(least, 0) / small.size) / (np.sqrt(small.var((0, 1)).mean()) + 1e-6)
        if error <= CROP_ERROR:
            low = (start + np.array(corner) / 4) / size
            details.append(Detail(photo, 2 - float(error), np.r_[low, low + share].clip(0, 1)))
    return details


class CloseUp:
    def __init__(self, preview: bytes, photos: Photos, bank: Bank) -> None:
        self._grey, self._photos, self._bank = _pixels(preview), photos, bank
        keypoints, descriptors = find_features(self._grey)
        coarsest = np.argsort(-keypoints[:, 2], kind="stable")[:VOTERS]
        self._keypoints = keypoints[coarsest]
        self._vectors = UNIT * unit_vectors(descriptors[coarsest], bank.projection)

    def among(self, members: Array) -> list[Detail]:
        """Returns the photos among `members` that surely contain the close-up, best first."""
        guesses = list(self._guesses(members)) if len(self._vectors) and len(members) else []
        previews = self._photos.previews(np.array([guess[0] for guess in guesses], int))
        found = (self._tested(_pixels(p), *g) for p, g in zip(previews, guesses, strict=True))
        return sorted(filter(None, found), key=lambda detail: -detail.fit)

    def _guesses(self, members: Array) -> Iterator[tuple[int, complex, complex]]:
        """Yields the best-voted photos, each with a similarity transform as two complex numbers.

        In (photo, z, shift), z × point + shift takes a point of the query's preview to its place in
        that photo's thumbnail.
        """
        slots = self._bank.read(members)
        owner, row = np.nonzero(np.arange(slots["keypoints"].shape[1]) < slots["count"][:, None])
        if len(owner) < VOTES:
            return
        theirs = slots["descriptors"][owner, row].astype(np.float32)
        ids, distances = search(theirs, self._vectors, VOTES, "exact").neighbours
        weight = ((distances[:, -1:] ** 2 - distances**2) / (2 * UNIT**2) + 0.01).ravel()
        owner, row = owner[ids.ravel()], row[ids.ravel()]
        a, b = self._keypoints.repeat(VOTES, 0), slots["keypoints"][owner, row]
        # A query may look across a panorama's seam. So the votes in the panorama's left half are
        # repeated beyond its right edge.
        sizes = self._photos.facts["thumbnail"][members[owner]]
        again = np.flatnonzero(_goes_round(sizes) & (b[:, 0] < sizes[:, 0] / 2))
        a, b, owner, weight = (np.r_[part, part[again]] for part in (a, b, owner, weight))
        b[len(b) - len(again) :, 0] += sizes[again, 0]
        z = b[:, 2] / a[:, 2] * np.exp(1j * (b[:, 3] - a[:, 3]))
        kept = (SCALES[0] < abs(z)) & (abs(z) < SCALES[1])
        a, b = a[kept, :2] @ [1, 1j], b[kept, :2] @ [1, 1j]
        z, owner, middle = z[kept], owner[kept], complex(*self._grey.shape[::-1]) / 2
        centre, (i, j) = b + z * (middle - a), np.nonzero(owner[:, None] == owner)
        alike = (abs(centre[i] - centre[j]) < 0.3 * abs(z[j] * middle)) & (
            abs(z[i] / z[j] - 1) < 0.4
        )
        i, j = i[alike], j[alike]
        order = np.argsort(-np.bincount(i, weight[kept][j], len(z)), kind="stable")
        for vote in order[np.sort(np.unique(owner[order], return_index=True)[1])[:TRIED]]:
            own = j[i == vote]
            spread_a, spread_b = a[own] - a[own].mean(), b[own] - b[own].mean()
            # Fit scale and rotation by least squares. The keypoints' own sizes and angles act as a
            # prior, with the weight of two points 20 pixels apart.
            fitted = (np.vdot(spread_a, spread_b) + 200 * z[own].mean()) / (
                np.vdot(spread_a, spread_a).real + 200
            )
            yield int(members[owner[vote]]), fitted, b[own].mean() - fitted * a[own].mean()

    def _tested(self, preview: Array, photo: int, z: complex, shift: complex) -> Detail | None:
        thumbnail, frame = self._photos.facts["thumbnail"][photo], preview.shape[::-1]
        shrink, half = frame[0] / thumbnail[0], 0.5 + 0.5j
        if _goes_round(thumbnail):
            preview = np.tile(preview, 2)
            middle = z * complex(*self._grey.shape[::-1]) / 2 + shift
            # Keep the view clear of both edges of the doubled panorama.
            shift += thumbnail[0] * (middle.real < thumbnail[0] / 2)
        scale, turn = abs(z) * shrink, z / abs(z)
        if scale * min(self._grey.shape) < 10:
            return None
        small = cv2.resize(self._grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        origin = (z * half * (1 / scale - 1) + shift + half) * shrink - half
        warp = np.array([[turn, 1j * turn, origin]])
        warp = np.concatenate([warp.real, warp.imag]).astype(np.float32)
        with suppress(cv2.error):  # raised when the ECC alignment does not converge
            steps = cv2.TERM_CRITERIA_COUNT + cv2.TERM_CRITERIA_EPS, 12, 1e-3
            part, whole = _fine(small), _fine(preview)
            warp = cv2.findTransformECC(part, whole, warp, cv2.MOTION_AFFINE, steps, None, 1)[1]
            corners = (SQUARE * small.shape[::-1] - 0.5) @ warp[:, :2].T + warp[:, 2] + 0.5
            (xx, xy), (yx, yy) = warp[:, :2]
            warp[:, 2] -= ASIDE * warp[:, :2].sum(1)
            size = np.array(small.shape[::-1]) + 2 * ASIDE
            around = cv2.warpAffine(
                whole, warp, size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
            )
            moved = cv2.matchTemplate(around, part, cv2.TM_CCORR_NORMED)
            correlation = moved[ASIDE, ASIDE]
            peak = correlation - max(0, moved[[0, -1]].max(), moved[:, [0, -1]].max())
            pixels = np.count_nonzero(around[ASIDE:-ASIDE, ASIDE:-ASIDE]) * min(
                1, xx * yy - xy * yx
            )
            bent = abs(xx - yy) + abs(xy + yx)
            if peak >= LEAST_PEAK and peak**2 * pixels >= SURE**2 and bent <= MOST_BENT:
                box = bounds(corners / frame)
                # A box that crosses a panorama's seam is cut down to its larger part.
                box[::2] -= box[::2].mean() > 1
                box = box.clip(0, 1)
                # The source photo aligns without shear or stretch, whereas a view from a step away
                # needs some. So subtracting `bent` ranks the source first.
                return Detail(photo, float(correlation - bent), box)
        return None
