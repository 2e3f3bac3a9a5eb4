"""Choose pairs for a consumer, and write them."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.atomic import require_output, write_lines
from pairpick.errors import PairpickError
from pairpick.export.descriptors import write_descriptors
from pairpick.export.formats import DESCRIPTORS, FORMATS, require_holdable
from pairpick.export.options import ExportOptions
from pairpick.export.projects import ABSENT
from pairpick.export.safe_names import link_photos, safe_names
from pairpick.export.writers import Entry
from pairpick.pairing.groups import photo_groups
from pairpick.pairing.options import PairOptions
from pairpick.pairing.selection import Selection, select_pairs
from pairpick.results import Verdict
from pairpick.store.catalog import Index
from pairpick_index import Array

RENAME = "Rename the files, or export with --safe-names DIR."


def require_spare_path(path: Path, index: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse an output that would replace an input, a photo or a part of the index."""
    require_output(path, inputs)
    if path.resolve().is_relative_to(index.resolve()):
        raise PairpickError(f"{path} is inside the index; write it elsewhere.")


def written_names(index: Index, options: ExportOptions) -> list[str]:
    names = index.photos.names
    if options.safe_names is not None:
        names = safe_names(names, FORMATS[options.format].flat)
    return [options.prefix + name.removeprefix(options.strip_prefix) for name in names]


def project_ids(index: Index, names: Sequence[str], options: ExportOptions) -> Array:
    if options.project is None:
        return np.arange(len(names))
    root = Path(options.safe_names or index.manifest.images).resolve()
    return FORMATS[options.format].locate(Path(options.project), names, root)


def write_pairs(index: Index, path: Path, choice: PairOptions, options: ExportOptions) -> Verdict:
    project = None if options.project is None else Path(options.project)
    require_spare_path(path, index.photos.folder, [project, *choice.files()])
    names, rules = written_names(index, options), FORMATS[options.format]
    ids = project_ids(index, names, options)
    present = ids != ABSENT
    require_holdable(options.format, (names[n] for n in np.flatnonzero(present)), RENAME)
    selection = select_pairs(index, choice, present, names)
    extras = _overlaps(selection) if options.overlap else repeat(None)
    if options.safe_names is not None:
        safe = safe_names(index.photos.names, rules.flat)
        originals = dict(zip(safe, index.photos.names, strict=True))
        link_photos(Path(index.manifest.images), Path(options.safe_names), originals)
    if options.format == DESCRIPTORS:
        write_descriptors(index, names, present, path)
    else:
        labels = ids.tolist() if rules.id_file else names
        write_lines(path, rules.lines(_entries(selection, labels, extras)))
    return verdict_on(selection, next_command(options, path, index.manifest.images))


def _entries(selection: Selection, labels: Sequence[Any], extras: Iterable[Any]) -> Iterator[Entry]:
    ends = selection.pairs.a.tolist(), selection.pairs.b.tolist()
    for a, b, pair, extra in zip(*ends, selection, extras, strict=False):
        yield Entry(labels[a], labels[b], pair.score, pair.reason, extra)


def _overlaps(selection: Selection) -> Iterable[dict[str, Any]]:
    from pairpick.overlap.stored import require_features, stored_overlaps

    require_features(selection.index)
    pairs = selection.pairs
    return (found._asdict() for found in stored_overlaps(selection.index, pairs.a, pairs.b))


def next_command(options: ExportOptions, path: Path, images: str) -> str:
    paths = {"pairs": path, "project": options.project or "database.db"}
    command = FORMATS[options.format].command.format_map(
        {key: shlex.quote(str(value)) for key, value in paths.items()}
    )
    if options.format == "colmap" and options.project is None:
        folder = shlex.quote(str(options.safe_names or images))
        extract = f"colmap feature_extractor --database_path database.db --image_path {folder}"
        return f"{extract} && {command}"
    return command


def verdict_on(selection: Selection, command: str = "") -> Verdict:
    names, groups = selection.index.photos.names, photo_groups(selection)
    return Verdict(
        images=int(selection.present.sum()),
        pairs=len(selection),
        groups=np.bincount(groups[groups >= 0]).tolist(),
        without_partner=[names[n] for n in np.flatnonzero(selection.present & (groups < 0))],
        not_in_project=[names[n] for n in np.flatnonzero(~selection.present)],
        next_command=command,
    )
