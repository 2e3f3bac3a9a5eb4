"""Reads and upgrades a project of version 1, which has no record and no ledger."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pairpick.colmap.database import origins_in
from pairpick.colmap.model import MODEL_FILES
from pairpick.sfm.backend.writing import Writer
from pairpick.sfm.matching.cameras import LENS, Lens
from pairpick.sfm.matching.matcher import feature_settings
from pairpick.sfm.project.layout import DATABASE, INDEX, REPORT, SPARSE, SPLAT, model_files
from pairpick.sfm.project.record import ProjectRecord
from pairpick.store.manifest import read_manifest

MARKER, MAPPED = ".pairpick-reconstruction", ".pairpick-mapped"
_FEATURES = re.compile(r"opencv 1920000 (\d+)")
_DEFAULT_FEATURES, _DEFAULT_CAMERA = 3000, "SIMPLE_RADIAL ()"


def own_files(folder: Path) -> Iterator[str]:
    """Yields the files that `reconstruct` wrote.

    The marker alone proves little, since a failed run left it too.
    """
    yield MARKER
    if (folder / SPARSE / MAPPED).exists():
        yield from (f"{SPARSE}/{MAPPED}", *model_files(folder, SPARSE))
    if origins_in(folder / DATABASE):
        yield from (DATABASE, REPORT)
    with suppress(OSError, ValueError, KeyError, TypeError):
        frames = json.loads((folder / SPLAT / "transforms.json").read_bytes())["frames"]
        names = [f"images/{Path(frame['file_path']).name}" for frame in frames]
        names += ["transforms.json", "sparse_pc.ply", *(f"sparse/0/{n}" for n in MODEL_FILES)]
        yield from (f"{SPLAT}/{name}" for name in names if (folder / SPARSE / MAPPED).exists())


def recover_record(folder: Path) -> ProjectRecord | None:
    """Rebuilds a record from the inputs and settings that the index and the database show."""
    if not (origins := origins_in(folder / DATABASE)):
        return None
    manifest, settings = read_manifest(folder / INDEX), dict[str, Any]()
    features, camera = next(iter(origins.values()))
    if (found := _FEATURES.search(features)) and int(found[1]) != _DEFAULT_FEATURES:
        settings["max_features"] = int(found[1])
    if (given := _camera(camera)[1]) != _DEFAULT_CAMERA:
        model, _, params = given.partition(" ")
        settings |= {"camera_model": model, "camera_params": list(ast.literal_eval(params))}
    owners = {name: _camera(origin[1])[0][0] for (_, name), origin in origins.items()}
    if all(owner == name.rpartition("/")[0] for name, owner in owners.items()):
        settings["cameras"] = "folder"
    elif not any(owners.values()):
        settings["cameras"] = "single"
    elif all(owner == name for name, owner in owners.items()):
        settings["cameras"] = "photo"
    flags = {"splat": (folder / SPLAT / "transforms.json").exists(), "rig": manifest.rig}
    settings |= {name: True for name, given in flags.items() if given}
    return ProjectRecord(
        {"": manifest.images}, settings | ({} if manifest.rerank else {"rerank": False})
    )


def _camera(origin: str) -> tuple[Any, str]:
    """Parses a camera's origin into the key of its photos, and its model with any parameters."""
    key, model, params = re.fullmatch(r"(.*) (\w+) (\([^()]*\))", origin, re.S).groups()  # type: ignore[union-attr]
    return ast.literal_eval(key), f"{model} {params}"


def migrate(database: Writer) -> None:
    """Relabels a version 1 database's features and cameras as current, so its model stays valid."""
    cameras, camera_of = database.cameras(), database.camera_ids()
    for image, (features, camera) in database.origins().items():
        if found := _FEATURES.search(features):
            most = None if int(found[1]) == _DEFAULT_FEATURES else int(found[1])
            given = _camera(camera)[1] != _DEFAULT_CAMERA
            features = features.replace(found[0], feature_settings(most))
            database.set_origin(image, features, camera + " given" * given)
            lens = Lens.EXIF if cameras[camera_of[image]].known else Lens.GUESSED
            database.note(LENS, camera_of[image], (Lens.GIVEN if given else lens).name)
    database.commit()
