"""Choose pairs for a consumer, and write them."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pairpick.core.formats import DESCRIPTORS, FORMATS, Entry, require_holdable
from pairpick.core.names import ABSENT
from pairpick.core.options import ExportOptions, PairOptions
from pairpick.core.results import Verdict
from pairpick.export.projects import ids_in_project
from pairpick.export.safe_names import link_photos, safe_names
from pairpick.pairing.fitting import through_fc7
from pairpick.pairing.selection import Selection, select_pairs, verdict_on
from pairpick.runtime.commands import colmap_cpu_flags, own_command, quoted
from pairpick.runtime.outputs import require_spare_path, write_bytes, write_lines
from pairpick.store.catalog import Index
from pairpick_index import Array

RENAME = "Rename the files, or export with --safe-names DIR."


def written_names(index: Index, options: ExportOptions) -> list[str]:
    names = index.photos.names
    if options.safe_names is not None:
        names = safe_names(names, FORMATS[options.format].flat)
    return [options.prefix + name.removeprefix(options.strip_prefix) for name in names]


def choose_pairs(index: Index, choice: PairOptions, options: ExportOptions) -> Selection:
    """The pairs that `write_list` would write."""
    names = written_names(index, options)
    return select_pairs(index, choice, _project_ids(index, names, options) != ABSENT, names)


def _project_ids(index: Index, names: Sequence[str], options: ExportOptions) -> Array:
    if options.project is None:
        return np.arange(len(names))
    root = Path(options.safe_names or index.manifest.images).resolve()
    return ids_in_project(options.format, Path(options.project), names, root)


def write_list(index: Index, path: Path, choice: PairOptions, options: ExportOptions) -> Verdict:
    project = None if options.project is None else Path(options.project)
    require_spare_path(path, index.photos.folder, [project, *choice.files()])
    names, rules = written_names(index, options), FORMATS[options.format]
    ids = _project_ids(index, names, options)
    present = ids != ABSENT
    require_holdable(options.format, (names[n] for n in np.flatnonzero(present)), RENAME)
    selection = select_pairs(index, choice, present, names, rules.with_reasons)
    extras = _overlaps(selection) if options.overlap else repeat(None)
    if options.safe_names is not None:
        safe = safe_names(index.photos.names, rules.flat)
        originals = dict(zip(safe, index.photos.names, strict=True))
        link_photos(Path(index.manifest.images), Path(options.safe_names), originals)
    if options.write_masks is not None:
        from pairpick.export.masks import write_masks

        write_masks(index, names, Path(options.write_masks))
    if options.format == DESCRIPTORS:
        write_descriptors(index, names, present, path)
    else:
        labels = ids.tolist() if rules.id_file else names
        write_lines(path, rules.lines(_entries(selection, labels, extras)))
    return verdict_on(selection, next_command(options, path, index, len(selection)))


def _entries(selection: Selection, labels: Sequence[Any], extras: Iterable[Any]) -> Iterator[Entry]:
    ends = selection.pairs.a.tolist(), selection.pairs.b.tolist()
    for a, b, pair, extra in zip(*ends, selection, extras, strict=False):
        yield Entry(labels[a], labels[b], pair.score, pair.reason, pair.chance, extra)


def _overlaps(selection: Selection) -> Iterable[dict[str, Any]]:
    from pairpick.overlap.matches import require_features, stored_overlaps

    require_features(selection.index)
    pairs = selection.pairs
    return (found._asdict() for found in stored_overlaps(selection.index, pairs.a, pairs.b))


def next_command(options: ExportOptions, path: Path, index: Index, pairs: int) -> str:
    """What reads a list of so many `pairs`."""
    project, images = options.project or "database.db", options.safe_names or index.manifest.images
    command = FORMATS[options.format].command.format(pairs=quoted(path), project=quoted(project))
    if options.format != "colmap":
        return command
    flags = colmap_cpu_flags()
    # Names with another prefix are for a database that the user makes from another folder.
    if options.project or options.prefix or options.strip_prefix or not pairs:
        return command + (flags[1] if flags else "")
    if flags:
        extract = (
            f"colmap feature_extractor --database_path database.db --image_path {quoted(images)}"
        )
        return f"{extract}{flags[0]} && {command}{flags[1]}"
    return own_command("match", images, "--project", project, "--allow", path, "--max-pairs", pairs)


def write_descriptors(index: Index, names: Sequence[str], present: Array, path: Path) -> None:
    embeddings, buffer = through_fc7(index.photos.column("embeddings"), index.fc7), io.BytesIO()
    # hloc ranks by dot product, so they must be unit vectors.
    embeddings = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    with h5py.File(buffer, "w") as file:
        file.attrs["model"] = index.manifest.model_id  # hloc would take a dataset for an image
        for photo in np.flatnonzero(present).tolist():
            group = file.create_group(names[photo])
            group["global_descriptor"] = embeddings[photo]
            group["image_size"] = index.photos.facts["size"][photo]
    write_bytes(path, buffer.getvalue())
