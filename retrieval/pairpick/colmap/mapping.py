"""Run COLMAP's mapper, and sum up its models. These functions run in a helper process."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pairpick.colmap.model import quiet_pycolmap
from pairpick.colmap.writing import working_copy
from pairpick.core.results import SparseModel
from pairpick.runtime.helper import tell_parent


def _options(pycolmap: Any, seed: int) -> Any:
    """COLMAP's incremental mapper, with less bundle adjustment on the way."""
    return pycolmap.IncrementalPipelineOptions(
        random_seed=seed,
        extract_colors=False,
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


def map_pairs(
    project: Path, pairs: Sequence[int], images: Path, folder: Path, photos: int, seed: int
) -> None:
    """Write the models of some pairs, given by their ids, to `folder`: 0, 1, ... by size."""
    copy, placed = folder.parent / "mapping.db", count(1)
    working_copy(project, copy, pairs=pairs)

    def tell(steps: int = 1) -> None:
        tell_parent("Mapping", min(photos, max(next(placed) for _ in range(steps))), photos)

    with quiet_pycolmap() as pycolmap:
        found = pycolmap.incremental_mapping(
            copy,
            images,
            folder.parent / "mapped",
            _options(pycolmap, seed),
            initial_image_pair_callback=lambda: tell(2),
            next_image_callback=tell,
        )
        models, held = [], set[int]()
        for model in sorted(found.values(), key=lambda model: -model.num_reg_images()):
            if not held.issuperset(model.reg_image_ids()):  # else it is only a false start
                models.append(model)
                held.update(model.reg_image_ids())
        for number, model in enumerate(models):
            model.extract_colors_for_all_images(images)
            (folder / str(number)).mkdir()
            model.write(folder / str(number))
    copy.unlink()


def sum_up(folder: Path) -> list[SparseModel]:
    """Of the models 0, 1, ... in `folder`."""
    summaries: list[SparseModel] = []
    with quiet_pycolmap() as pycolmap:
        while (path := folder / str(len(summaries))).is_dir():
            model = pycolmap.Reconstruction(path)
            images = [image for image in model.images.values() if image.has_pose]
            summaries.append(
                SparseModel(
                    registered=sorted(image.name for image in images),
                    cameras=len({image.camera_id for image in images}),
                    points=model.num_points3D(),
                    reprojection_error=model.compute_mean_reprojection_error(),
                )
            )
    return summaries
