"""Stand a model upright; and where GPS allows, put it in metres east, north and up."""

import math
from typing import NamedTuple

import numpy as np

from pairpick.core.results import Frame
from pairpick.geometry.earth import to_metres
from pairpick.geometry.poses import angles_between, best_rotation
from pairpick.photos.orientation import points_as_stored
from pairpick.sfm.models.model import Model, Similarity
from pairpick_index import Array

FEWEST_FIXES = 4  # any three fixes would fit
GPS_ERROR = 1.7  # metres, for a fix that doesn't state its own
# The least error that is assumed for a fix, in metres. RTK states less, but a model's camera is
# seldom as near to the antenna.
LEAST_ERROR = 0.1
# The fixes are used only if they spread over this many times their error.
WELL_BEYOND = 3.0
# A model whose median distance from its fixes is over this share of their spread gets no scale from
# them.
MOST_MISFIT = 0.25
# A fix this many times the usual distance from the middle is from somewhere else.
STRAY = 10.0
# At most this many fixes count as independent, since GPS errors last for minutes.
INDEPENDENT = 10
# The error of the up direction when sensors measure it, and when it is inferred from how people
# hold a camera.
MEASURED_ERROR, HELD_ERROR = math.radians(2), math.radians(5)
LEVEL = 0.004  # the weight of "the camera looks level" against "its x axis is level"
# Cameras in a layer thinner than this share of its width were flown at one height.
PLANAR = 0.1
FIT_FLOOR = 0.5  # metres; fixes that fit a model more closely are trusted no further
# The fixes needed to detect a bow. A surface of six terms would pass through fewer by chance.
FEWEST_FOR_BOW = 12
# A model is bowed if its bow is over this many times the fixes' error. A lower limit would take
# their slow drift for a bow.
BOWED = 5.0
UP = np.array([0.0, 0.0, 1.0])


class Facts(NamedTuple):
    """What EXIF and XMP say, for each photo of a model. NaN is for unknown."""

    orientations: Array  # (n,)
    downs: Array  # (n, 3) gravity in the frame of the upright photo, by a gimbal or a sensor
    places: Array  # (n, 3) latitude, longitude and altitude
    gps_errors: Array  # (n,) metres


class Fixes(NamedTuple):
    """Those of a model's GPS positions that spread far enough to say something."""

    rows: Array
    metres: Array  # (len(rows), 3) from the origin
    origin: Array  # latitude, longitude and altitude
    error: float  # metres
    with_heights: bool
    stated: float  # the error that the receiver stated, even if it is under LEAST_ERROR

    @property
    def by_rtk(self) -> bool:
        """Whether these are RTK fixes, whose altitude is as good as their horizontal position."""
        return self.with_heights and self.stated <= LEAST_ERROR

    @property
    def height(self) -> float:
        return float(np.median(self.metres[:, 2]))

    @property
    def spread(self) -> float:
        return float(np.sqrt(self.metres[:, :2].var(0).sum()))


class Fit(NamedTuple):
    """How a model is moved into its frame."""

    move: Similarity
    fixes: Fixes | None = None
    misses: Array = np.empty(0)  # each fix's residual after the best fit, in metres
    in_metres: bool = False
    bow: float = 0.0  # metres; see `_bow`

    @property
    def is_bowed(self) -> bool:
        return bool(self.fixes and self.bow > BOWED * self.fixes.error)

    @property
    def error(self) -> float | None:
        return root_mean_square(self.misses)

    def clearly_beats(self, frame: Frame) -> bool:
        """Whether this fit is far nearer to GPS than the same model is in its existing `frame`."""
        own, kept = self.error, frame.gps_error
        return bool(self.in_metres and own is not None and kept and kept > 2 * own + FIT_FLOOR / 2)


def root_mean_square(misses: Array) -> float | None:
    return round(float(np.sqrt(np.mean(misses**2))), 3) if len(misses) else None


def usable_fixes(facts: Facts) -> Fixes | None:
    rows = np.flatnonzero(np.isfinite(facts.places[:, 0]))
    if len(np.unique(facts.places[rows, :2], axis=0)) < FEWEST_FIXES:
        return None
    heights = facts.places[rows, 2]
    with_heights = bool(np.isfinite(heights).all() and np.ptp(heights) > 0)
    # Put all at one height, so that a missing one is not 0 m beside the others.
    if not with_heights:
        heights = np.full(len(rows), next(iter(heights[np.isfinite(heights)]), 0.0))
    places = np.column_stack([facts.places[rows, :2], heights])
    metres = to_metres(places, places[0])
    reach = np.linalg.norm(metres - np.median(metres, axis=0), axis=1)
    origin, near = places[reach.argmin()], reach <= STRAY * np.percentile(reach, 70)
    stated = float(np.median(np.nan_to_num(facts.gps_errors[rows], nan=GPS_ERROR)))
    metres = to_metres(places[near], origin)
    fixes = Fixes(rows[near], metres, origin, max(stated, LEAST_ERROR), with_heights, stated)
    return (
        fixes if near.sum() >= FEWEST_FIXES and fixes.spread > WELL_BEYOND * fixes.error else None
    )


def find_frame(model: Model, facts: Facts, gps: bool = True) -> Fit:
    axes = upright_axes(model.rotations, facts.orientations)
    if not gps or (fixes := usable_fixes(facts)) is None:
        return Fit(_standing(model, _up(axes, facts.downs)[0]))
    centres = model.centres[fixes.rows]
    # Whatever else is unknown, a line of travel is about level, and so is a flight's whole plane.
    _, extents, ways = np.linalg.svd(centres - centres.mean(0), full_matrices=False)
    up, doubt = _up(axes, facts.downs, ways[:1])
    if extents[2] < PLANAR * extents[1] and abs(ways[2] @ up) > math.cos(2 * HELD_ERROR):
        up, doubt = _up(axes, facts.downs, ways[:2])
    move, misses = _onto_gps(centres, fixes, up, doubt)
    if fixes.with_heights and not fixes.by_rtk:
        level = np.column_stack([fixes.metres[:, :2], np.full(len(centres), fixes.height)])
        without = fixes._replace(metres=level, with_heights=False)
        flat = _onto_gps(centres, without, up, doubt)
        if not _heights_hold(move(centres) - fixes.metres, flat[1], up @ move.rotation[2], doubt):
            fixes, (move, misses) = without, flat
    if np.median(misses) > MOST_MISFIT * fixes.spread:
        return Fit(_standing(model, _up(axes, facts.downs)[0]), fixes, misses)
    return Fit(move, fixes, misses, True, _bow(move(centres), fixes))


def _bow(centres: Array, fixes: Fixes) -> float:
    """Measures the bow: the height range of a quadratic surface through the vertical residuals.

    It is in metres. It is 0 unless that surface explains most of the residuals, which it does not
    for noisy fixes.
    """
    if not fixes.with_heights or len(centres) < FEWEST_FOR_BOW:
        return 0.0
    (x, y), misses = (fixes.metres[:, :2] / fixes.spread).T, (centres - fixes.metres)[:, 2]
    terms = np.column_stack([x**0, x, y, x * x, x * y, y * y])
    smooth = terms @ np.linalg.lstsq(terms, misses)[0]
    return float(np.ptp(smooth)) if np.std(misses - smooth) < np.std(misses) / 2 else 0.0


def _heights_hold(offsets: Array, flat_misses: Array, upright: float, doubt: float) -> bool:
    """Whether the GPS altitudes can be trusted.

    Altitude is the weakest part of a fix: it drifts, and jumps at a new take-off. The (n, 3)
    residuals `offsets` and the cosine `upright` come from the fit that uses the altitudes.
    """
    across = max(float(np.median(np.linalg.norm(offsets[:, :2], axis=1))), FIT_FLOOR)
    if np.median(flat_misses) > 2 * across:  # then it is the up direction that was guessed wrongly
        return True
    overrules = doubt == MEASURED_ERROR and upright < math.cos(doubt)
    return bool(np.percentile(np.abs(offsets[:, 2]), 75) <= 2 * across) and not overrules


def gps_misses(model: Model, facts: Facts, origin: Array) -> Array:
    """Returns each usable fix's residual in metres, for a model already in metres from `origin`."""
    if (fixes := find_frame(model, facts).fixes) is None:
        return np.empty(0)
    misses = model.centres[fixes.rows] - to_metres(np.nan_to_num(facts.places[fixes.rows]), origin)
    return np.linalg.norm(misses[:, : 3 if fixes.with_heights else 2], axis=1)


def upright_axes(rotations: Array, orientations: Array) -> Array:
    """(n, 3, 3): each upright photo's right, down and ahead, in the model's frame."""
    corners = np.array([[0.0, 0.0], [1, 0], [0, 1]])
    stored = np.array([points_as_stored(corners, turn) for turn in orientations.tolist()])
    return np.concatenate([(stored[:, 1:] - stored[:, :1]) @ rotations[:, :2], rotations[:, 2:]], 1)


def _unit(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) + 1e-12)


def _up(axes: Array, downs: Array, level: Array | None = None) -> tuple[Array, float]:
    """Estimates the up direction in the model's frame, and its uncertainty in radians.

    `level` has any directions that are known to be horizontal.
    """
    measured = -np.einsum("ni,nij->nj", downs, axes)[np.isfinite(downs[:, 0])]
    if len(measured) >= len(axes) / 2:
        up = _unit(np.median(measured, axis=0))
        # True tags point one way in the model, however the cameras turn. Some drones write the same
        # angles whatever the gimbal does.
        if np.median(off := angles_between(measured, up)) < 2 * MEASURED_ERROR:
            return _unit(measured[off <= 2 * np.median(off) + 1e-6].mean(0)), MEASURED_ERROR
    # People tilt a camera up and down, but keep its x axis level.
    right, (top, back), weights = axes[:, 0], -axes[:, 1:].mean(0), np.ones(len(axes))
    usual = _unit(top if np.linalg.norm(top) > 0.5 else back)
    leaning = LEVEL * (np.eye(3) - np.outer(usual, usual))
    leaning += 0 if level is None else 10 * LEVEL * level.T @ level
    for _ in range(5):
        up = np.linalg.eigh((right.T * weights) @ right / weights.sum() + leaning)[1][:, 0]
        weights = 1 / (1 + (right @ up / (2 * HELD_ERROR)) ** 2)
    return up * (1 if up @ (top + 0.3 * back) > 0 else -1), HELD_ERROR


def _standing(model: Model, up: Array) -> Similarity:
    """Returns the move that stands a model upright, and keeps its scale.

    It centres the cameras on the origin, with their longest extent along x.
    """
    middle = model.centres.mean(0)
    level = np.linalg.svd(up[None])[2][1:]
    along = np.linalg.svd((model.centres - middle) @ level.T, full_matrices=False)[2][0] @ level
    ahead = np.cross(up, along) @ model.rotations[:, 2].sum(0)
    along = along if ahead > 0 else -along  # so that the cameras look along +y, away from the front
    rotation = np.array([along, np.cross(up, along), up])
    return Similarity(1.0, rotation, -rotation @ middle)


def _onto_gps(centres: Array, fixes: Fixes, up: Array, doubt: float) -> tuple[Similarity, Array]:
    """Fits a similarity from the camera centres to the fixes, robustly, and gives its residuals.

    `up` counts as one more measurement, which fixes the roll about a straight path.
    """

    def fit(weights: Array, error: float) -> tuple[Similarity, Array]:
        weights = weights / weights.sum()
        source, target = centres - weights @ centres, fixes.metres - weights @ fixes.metres
        flat = source if fixes.with_heights else source - np.outer(source @ up, up)
        spreads = [weights @ (side**2).sum(1) + 1e-18 for side in (flat, target)]
        evidence = min(len(weights), INDEPENDENT) * weights[:, None] * target / error**2
        scaled = flat * math.sqrt(spreads[1] / spreads[0])
        rotation = best_rotation(np.r_[scaled, [up]], np.r_[evidence, [UP / doubt**2]])
        # Photos from a kite fool the guess of up. If the fixes cover an area, they then decide
        # alone.
        width = np.linalg.svd(target * np.sqrt(weights)[:, None], compute_uv=False)[1]
        if fixes.with_heights and width > 4 * error and up @ rotation[2] < math.cos(4 * doubt):
            rotation = best_rotation(scaled, evidence)
        scale = max(weights @ (flat @ rotation.T * target).sum(1) / spreads[0], 1e-9)
        move = Similarity(scale, rotation, weights @ (fixes.metres - scale * centres @ rotation.T))
        misses = (move(centres) - fixes.metres)[:, : 3 if fixes.with_heights else 2]
        return move, np.linalg.norm(misses, axis=1)

    random, rows = np.random.default_rng(0), np.arange(len(centres))
    samples = (np.isin(rows, random.choice(rows, FEWEST_FIXES, replace=False)) for _ in range(40))
    starts = (fit(sample.astype(float), fixes.error) for sample in samples)
    move, misses = min(starts, key=lambda start: np.median(start[1]))
    for _ in range(6):
        usual = max(float(np.median(misses)), 1e-3)
        move, misses = fit(1 / (1 + (misses / (4 * usual)) ** 4), max(usual, FIT_FLOOR))
    return move, misses


def onto_cameras(model: Model, rows: Array, old: Model, old_rows: Array) -> Similarity | None:
    """Returns the similarity that aligns a model's cameras `rows` with `old_rows` of an older one.

    Returns None if they do not fit.
    """
    new, former, weights = model.centres[rows], old.centres[old_rows], np.ones(len(rows))
    for _ in range(8):
        weights /= weights.sum()
        # Take the rotation from the cameras' axes, which works even if they lie in a straight line.
        axes = model.rotations[rows].reshape(-1, 3), old.rotations[old_rows].reshape(-1, 3)
        rotation = best_rotation(axes[0] * weights.repeat(3)[:, None], axes[1])
        source, target = (new - weights @ new) @ rotation.T, former - weights @ former
        scale = math.sqrt(weights @ (target**2).sum(1) / (weights @ (source**2).sum(1) + 1e-18))
        move = Similarity(scale, rotation, weights @ (former - scale * new @ rotation.T))
        misses = np.linalg.norm(move(new) - former, axis=1)
        weights = 1 / (1 + (misses / (2 * np.median(misses) + 1e-12)) ** 2)
    return move if np.median(misses) < MOST_MISFIT * np.sqrt(former.var(0).sum()) else None
