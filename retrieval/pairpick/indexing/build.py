"""Bring an index up to date with a folder of photos."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairpick.core.errors import PairpickError, warn
from pairpick.core.names import MANIFEST, NOT_RENAMED, Renamings, joined, shot_name
from pairpick.core.options import BuildOptions, as_paths, optional_path
from pairpick.core.records import DESCRIPTION_VERSION, THUMBNAIL_AREAS
from pairpick.core.remembering import Flags
from pairpick.core.results import Changes, Progress, Skipped
from pairpick.embedding.checkpoints import read_layers
from pairpick.embedding.descriptors import descriptors_of, read_descriptors
from pairpick.embedding.networks import (
    DEFAULT_NETWORK,
    OWN_DESCRIPTORS,
    QUICK_NETWORK,
    Network,
    find_network,
    own_weights,
    recall_network,
)
from pairpick.indexing.lineage import Lineage, changes_between
from pairpick.indexing.remembered import lineage_of, to_remember
from pairpick.photos.finding import Found, find_among, mask_of, narrow, warn_of_videos
from pairpick.runtime.gpu import find_device, has_nvidia_driver
from pairpick.store.catalog import Photos, read_index, write_catalog
from pairpick.store.manifest import FORMAT_VERSION, Manifest, read_manifest, write_manifest
from pairpick.store.writer import Store, claim, commit, has_leftovers


@dataclass(frozen=True)
class _Folder:
    """The chosen files as they are now."""

    root: Path
    names: list[str]
    masks: list[Path | None]
    stamps: list[int]
    skipped: list[Skipped]
    lineage: Lineage | None
    sources: list[str]
    aliases: Renamings


class Updated(NamedTuple):
    described: int  # photos that were new or had changed
    changes: Changes
    completed: int = 0  # unchanged photos of a quick index, which were described again


def update_index(
    images: Sequence[Path],
    index: Path,
    options: BuildOptions,
    progress: Progress,
    named: Path | None = None,
    within: Sequence[str] = (),
    videos: Sequence[Path] = (),
    vet: Callable[[Path, list[str], Renamings], object] = lambda *_: None,
    quick: bool = False,
    aliases: Renamings = NOT_RENAMED,
) -> Updated:
    """Creates the index, or brings it up to date with `images`.

    `options` must already include any remembered flags. If the user has `named` the index, as
    itself or as a project, it is not emptied for an unrelated folder; an index in the default place
    is. Given `within`, only those subfolders count. `videos` are the videos whose frames are among
    the photos. `vet` is called with the folder and the names before any work, so that it can refuse
    early.

    With `quick`, a new index on a CPU gets the quick network, and an index that has that network
    keeps it. `aliases` are other names by which the user's globs and lists may call the photos,
    just as they may use former names.
    """
    lineage = lineage_of(index, found := find_among(images, within))
    if lineage and named and not options.overwrite:
        lineage.require_related(named)
    renamings = joined(lineage.renamings() if lineage else NOT_RENAMED, aliases)
    folder = _survey(found, options, renamings, lineage, aliases)
    vet(folder.root, folder.names, renamings)
    if options.rig and len(set(map(shot_name, folder.names))) == len(folder.names):
        warn("--rig finds no shots: no two sibling folders have a photo of the same name.")
    for place in {path if path.is_dir() else path.parent for path in images}:
        if index.resolve().is_relative_to(place.resolve()):
            raise PairpickError(
                f"{index} is inside the photo folder; put the index outside {place}."
            )
    # Weights first: a run that can't get them should leave nothing behind.
    network = None if (index / MANIFEST).exists() else _network(options, None, quick)
    # Test for "nothing to do" before taking the lock, which a read-only index can't give.
    if network is None and not (options.overwrite or options.recompute):
        current = read_manifest(index)
        enough = quick or not current.quick
        if enough and _up_to_date(current, folder, options) and not has_leftovers(index, current):
            _enforce_strict(options, [Skipped(**entry) for entry in current.skipped])
            return Updated(0, Changes())
    with claim(index, options.overwrite) as old:
        network = network or _network(options, old, quick)
        same = old is not None and old.is_of(network.id, network.external_id)
        used = old and (old.catalog or any(index.glob("shard-*.h5")))
        if old and used and not (same or old.quick):
            raise PairpickError(
                f"The index {index} was made with another model or other weights ({old.model}); "
                "choose another path, or pass --overwrite."
            )
        description = (
            old.description if old and old.description in THUMBNAIL_AREAS else DESCRIPTION_VERSION
        )
        network = network.as_in(description, old.patches if old and same else True)
        rerank, rig = options.rerank is not False, bool(options.rig)
        unasked = options.model is None and (old.quick if old and same else True)
        manifest = Manifest(
            model=network.name,
            model_id=network.id,
            external_id=network.external_id,
            weights=[] if network.published else list(network.files),
            images=str(folder.root),
            sources=folder.sources,
            rerank=rerank,
            rig=rig,
            description=description,
            flags=to_remember(options),
            renamings=dict(renamings),
            pair_list=old.pair_list if old else {},
            settings=ascii((rerank, rig, bool(options.keep_fixed), description)),
            patches=network.gives_patches,
            quick=unasked and network.name == QUICK_NETWORK and network.published,
        )
        if not (index / MANIFEST).exists() or (old and not old.catalog):
            write_manifest(index, manifest)
        updated = _update(index, folder, network, manifest, old, options, progress)
    warn_of_videos(images, options.exclude, videos)
    return updated


def empty_index(images: Sequence[Path], index: Path) -> bool:
    """Empties an index of all but its flags, if none of its photos is left.

    Returns whether it did so.
    """
    found = find_among(images)
    if found.names or found.skipped or not (lineage := lineage_of(index, found)):
        return False
    if not lineage.moves:  # this folder never held the photos, so it may be mistyped
        return False
    with claim(index, overwrite=True):
        commit(index, replace(lineage.old, catalog="", inputs="", skipped=[], renamings={}), [])
    return True


def _survey(
    found: Found,
    options: BuildOptions,
    renamings: Renamings,
    lineage: Lineage | None,
    aliases: Renamings,
) -> _Folder:
    root, image_list = found.root, optional_path(options.image_list)
    mask_folder = None if options.masks is None else Path(options.masks).resolve()
    names, skipped = narrow(found, options.include, options.exclude, image_list, renamings)
    masks: list[Path | None] = [None] * len(names)
    if mask_folder is not None:
        if mask_folder in (root, *(root / folder for folder in found.folders)):  # beside the photos
            own = {f"{name}.png" for name in names}
            names = [name for name in names if name not in own]
        elif mask_folder.is_relative_to(root):
            names = [name for name in names if not (root / name).is_relative_to(mask_folder)]
        masks = [mask_of(mask_folder, root, name, renamings) for name in names]
        if not any(masks):
            raise PairpickError(
                f"{mask_folder} has no mask for any photo; the mask of a/b.jpg is a/b.jpg.png."
            )
    stamps = [_stamp(root / name, mask) for name, mask in zip(names, masks, strict=True)]
    return _Folder(root, names, masks, stamps, skipped, lineage, found.sources(), aliases)


def _stamp(*paths: Path | None) -> int:
    """Hashes the files' sizes and times, so that the result changes whenever a file may have.

    The ctime catches editors that preserve the size and the mtime.
    """
    try:
        found = [
            (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, filter(None, paths))
        ]
    except OSError:
        return 0
    return int.from_bytes(hashlib.sha256(repr(found).encode()).digest()[:7])


def _digest_inputs(folder: _Folder, options: BuildOptions, manifest: Manifest) -> str:
    weights = _stamp(*map(Path, manifest.weights))
    settings = sorted(to_remember(options).items()), options.device, weights
    inputs = str(folder.root), folder.sources, folder.names, folder.stamps, folder.skipped, settings
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _up_to_date(old: Manifest, folder: _Folder, options: BuildOptions) -> bool:
    same_inputs = old.inputs == _digest_inputs(folder, options, old)
    is_current = old.format_version == FORMAT_VERSION and old.description in THUMBNAIL_AREAS
    return same_inputs and is_current and _same_model(options, old)


def _same_model(options: BuildOptions, old: Manifest) -> bool:
    """Compares the networks by names and paths alone, so that an idle run opens no weights."""
    given = [str(Path(file).absolute()) for file in own_weights(as_paths(options.weights))]
    if options.descriptors is not None:
        return [str(Path(options.descriptors).absolute())] == old.weights
    if options.model is None:
        return given in ([], old.weights)
    if options.model == old.model:
        return given == old.weights and not old.quick
    return not given and [str(Path(options.model).absolute())] == old.weights


def _network(options: BuildOptions, old: Manifest | None, quick: bool) -> Network:
    """Returns the network that the user chose, or else the index's own, or else the default."""
    weights = own_weights(as_paths(options.weights))
    if options.descriptors is not None:
        given = (str(Path(options.descriptors).absolute()),)
        return Network(OWN_DESCRIPTORS, given, OWN_DESCRIPTORS, published=False)
    if options.model is not None:
        return find_network(os.fspath(options.model), weights)
    if old and old.catalog and (quick or not old.quick):
        if old.model == OWN_DESCRIPTORS:
            return Network(old.model, tuple(old.weights), old.model_id, published=False)
        return recall_network(old.model, weights or old.weights)
    if weights or (quick and not _runs_on_a_gpu(options)):
        return find_network(QUICK_NETWORK, weights)
    return find_network(DEFAULT_NETWORK)


def _runs_on_a_gpu(options: BuildOptions) -> bool:
    """Whether the default network would run on a GPU, where it costs next to nothing."""
    if options.scheduler or options.device == "cpu" or not has_nvidia_driver():
        return False
    from pairpick.embedding.runner import runner_for

    network = find_network(DEFAULT_NETWORK).as_in(DESCRIPTION_VERSION)
    return runner_for(network, options.device).device != "cpu"


def _enforce_strict(options: BuildOptions, skipped: list[Skipped]) -> None:
    if options.strict and skipped:
        raise PairpickError(f"--strict: {_name_skipped(skipped)}. Mend or --exclude these.")


def _name_skipped(skipped: list[Skipped]) -> str:
    named = "; ".join(f"{entry.name!r}: {entry.reason}" for entry in skipped[:10])
    return named + (f"; and {len(skipped) - 10} more" if len(skipped) > 10 else "")


def _update(
    index: Path,
    folder: _Folder,
    network: Network,
    manifest: Manifest,
    old: Manifest | None,
    options: BuildOptions,
    progress: Progress,
) -> Updated:
    # Imported here so that a run with nothing to do loads no OpenCV or FAISS.
    from pairpick.embedding.describing import Describer
    from pairpick.indexing.named_positions import lacks_named_positions, with_named_positions
    from pairpick.photos.reading import PhotoFile, Wanted
    from pairpick.runtime.workers import start_workers

    own = read_descriptors(Path(network.files[0])) if network.name == OWN_DESCRIPTORS else None
    store, before = Store(index, manifest, old), read_index(index) if old and old.catalog else None
    keys = _unchanged(folder, before.photos, store) if before else {}
    todo = [number for number in range(len(folder.names)) if number not in keys]
    files = [PhotoFile(folder.root / folder.names[n], folder.masks[n]) for n in todo]
    skipped, described, retry = list(folder.skipped), list[bytes](), False
    with start_workers(options.scheduler, len(folder.names)) as workers:
        wanted = Wanted(manifest.description, manifest.rerank)
        describer = Describer(network, options.device, wanted, workers.remote)
        progress("Describing photos", 0, len(files))
        try:
            for done, reading in enumerate(describer.readings(files, workers, store)):
                if reading.failure:
                    skipped.append(Skipped(folder.names[todo[done]], reading.failure))
                    retry |= reading.passing
                else:
                    keys[todo[done]] = reading.key
                if reading.record:
                    store.add(reading.key, reading.record)
                    described.append(reading.key)
                progress("Describing photos", done + 1, len(files))
        finally:
            store.flush()
        _enforce_strict(options, skipped)
        if not keys:
            raise PairpickError(
                f"No photo in {folder.root} can be read ({_name_skipped(skipped)}); check them."
            )
        kept = sorted(keys)
        stamps = np.array([folder.stamps[n] for n in kept], np.int64)
        photos = store.keep([keys[n] for n in kept], [folder.names[n] for n in kept], stamps)
        photos = with_named_positions(photos)
        if lineage := folder.lineage:
            if not options.overwrite:
                lineage.require_none_vanished(photos, [s.name for s in skipped], options.exclude)
            manifest = replace(
                manifest, renamings=joined(lineage.renamings(photos), folder.aliases)
            )
        if own:
            vectors = descriptors_of(photos.names, own, Path(network.files[0]))
            photos = replace(photos, descriptors=vectors)

        from pairpick.ranking.collection import Pairing
        from pairpick.ranking.growth import carry_over
        from pairpick.ranking.searching import Searcher

        def file_of(photo: int) -> PhotoFile:
            return PhotoFile(folder.root / photos.names[photo], folder.masks[kept[photo]])

        same_network = before is not None and before.manifest.model_id == manifest.model_id
        same = same_network and before is not None and before.manifest.settings == manifest.settings
        earlier = None
        if before and same and not options.recompute and not lacks_named_positions(before.photos):
            earlier = carry_over(before, photos)
        trained = read_layers(Path(network.files[0])) if network.trunk else None
        device = "cpu" if workers.remote else find_device(options.device)
        with closing(Searcher(options.search, device, options.device == "cuda")) as searcher:
            findings, candidates = Pairing(
                photos,
                file_of,
                options,
                earlier,
                searcher,
                workers,
                progress,
                manifest.patches,
                trained,
            ).run()
    last = searcher.last
    assert last
    search = {"search": last.kind, "search_device": last.device, "search_recall": last.recall}
    finished = replace(
        manifest,
        inputs="" if retry else _digest_inputs(folder, options, manifest),
        catalog=(catalog := write_catalog(photos, findings, candidates, manifest)),
        skipped=[asdict(entry) for entry in skipped],
        run={"device": describer.device, **search},
    )
    commit(index, finished, [catalog, *photos.records.shards, *photos.patch_places.shards])
    again = (
        int(np.isin(described, before.photos.facts["key"]).sum())
        if before and not same_network
        else 0
    )
    changes = changes_between(before.photos if before else None, photos)
    return Updated(len(described) - again, changes, again)


def note_pair_list(index: Path, flags: Flags) -> None:
    """Records a pair list's flags, so that a later report shows the list that the index was for."""
    if read_manifest(index).pair_list != flags:
        with suppress(PairpickError), claim(index, overwrite=False) as old:  # it may be read-only
            if old:
                write_manifest(index, replace(old, pair_list=flags))


def _unchanged(folder: _Folder, before: Photos, store: Store) -> dict[int, bytes]:
    """Returns the content keys of the files that need not be read again, by their folder order."""
    stamped = zip(before.names, before.stamps.tolist(), strict=True)
    old_keys = dict(zip(stamped, before.facts["key"].tolist(), strict=True))
    now = enumerate(zip(folder.names, folder.stamps, strict=True))
    return {n: old_keys[file] for n, file in now if file in old_keys and old_keys[file] in store}
