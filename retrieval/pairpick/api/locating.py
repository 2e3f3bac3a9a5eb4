"""Finding the cameras of new photos in a project's model."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairpick.api.boundary import public
from pairpick.core.errors import PairpickError
from pairpick.core.formats import require_holdable
from pairpick.core.options import LocateOptions, PathName, as_paths
from pairpick.core.results import Pose, Progress, silent
from pairpick.runtime.overwriting import require_output

if TYPE_CHECKING:
    from pairpick.sfm.project.locating import Locator


class OpenProject:
    """A project that is ready to locate photos, from `open_project`. Threads may share it."""

    def __init__(self, locator: "Locator", resources: ExitStack) -> None:
        self._locator: Locator | None = locator
        self._resources = resources

    def locate(self, photos: Any, *, progress: Progress = silent) -> list[Pose]:
        """A pose for each photo, in order. Photos are given as to `OpenIndex.query`."""
        if self._locator is None:
            raise PairpickError("The project has been closed; open it again with `open_project`.")
        return list(self._locator.locate(photos, progress, live=True))

    def close(self) -> None:
        self._locator = None
        self._resources.close()

    def __enter__(self) -> "OpenProject":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@public
def open_project(
    path: PathName,
    options: LocateOptions | None = None,
    *,
    device: str = "auto",
    progress: Progress = silent,
) -> OpenProject:
    """Load a project's model and index once, for many photos. Use it in `with`, or `close` it."""
    from pairpick.sfm.project.locating import open_locator

    with ExitStack() as resources:
        locator = resources.enter_context(
            open_locator(Path(path), options or LocateOptions(), device, progress)
        )
        return OpenProject(locator, resources.pop_all())


@public
def locate(
    project: PathName,
    photos: PathName | Sequence[PathName],
    options: LocateOptions | None = None,
    *,
    output: PathName | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> list[Pose]:
    """Each photo's camera in a project or a model. The file `output` gets hloc's pose lines."""
    from pairpick.photos.query_inputs import name_photos
    from pairpick.sfm.mapping.model_files import write_hloc_poses
    from pairpick.sfm.project.locating import open_locator

    for path in (paths := as_paths(photos)):  # before anything loads
        if not path.exists():
            raise PairpickError(f"{path} does not exist; give a photo or a folder of photos.")
    if output is not None:
        require_output(Path(output), photo_folders=filter(Path.is_dir, paths))
        names = [name for name, _ in name_photos(paths, Path(project), None)]
        require_holdable("hloc", names, "Rename the files, or use --json.")
    with open_locator(Path(project), options or LocateOptions(), device, progress) as locator:
        poses = list(locator.locate(paths, progress, live=False))
    if output is not None:
        write_hloc_poses(poses, Path(output))
    return poses
