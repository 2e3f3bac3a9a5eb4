"""Run COLMAP's mapper and its bundle adjustment. What needs pycolmap runs in a helper process."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.colmap.database import PAIR_FACTOR, TriedPair, TwoViewGeometry, open_database, pair_id
from pairpick.colmap.model import quiet_pycolmap
from pairpick.core.errors import warn
from pairpick.core.results import Progress
from pairpick.runtime.helper import tell_parent
from pairpick.runtime.outputs import scratch_folder
from pairpick.sfm.backend.arrays import as_arrays, from_arrays
from pairpick.sfm.backend.writing import working_copy, write_database
from pairpick.sfm.models.model import Model
from pairpick.sfm.models.rigs import fit_rig
from pairpick_index import Array

# The largest reprojection error of an observation that is kept, in pixels at the resolution of
# feature extraction.
MOST_ERROR = 2.5
# The least triangulation angle of a model's initial pair, in degrees, as in COLMAP.
FIRST_ANGLE = 16.0
# The scale of the Cauchy loss in the final bundle adjustments, in pixels at the resolution of
# feature extraction. Larger errors count less and less.
LOSS_SCALE = 0.5
# The global mapper positions the cameras from GLOBAL_TRACKS tracks a photo, each of at most
# GLOBAL_VIEWS views. Its time grows with the first, and with the square of the second. The bundle
# adjustment after it uses every point.
GLOBAL_TRACKS, GLOBAL_VIEWS = 40, 20
# An exact step of bundle adjustment costs the square of each track's length. If the typical track
# is longer than LONG_TRACKS, or there are over MOST_EXACT photos, an iterative solver is used. Its
# steps are approximate, and straighten a bowed model less well.
LONG_TRACKS, MOST_EXACT = 30, 10_000
# Each step that COLMAP's mappers share among threads is a race: the first thread to find a starting
# pair stops the others, RANSAC keeps what any has found so far, and Ceres adds up in the order that
# they finish. So only one thread gives the same model every time.
THREADS = 1


@dataclass(frozen=True)
class Job:
    project: Path
    pairs: Sequence[int]  # COLMAP's ids of the pairs to use
    photos: int
    seed: int
    # The size of a pixel at the resolution of feature extraction, in pixels of the files.
    pixel: float | None = None
    focals_held: bool = False
    lenses_held: bool = False  # distortion is fixed too, since the user has calibrated the lenses
    rig_held: bool = False  # the cameras' poses within the rig are fixed at the user's
    first_angle: float = FIRST_ANGLE
    first_pair: tuple[int, ...] = ()  # the image ids of the initial pair; if empty, COLMAP chooses
    ahead: bool = False  # the initial pair may be in forward motion, which COLMAP avoids
    # The 2D-3D inliers that a photo needs to be registered. The default is COLMAP's.
    fewest_points: int = 30
    # Position priors: rows of the model, their GPS fixes in its frame, and the fixes' error. A
    # robust loss soon discounts the fixes that are far off.
    gps: tuple[Array, Array, float] | None = None
    # Whether the principal points are refined too, which only good GPS fixes allow.
    centres_free: bool = False
    # The poses and intrinsics come from another program, so only points are triangulated.
    cameras_held: bool = False

    @property
    def ends(self) -> Array:
        """(2, pairs) the ids of each pair's images."""
        return np.array(np.divmod(np.array(self.pairs, np.int64), PAIR_FACTOR))


def _options(pycolmap: Any, job: Job) -> Any:
    """Returns options for COLMAP's incremental mapper, with less bundle adjustment than its own."""
    options = pycolmap.IncrementalPipelineOptions(
        random_seed=job.seed,
        num_threads=THREADS,
        extract_colors=False,
        ba_refine_focal_length=not (job.focals_held or job.lenses_held),
        ba_refine_extra_params=not job.lenses_held,
        ba_refine_principal_point=job.centres_free,
        ba_refine_sensor_from_rig=not job.rig_held,
        # The whole model is adjusted each time it grows by this factor (COLMAP: 1.1). Larger is
        # quicker, and lets more drift build up.
        ba_global_frames_ratio=1.4,
        ba_global_points_ratio=1.4,
        # The rest stop each adjustment once it gains little; a later one takes up what is left.
        ba_global_max_refinements=2,
        ba_global_function_tolerance=1e-4,
        ba_local_max_refinements=1,
        ba_local_max_num_iterations=8,
        ba_local_function_tolerance=1e-3,
    )
    options.mapper.init_min_tri_angle = job.first_angle
    options.mapper.abs_pose_min_num_inliers = job.fewest_points
    # COLMAP would try this pair for every further model too, so only one model is made.
    if job.first_pair:
        options.init_image_id1, options.init_image_id2 = job.first_pair
        options.multiple_models, options.init_num_trials = False, 1
    if job.cameras_held:
        options.triangulation.ignore_two_view_tracks = False
        options.max_extra_param = np.inf  # COLMAP would take a strong calibrated term for a fault
    if job.ahead:
        options.mapper.init_max_forward_motion = 1.0
    if job.pixel:  # COLMAP's limits are in the files' pixels, however large those are
        limit = max(4.0, MOST_ERROR * job.pixel)
        options.mapper.filter_max_reproj_error = options.mapper.init_max_error = limit
        options.mapper.abs_pose_max_error = 3 * limit
        options.triangulation.merge_max_reproj_error = limit
        options.triangulation.complete_max_reproj_error = limit
    return options


@contextmanager
def _working(job: Job, beside: Path | None = None) -> Iterator[tuple[Any, Path]]:
    """Yields pycolmap, and a copy of the database for it in a scratch folder."""
    with quiet_pycolmap() as pycolmap, scratch_folder(beside or job.project) as scratch:
        working_copy(job.project, copy := scratch / "mapping.db", pairs=job.pairs)
        yield pycolmap, copy


def _map(
    pycolmap: Any, copy: Path, job: Job, options: Any, start: Model | None = None
) -> list[Any]:
    placed, given = count(1 + len(start or ())), copy.parent / "start"
    with open_database(copy) as database:  # COLMAP places a rig's whole shot in one step
        cameras = max((len(rig.poses) for rig in database.rigs()), default=1)

    def tell(shots: int = 1) -> None:
        steps = shots * cameras
        tell_parent("Mapping", min(job.photos, max(next(placed) for _ in range(steps))), job.photos)

    if start:
        given.mkdir()
        from_arrays(pycolmap, start, job.project).write(given)
        options.load_all_images = True
    found = pycolmap.incremental_mapping(
        copy,
        copy.parent,
        copy.parent / "mapped",
        options,
        input_path=given if start else "",
        initial_image_pair_callback=lambda: tell(2),
        next_image_callback=tell,
    )
    models, held = [], set[int]()
    for model in sorted(found.values(), key=lambda model: -model.num_reg_images()):
        # A model that adds no photo to the larger ones is only a false start.
        if not held.issuperset(model.reg_image_ids()):
            models.append(model)
            held.update(model.reg_image_ids())
    return models


def map_pairs(job: Job, start: Model | None = None) -> list[Model]:
    """Runs the incremental mapper, from `start` if given. Returns the models, largest first."""
    with _working(job) as (pycolmap, copy):
        _numbered(job, copy)
        models = _map(pycolmap, copy, job, _options(pycolmap, job), start)
        return [as_arrays(model, copy.parent) for model in models]


def map_globally(job: Job) -> list[Model]:
    """Runs COLMAP's global mapper, which solves for all cameras at once.

    Its time grows only linearly with the photos. Some of the photos that it registers may observe
    no point.
    """
    with _working(job) as (pycolmap, copy):
        _numbered(job, copy)
        options = pycolmap.GlobalPipelineOptions(
            random_seed=job.seed, num_threads=THREADS, multiple_models=False
        )
        own = options.mapper
        own.track_required_tracks_per_view = GLOBAL_TRACKS
        own.track_max_num_views_per_track = GLOBAL_VIEWS
        own.skip_retriangulation, own.ba_num_iterations = True, 1
        own.bundle_adjustment.refine_focal_length = not (job.focals_held or job.lenses_held)
        own.bundle_adjustment.refine_extra_params = not job.lenses_held
        own.bundle_adjustment.ceres.solver_options.max_num_iterations = 15
        own.bundle_adjustment.ceres.loss_function_scale = job.pixel or 1
        found = pycolmap.ReconstructionManager()
        tell_parent("Mapping", 0, job.photos)
        with pycolmap.Database.open(copy) as database:
            pipeline = pycolmap.GlobalPipeline(options, database, found)
            # COLMAP calls back only once the cameras are positioned, about halfway through.
            pipeline.add_callback(
                pycolmap.GlobalPipelineCallback.MODEL_UPDATE_CALLBACK,
                lambda: tell_parent("Mapping", job.photos // 2, job.photos),
            )
            pipeline.run()
        if not found.size() or not found.get(0).num_points3D():
            return []
        model = as_arrays(found.get(0), copy.parent)

    def tell(_: str, done: int, total: int) -> None:
        tell_parent("Mapping", job.photos * (total + done) // (2 * total), job.photos)

    return [triangulate(job, model, [], None, tell)]


def map_into(job: Job, images: Path, folder: Path) -> list[Model]:
    """Maps a user's own database, and writes the models to `folder` as COLMAP made them.

    They keep any rigs that the database has.
    """
    with _working(job, folder) as (pycolmap, copy):
        models = _map_with_rigs(pycolmap, copy, job)
        for number, model in enumerate(models):
            model.extract_colors_for_all_images(images)
            (folder / str(number)).mkdir()
            model.write(folder / str(number))
        return [as_arrays(model, copy.parent) for model in models]


def _map_with_rigs(pycolmap: Any, copy: Path, job: Job) -> list[Any]:
    """Maps a database whose rigs may lack their cameras' relative poses.

    COLMAP can't map such a rig, so the poses are estimated from a first model made without it.
    """
    options = _options(pycolmap, job)
    with open_database(copy) as database:
        rigs, camera_of = database.rigs(), database.camera_ids()
    if not (unposed := [rig for rig in rigs if np.isnan(rig.poses).any()]):
        return _map(pycolmap, copy, job, options)
    (loose := copy.parent / "loose" / copy.name).parent.mkdir()
    shutil.copyfile(copy, loose)
    with write_database(loose) as database:
        database.set_rigs([rig for rig in rigs if np.isfinite(rig.poses).all()])
    if not (free := _map(pycolmap, loose, job, options)):
        return []
    model, row_of = as_arrays(free[0], loose.parent), np.full(max(camera_of) + 1, -1)
    row_of[model.images] = np.arange(len(model))
    poses: dict[int, Array] = {}
    for rig in unposed:
        if fitted := fit_rig(model, row_of, rig.shots, {}):
            keys = [camera_of[image] for image in fitted.shots.max(0).tolist()]
            poses |= (
                dict(zip(keys, fitted.poses, strict=True)) if len(keys) == len(rig.poses) else {}
            )
    with pycolmap.Database.open(copy) as database:
        for own in database.read_all_rigs():
            for sensor in [sensor for sensor in own.non_ref_sensors if sensor.id in poses]:
                own.set_sensor_from_rig(sensor, pycolmap.Rigid3d(poses[sensor.id][:3]))
            database.update_rig(own)
    rigged = _map(pycolmap, copy, job, options)
    if rigged and rigged[0].num_reg_images() >= len(model):
        return rigged
    warn("The photos don't show the poses that the rig lacks, so each was placed by itself.")
    return free


def _numbered(job: Job, copy: Path, matches: Sequence[TwoViewGeometry] = ()) -> None:
    """Prepares the database `copy`, so COLMAP numbers rigs and frames as `from_arrays` does."""
    with write_database(copy) as database:
        # COLMAP fails on a rig that is in none of the pairs.
        database.set_rigs([rig for rig in database.rigs() if np.isin(rig.shots, job.ends).any()])
        for geometry in matches:
            database.add_geometry(geometry)


@contextmanager
def _extending(
    job: Job, model: Model, matches: Sequence[TwoViewGeometry] = ()
) -> Iterator[tuple[Any, Any, Any, Path]]:
    """Yields pycolmap, a mapper that has the model loaded, its options, and a scratch folder."""
    with _working(job) as (pycolmap, copy):
        _numbered(job, copy, matches)
        with pycolmap.Database.open(copy) as database:
            cache = pycolmap.DatabaseCache.create(database, {"load_all_images": True})
        mapper = pycolmap.IncrementalMapper(cache)
        mapper.begin_reconstruction(from_arrays(pycolmap, model, job.project))
        yield pycolmap, mapper, _options(pycolmap, job), copy.parent


def _within_reach(
    job: Job, model: Model, old: Array, matches: Sequence[TwoViewGeometry] = ()
) -> tuple[Job, Model, Model]:
    """Narrows the work to what the images outside `old` can affect.

    Returns the job with only those images' pairs, the model with the points that those pairs reach,
    and the model with the other points. So a few photos join a large model at little more than
    their own cost.
    """
    if model.shots is not None:  # with a rig, COLMAP needs the pairs of the whole model
        return job, *model.parted(np.ones(len(model.points), bool))
    pairs = set(np.array(job.pairs, np.int64)[~np.isin(job.ends, old).all(0)].tolist())
    with open_database(job.project) as database:
        tried = [pair for pair in database.tried_pairs() if pair_id(pair.id_a, pair.id_b) in pairs]
    found: list[TriedPair | TwoViewGeometry] = [*tried, *matches]
    ends = [pair.inliers + (np.array([pair.id_a, pair.id_b]) << 32) for pair in found]
    seen, images = model.observations, model.images[model.observations.photo]
    reached = np.isin(images << 32 | seen.keypoint, np.concatenate([np.empty((0, 2), int), *ends]))
    near = np.isin(np.arange(len(model.points)), seen.point[reached | ~np.isin(images, old)])
    return replace(job, pairs=sorted(pairs)), *model.parted(near)


def register(job: Job, model: Model) -> Model:
    """Registers any further photos that it can. The model's own cameras stay as they are."""
    job, model, rest = _within_reach(job, model, model.images)
    with _extending(job, model) as (_, mapper, options, scratch):
        options.fix_existing_frames, options.constant_cameras = True, set(model.cameras)
        options.ba_refine_sensor_from_rig = False
        limits, triangulation = options.get_mapper(), options.get_triangulation()
        while image := next(
            (
                n
                for n in mapper.find_next_images(limits, False)
                if mapper.register_next_image(limits, n)
            ),
            None,
        ):
            mapper.triangulate_image(triangulation, image)
            adjustment = options.get_local_bundle_adjustment()
            mapper.iterative_local_refinement(1, 0.001, limits, adjustment, triangulation, image)
            tell_parent("Mapping", mapper.reconstruction.num_reg_images(), job.photos)
        return as_arrays(mapper.reconstruction, scratch).with_points_of(rest)


def triangulate(
    job: Job,
    model: Model,
    matches: Sequence[TwoViewGeometry],
    new: Array | None,
    progress: Progress = tell_parent,
) -> Model:
    """Triangulates the points that further `matches` give, and then runs bundle adjustment.

    Given an (n,) mask `new`, only the marked photos get new points, and only their poses change.
    """
    rest = None
    if new is not None:
        job, model, rest = _within_reach(job, model, model.images[~new], matches)
    with _extending(job, model, matches) as (pycolmap, mapper, options, scratch):
        limits, triangulation = options.get_mapper(), options.get_triangulation()
        images = (model.images if new is None else model.images[new]).tolist()
        for done, image in enumerate(images):
            progress("Adding points", done, len(images))
            mapper.triangulate_image(triangulation, image)
        mapper.complete_and_merge_tracks(triangulation)
        mapper.filter_points(limits)
        if not job.cameras_held:
            _adjust(pycolmap, job, model, mapper.reconstruction, _robust(pycolmap, job), new)
            mapper.filter_points(limits)
        progress("Adding points", len(images), len(images))
        found = as_arrays(mapper.reconstruction, scratch)
        return found if rest is None else found.with_points_of(rest)


def _robust(pycolmap: Any, job: Job, iterations: int = 15) -> Any:
    adjustment = _options(pycolmap, job).get_global_bundle_adjustment()
    adjustment.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    adjustment.ceres.loss_function_scale = LOSS_SCALE * (job.pixel or 1)
    adjustment.ceres.solver_options.max_num_iterations = iterations
    adjustment.ceres.solver_options.function_tolerance = 3e-4
    return adjustment


def adjust(job: Job, model: Model) -> Model:
    """Runs bundle adjustment alone, with the distortion fixed."""
    with quiet_pycolmap() as pycolmap, scratch_folder(job.project) as scratch:
        built, adjustment = from_arrays(pycolmap, model, job.project), _robust(pycolmap, job, 30)
        adjustment.refine_extra_params = False
        _adjust(pycolmap, job, model, built, adjustment)
        return as_arrays(built, scratch)


def adjust_to_gps(job: Job, model: Model) -> Model:
    """Runs bundle adjustment with GPS position priors.

    Bowing adds so little reprojection error that it takes many small steps to straighten a model.
    """
    with quiet_pycolmap() as pycolmap, scratch_folder(job.project) as scratch:
        built, adjustment = from_arrays(pycolmap, model, job.project), _robust(pycolmap, job, 25)
        adjustment.ceres.solver_options.function_tolerance = 5e-5
        _adjust(pycolmap, job, model, built, adjustment)
        return as_arrays(built, scratch)


def _adjust(
    pycolmap: Any, job: Job, model: Model, built: Any, adjustment: Any, new: Array | None = None
) -> None:
    config, solver = pycolmap.BundleAdjustmentConfig(), adjustment.ceres
    lengths = [point.track.length() for point in islice(built.points3D.values(), 0, None, 16)]
    long = np.dot(lengths, lengths) > LONG_TRACKS * sum(lengths)
    solver.max_num_images_direct_sparse_cpu_solver = 100 if long else MOST_EXACT
    solver.solver_options.max_linear_solver_iterations = 30
    for image in (model.images if new is None else model.images[new]).tolist():
        config.add_image(image)
    for key in _unplaceable(model):
        config.set_constant_sensor_from_rig_pose(built.cameras[key].sensor_id)
    if new is not None:
        # The other photos' observations of these points then count, with their cameras held.
        for image in model.images[new].tolist():
            for keypoint in built.images[image].get_observation_points2D():
                config.add_variable_point(keypoint.point3D_id)
        for camera in set(model.camera_of[~new].tolist()):
            config.set_constant_cam_intrinsics(camera)
    elif job.gps:
        pycolmap.create_pose_prior_bundle_adjuster(
            adjustment, *_priors(pycolmap, job, model, built, config), built
        ).solve()
        return
    else:
        config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(adjustment, config, built).solve()


def _unplaceable(model: Model) -> list[int]:
    """Returns the cameras of a rig that share no point with any other camera.

    If their poses in the rig were refined, they would drift away from it.
    """
    if model.shots is None:
        return []
    a, b = model.camera_of[np.array(model.shared.nonzero())]
    return sorted(model.cameras.keys() - set(a[a != b].tolist()) - {int(model.camera_of.min())})


def _priors(pycolmap: Any, job: Job, model: Model, built: Any, config: Any) -> tuple[Any, Any, Any]:
    assert job.gps
    (rows, metres, error), options = job.gps, pycolmap.PosePriorBundleAdjustmentOptions()
    options.alignment_ransac.random_seed, options.alignment_ransac.max_error = job.seed, 5 * error
    # COLMAP takes an observation's error to be one pixel of the file.
    covariance = np.diag([1.0, 1.0, 4.0]) * (error / (job.pixel or 1)) ** 2
    options.ceres.prior_position_loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.prior_position_loss_scale *= job.pixel or 1
    priors = [
        pycolmap.PosePrior(
            corr_data_id=built.images[image].data_id,
            position=position,
            position_covariance=covariance,
            coordinate_system=pycolmap.PosePriorCoordinateSystem.CARTESIAN,
        )
        for image, position in zip(model.images[rows].tolist(), metres, strict=True)
    ]
    return options, config, priors
