"""Find an index's photos in the project of the pipeline that will read the pairs."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from posixpath import normpath
from typing import Any
from unicodedata import normalize

import numpy as np

from pairpick.colmap.database import open_database
from pairpick.core.errors import PairpickError, listing
from pairpick.core.names import ABSENT, ids_by_name, name_mismatch
from pairpick_index import Array


def ids_in_project(format: str, project: Path, names: Sequence[str], root: Path) -> Array:
    """Returns each photo's id in the project that goes with `format`, or ABSENT.

    `names` are relative to the folder `root`.
    """
    reader = {"openmvg": openmvg_ids, "meshroom": meshroom_ids}.get(format, colmap_ids)
    return reader(project, names, root)


def colmap_ids(project: Path, names: Sequence[str], root: Path) -> Array:
    with open_database(project) as database:
        return ids_by_name(database.ids(), names, project)


def openmvg_ids(project: Path, names: Sequence[str], root: Path) -> Array:
    def paths(scene: Any) -> dict[int, str]:
        views = [view["value"]["ptr_wrapper"]["data"] for view in scene["views"]]
        folder = scene.get("root_path", "")
        return {
            int(v["id_view"]): f"{folder}/{v.get('local_path', '')}/{v['filename']}" for v in views
        }

    views = _read_views(project, paths, "OpenMVG's sfm_data.json")
    ids = _ids_by_path(views, names, root, project)
    if ids.max() >= len(views):
        raise PairpickError(
            f"{project} has the view id {ids.max()} among {len(views)} views, and OpenMVG rejects "
            "such a pair list; list the images again with openMVG_main_SfMInit_ImageListing."
        )
    return ids


def meshroom_ids(project: Path, names: Sequence[str], root: Path) -> Array:
    def paths(scene: Any) -> dict[int, str]:
        return {int(view["viewId"]): str(view["path"]) for view in scene["views"]}

    views = _read_views(project, paths, "Meshroom's cameraInit.sfm")
    return _ids_by_path(views, names, root, project)


def _read_views(project: Path, paths: Callable[[Any], dict[int, str]], what: str) -> dict[int, str]:
    try:
        return paths(json.loads(project.read_bytes()))
    except OSError as error:
        raise PairpickError(f"Cannot read {project}: {error.strerror}. Give {what}.") from error
    except json.JSONDecodeError as error:
        raise PairpickError(
            f"{project}, line {error.lineno}, is not JSON ({error.msg}); give {what}."
        ) from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise PairpickError(
            f"{project} has no list of views that can be read; give {what}."
        ) from error


def _ids_by_path(
    views: Mapping[int, str], names: Sequence[str], root: Path, project: Path
) -> Array:
    """Matches each view to the photo whose name ends its path, since the folder may have moved."""
    numbers = {normalize("NFC", name): number for number, name in enumerate(names)}
    paths = {id: normpath(normalize("NFC", path).replace("\\", "/")) for id, path in views.items()}
    claims: dict[int, list[int]] = {}
    for id, path in paths.items():
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        if (photo := next((numbers[e] for e in endings if e in numbers), None)) is not None:
            claims.setdefault(photo, []).append(id)
    if not claims:
        raise name_mismatch(names, list(paths.values()), project)
    ids = np.full(len(names), ABSENT)
    for photo, claimants in claims.items():
        here = [id for id in claimants if Path(paths[id]) == root / names[photo]]
        if len(claimants) > 1 and len(here) != 1:
            raise PairpickError(
                f"{names[photo]!r} could be any of {listing(paths[id] for id in claimants)} in "
                f"{project}; say which folder with --prefix."
            )
        ids[photo] = (here or claimants)[0]
    return ids
