"""The manifest: the one file of an index that is ever replaced, and that names all the others."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pairpick.core.errors import PairpickError
from pairpick.core.names import MANIFEST, Renamings
from pairpick.runtime.outputs import write_lines
from pairpick.store.hdf5 import DamagedIndex, missing

FORMAT_VERSION = 5
LOCK = "pairpick.lock"
DINOV2_ID = "dinov2-small:924a4931e1245cad"  # the published weights


@dataclass(frozen=True)
class Manifest:
    model: str  # a model's name, or "checkpoint"
    model_id: str  # the name and the digest of the weights
    weights: list[str]  # the files that the user gave, if any
    images: str  # the photo folder when last built
    rerank: bool
    rig: bool = False
    # A digest of the files' stamps and the options. If it is unchanged, a build has nothing to do.
    inputs: str = ""
    catalog: str = ""  # empty until the first build has finished
    files: dict[str, int] = field(default_factory=dict)  # the catalog and the shards, with sizes
    skipped: list[dict[str, str]] = field(default_factory=list)
    run: dict[str, Any] = field(default_factory=dict)  # devices and the kind of search
    # The DESCRIPTION_VERSION of its records. Format version 1 had only the first.
    description: int = 1
    settings: str = ""  # the settings that the stored pair checks depend on
    flags: dict[str, Any] = field(default_factory=dict)  # the flags that later builds keep
    external_id: str = ""  # a digest of an ONNX graph's external weights
    # How its photos have been renamed, over all its builds.
    renamings: Renamings = field(default_factory=dict)
    # The `output` and flags of the pair list, if the `pairs` command wrote one.
    pair_list: dict[str, Any] = field(default_factory=dict)
    patches: bool = False  # whether its network gives patch tokens
    # Whether it has the quick network by default, and not by the user's choice. A command that
    # needs patches may then replace the network.
    quick: bool = False
    sources: list[str] = field(default_factory=list)  # the inputs below `images`, since version 5
    format_version: int = FORMAT_VERSION

    def is_of(self, model_id: str, external_id: str) -> bool:
        """Whether the index is of these weights. Before version 4, it has no `external_id`."""
        return model_id == self.model_id and self.external_id in ("", external_id)


def manifest_text(manifest: Manifest) -> str:
    return json.dumps({"format": "pairpick index"} | asdict(manifest), indent=1)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_lines(folder / MANIFEST, [manifest_text(manifest)])


def parse_manifest(folder: Path, text: bytes) -> Manifest:
    try:
        fields = json.loads(text)
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise PairpickError(
                f"The index {folder} has format version {version}, newer than this pairpick's "
                f"{FORMAT_VERSION}; upgrade pairpick."
            )
        del fields["format"]
        manifest = Manifest(**(_migrated(fields) if version < 4 else fields))
        if manifest.catalog and manifest.catalog not in dict(manifest.files):
            raise KeyError(manifest.catalog)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamagedIndex(folder, f"{MANIFEST} can't be read") from error
    return manifest


def peek_manifest(folder: Path) -> Manifest | None:
    """Returns the manifest, or None if it can't be read. The other files are not checked."""
    with suppress(OSError, PairpickError):
        return parse_manifest(folder, (folder / MANIFEST).read_bytes())
    return None


def read_manifest(folder: Path) -> Manifest:
    """The manifest, once every file that it names is there at its full size."""
    if not (folder / MANIFEST).is_file():
        if (folder / LOCK).exists() and any(folder.glob("*.h5")):
            raise DamagedIndex(folder, f"{MANIFEST} is missing")
        cause = "is not a pairpick index" if folder.exists() else "does not exist"
        raise PairpickError(f"{folder} {cause}; make one with `pairpick build-index`.")
    manifest = parse_manifest(folder, (folder / MANIFEST).read_bytes())
    for path, size in ((folder / name, size) for name, size in manifest.files.items()):
        with suppress(OSError):
            if path.stat().st_size == size:
                continue
        raise missing(folder, path.name, "is missing or cut short")
    return manifest


def _migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades the fields of a manifest older than version 4.

    Version 3 ran both a ResNet and DINOv2. An index that has patches for all its photos needs only
    the second, and is read as one of DINOv2.
    """
    fields = {"flags": _shown_flags(fields)} | fields
    if fields.pop("effort", 0) == 3:
        return fields | {"model": "dinov2-small", "model_id": DINOV2_ID, "patches": True}
    return fields | {"quick": fields["model"] == "resnet18" and not fields["weights"]}


def _shown_flags(fields: dict[str, Any]) -> dict[str, bool]:
    """Recovers the few flags that can be told from a manifest older than version 3."""
    keep_fixed = fields.get("settings", "").split(", ")[2:3] == ["True"]
    flags = {"rerank": fields["rerank"], "rig": fields.get("rig", False), "keep_fixed": keep_fixed}
    return {name: value for name, value in flags.items() if value != (name == "rerank")}
