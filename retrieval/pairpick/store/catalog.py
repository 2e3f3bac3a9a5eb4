"""The catalog: which photos an index holds now, where their records are, and the candidates."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import h5py
import numpy as np

from pairpick.core.edges import Edges, encode
from pairpick.core.errors import PairpickError
from pairpick.core.names import starts_of
from pairpick.core.records import (
    EVIDENCE,
    FIRM,
    Candidates,
    Common,
    Features,
    Findings,
    FixedContent,
    Pooling,
)
from pairpick.core.remembering import files_in
from pairpick.embedding.checkpoints import migrated_calibration
from pairpick.embedding.fc7 import through_fc7
from pairpick.embedding.patches import pooled
from pairpick.photos.context import Clips
from pairpick.runtime.inputs import also_reading
from pairpick.store import shards
from pairpick.store.hdf5 import RebuiltIndex, publish, reading
from pairpick.store.manifest import (
    Manifest,
    manifest_text,
    parse_manifest,
    peek_manifest,
    read_manifest,
)
from pairpick_index import Array

T = TypeVar("T")


class ShardRows(NamedTuple):
    shards: list[str]
    rows: Array  # (photos, 2) int32: a shard's number and a row in it, or -1


@dataclass(frozen=True)
class Photos:
    """The photos of an index in natural order, and access to their records."""

    folder: Path
    names: list[str]
    facts: Array  # (n,) FACTS
    stamps: Array  # (n,) int64 digest of the file's size and times
    records: ShardRows
    patch_places: ShardRows
    # The user's own global descriptors, which stand in for the embeddings.
    descriptors: Array | None = None

    def __len__(self) -> int:
        return len(self.names)

    def _read(
        self,
        photos: Array,
        read: Callable[[h5py.File, Array], list[T]],
        at: ShardRows | None = None,
    ) -> Iterator[tuple[int, T]]:
        """Yields (position in `photos`, value), reading one shard at a time."""
        files, rows = at or self.records
        order = np.argsort(rows[photos, 0], kind="stable")
        numbers, starts = np.unique(rows[photos[order], 0], return_index=True)
        for number, wanted in zip(numbers, np.split(order, starts[1:]), strict=False):
            with reading(self.folder, files[number]) as file:
                values = read(file, rows[photos[wanted], 1])
            yield from zip(wanted.tolist(), values, strict=True)

    def patches(self, photos: Array) -> list[Array]:
        found = dict(self._read(photos, shards.read_patches, self.patch_places))
        return [found[place] for place in range(len(photos))]

    def embeddings(self, pooling: Pooling | None, photos: Array | None = None) -> Array:
        """Returns the input of fc7, with a row for each of `photos`, or by default for all."""
        photos = np.arange(len(self)) if photos is None else photos
        if pooling is None:
            return (self.column("embeddings") if self.descriptors is None else self.descriptors)[
                photos
            ]
        rows = dict(
            self._read(
                photos,
                lambda file, rows: [pooled(p, pooling) for p in shards.read_patches(file, rows)],
                self.patch_places,
            )
        )
        return np.array([rows[place] for place in range(len(photos))])

    def column(self, name: str) -> Array:
        """Reads `embeddings` or `sketches` from every shard, with a row for each photo."""
        table = np.empty(0)
        everyone = np.arange(len(self))
        for photo, row in self._read(everyone, lambda f, r: list(shards.read_column(f, r, name))):
            if len(table) == 0:
                table = np.empty((len(self), *row.shape), row.dtype)
            table[photo] = row
        return table

    def features(self, photos: Array) -> Iterator[tuple[int, Features]]:
        return self._read(photos, shards.read_features)

    def previews(self, photos: Array) -> list[bytes]:
        found = dict(self._read(photos, shards.read_previews))
        return [found[place] for place in range(len(photos))]


@dataclass(frozen=True)
class Index(Findings):
    manifest: Manifest
    photos: Photos
    candidates: Candidates

    def vectors(self) -> Array:
        """(photos, width) float32: the one vector of each photo, which FAISS searches."""
        if self.pooling:
            return self.pooled_vectors.astype(np.float32)
        return through_fc7(self.photos.embeddings(None), self.fc7)

    def shots_apart(self, edges: Edges, joined: Edges | None = None) -> Array:
        """Returns how many shots apart each pair is in capture order. A burst counts as one shot.

        If `joined` gives the pairs that connect each scene, the shots of other scenes are not
        counted.
        """
        clips = Clips.of(self.photos.names, self.manifest.rig).take(self.leaders)
        return (clips.within_scenes(joined) if joined else clips).gaps(edges)

    def inputs(self) -> list[Path]:
        """The folders and files that were indexed.

        An index before format version 5 has no record of them. The topmost folders in which it has
        photos then stand in, since the folder that holds them all may hold others too.
        """
        root, sources = Path(self.manifest.images), self.manifest.sources
        if not sources:
            folders = {name[: name.rfind("/") + 1] for name in self.photos.names}
            sources = sorted(f for f in folders if len(folders.intersection(starts_of(f))) == 1)
            # One subfolder alone would change the photos' names, so the folder was given whole.
            sources = sources if os.path.commonpath(sources) == "" else [""]
        return [root / source for source in sources]

    def require_chances(self, use: str = "--min-chance") -> None:
        if not self.manifest.rerank or np.isnan(self.candidates.chance).any():
            raise PairpickError(
                f"This index has no chances for {use}; run "
                "`build-index --recompute --rerank` on it."
            )

    @property
    def distinct(self) -> Array:
        """(n,) bool: the photo is not blank, not a duplicate, and the leader of any burst."""
        return (self.leaders == np.arange(len(self.photos))) & ~self.photos.facts["blank"]


def write_catalog(
    photos: Photos, findings: Findings, candidates: Candidates, manifest: Manifest
) -> str:
    """Writes the catalog, and returns its file name.

    It includes a copy of the manifest, so that damage to one file can't lose the flags.
    """
    names = "\0".join(photos.names).encode("utf-8", "surrogateescape")
    pooling = findings.pooling._asdict() if findings.pooling else {}
    arrays = {
        "names": np.frombuffer(names, np.uint8),
        "manifest": np.frombuffer(manifest_text(manifest).encode(), np.uint8),
        "facts": photos.facts,
        "stamps": photos.stamps,
        "shards": np.array(photos.records.shards, "S"),
        "places": photos.records.rows,
        "patch_shards": np.array(photos.patch_places.shards, "S"),
        "patch_places": photos.patch_places.rows,
        "patch_vectors": findings.pooled_vectors,
        **{f"patch_layer/{name}": part for name, part in pooling.items()},
        "evidence": findings.evidence,
        "mirrored": findings.mirrored,
        "visits": findings.visits,
        "originals": findings.originals,
        "leaders": findings.leaders,
        "projection": findings.projection,
        "fixed_masks": findings.fixed.masks,
        "fixed_mask_of": findings.fixed.mask_of,
        **{f"common/{name}": part for name, part in findings.fixed.common._asdict().items()},
        "place_links": findings.place_links,
        "impostors": findings.impostors,
        "calibration": findings.calibration,
        "look_alikes": findings.look_alikes,
        "fc7": findings.fc7,
        "changed": np.array([findings.changed]),
        "descriptors": np.empty(0) if photos.descriptors is None else photos.descriptors,
    } | {f"candidates/{f.name}": getattr(candidates, f.name) for f in fields(candidates)}
    return publish(photos.folder, "catalog", arrays, {})


def read_index(folder: Path) -> Index:
    with suppress(RebuiltIndex):
        return _read_index(folder)
    return _read_index(folder)


def _read_index(folder: Path) -> Index:
    manifest = read_manifest(folder)
    if not manifest.catalog:
        raise PairpickError(
            f"The index {folder} is empty or unfinished; wait for its build, or run "
            "`build-index` on it."
        )
    # The index's next build needs these files, so no output may overwrite them.
    also_reading(files_in(manifest.flags))
    with reading(folder, manifest.catalog) as file:
        photos = _photos_in(folder, file)
        count, version = len(photos), manifest.format_version

        def stored(name: str, otherwise: Array) -> Array:
            """Older versions lack some datasets."""
            return file[name][()] if name in file else otherwise

        if (descriptors := stored("descriptors", np.empty(0))).size:
            photos = replace(photos, descriptors=descriptors)
        pooling, fc7 = None, stored("fc7", np.empty((0, 0), np.float32))
        if manifest.patches:
            photos = replace(photos, patch_places=_places(file, "patch_"))
            parts = (file[f"patch_layer/{name}"][()] for name in ("axes", "offset", "centres"))
            pooling = Pooling._make([*parts, stored("patch_layer/kept", np.array([64]))])
            # There, the dataset `fc7` belongs to the ResNet, and not to the patches.
            if version < 4:
                fc7 = file["patch_layer/narrowing"][()].astype(np.float32)
        columns = {name: column[()] for name, column in file["candidates"].items()}
        for name in ("chance", "overlap"):
            columns.setdefault(name, np.full(len(columns["a"]), np.nan, np.float32))
        originals, (masks, mask_of, none) = file["originals"][()], FixedContent.none(count)
        common = Common(*(stored(f"common/{name}", part) for name, part in none._asdict().items()))
        masks, mask_of = stored("fixed_masks", masks), stored("fixed_mask_of", mask_of)
        firm = encode(columns["a"], columns["b"])[columns["check"] >= FIRM]
        # Before version 5 this has two columns: the impostors' level in patches, then in the check.
        # Only the second is used.
        impostors = stored("impostors", np.zeros(count, np.float32))
        calibration = stored("calibration", np.empty(0))
        return Index(
            originals=originals,
            leaders=stored("leaders", originals),
            mirrored=stored("mirrored", np.zeros(count, bool)),
            visits=stored("visits", np.zeros(count, np.int32)),
            projection=file["projection"][()],
            fixed=FixedContent(masks, mask_of, common),
            place_links=stored("place_links", np.sort(firm)),
            impostors=impostors if impostors.ndim == 1 else impostors[:, 1],
            calibration=calibration if version >= 5 else migrated_calibration(calibration),
            look_alikes=stored("look_alikes", np.empty(0, np.int64)),
            pooling=pooling,
            fc7=fc7,
            changed=int(stored("changed", np.zeros(1))[0]),
            pooled_vectors=file["patch_vectors"][()] if pooling else np.empty((count, 0)),
            evidence=stored("evidence", np.empty(0, EVIDENCE)),
            manifest=manifest,
            photos=photos,
            candidates=Candidates(**columns),
        )


def last_build(folder: Path) -> tuple[Manifest, Photos | None] | None:
    """What can still be read of the last build, even in a damaged index."""
    manifest, photos = peek_manifest(folder), None
    catalogs = [manifest.catalog] if manifest else [path.name for path in folder.glob("catalog-*")]
    for catalog in filter(None, catalogs):
        with suppress(PairpickError), reading(folder, catalog) as file:
            photos = _photos_in(folder, file)
            manifest = manifest or parse_manifest(folder, file["manifest"][()].tobytes())
    return (manifest, photos) if manifest else None


def _photos_in(folder: Path, file: h5py.File) -> Photos:
    return Photos(
        folder,
        names=file["names"][()].tobytes().decode("utf-8", "surrogateescape").split("\0"),
        facts=file["facts"][()],
        stamps=file["stamps"][()],
        records=_places(file, ""),
        patch_places=ShardRows([], np.full(file["places"].shape, -1, np.int32)),
    )


def _places(file: h5py.File, kind: str) -> ShardRows:
    return ShardRows(
        [name.decode() for name in file[f"{kind}shards"][()]], file[f"{kind}places"][()]
    )
