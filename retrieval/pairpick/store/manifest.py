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
    inputs: str = ""  # digest of the files' stamps and the options; equal means nothing to do
    catalog: str = ""  # empty until the first build has finished
    files: dict[str, int] = field(default_factory=dict)  # the catalog and the shards, with sizes
    skipped: list[dict[str, str]] = field(default_factory=list)
    run: dict[str, Any] = field(default_factory=dict)  # devices and the kind of search
    description: int = 1  # of its records; format version 1 knew no other
    settings: str = ""  # those that the stored checks depend on
    flags: dict[str, Any] = field(default_factory=dict)  # that later builds keep
    external_id: str = ""  # a digest of an ONNX graph's external weights
    renamings: Renamings = field(default_factory=dict)  # of its photos, over all its builds
    pair_list: dict[str, Any] = field(default_factory=dict)  # `output` and flags, if from `pairs`
    patches: bool = False  # its network gives them
    quick: bool = False  # nobody chose its network, so a command that needs patches may change it
    sources: list[str] = field(default_factory=list)  # the inputs below `images`, since version 5
    format_version: int = FORMAT_VERSION

    def is_of(self, model_id: str, external_id: str) -> bool:
        """Before version 4, a manifest has no digest of external weights."""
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
    """If it can be read, whatever the state of the other files."""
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
    """Version 3 ran a ResNet and DINOv2. With patches for all photos, it needs only the second."""
    fields = {"flags": _shown_flags(fields)} | fields
    if fields.pop("effort", 0) == 3:
        return fields | {"model": "dinov2-small", "model_id": DINOV2_ID, "patches": True}
    return fields | {"quick": fields["model"] == "resnet18" and not fields["weights"]}


def _shown_flags(fields: dict[str, Any]) -> dict[str, bool]:
    """Before version 3, these are all that a manifest shows of its flags."""
    keep_fixed = fields.get("settings", "").split(", ")[2:3] == ["True"]
    flags = {"rerank": fields["rerank"], "rig": fields.get("rig", False), "keep_fixed": keep_fixed}
    return {name: value for name, value in flags.items() if value != (name == "rerank")}
