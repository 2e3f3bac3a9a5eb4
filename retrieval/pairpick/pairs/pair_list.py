"""Choose pairs for a consumer, and write them."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, islice, repeat
from pathlib import Path
from posixpath import dirname
from typing import Any

import h5py
import numpy as np

from pairpick.core.errors import PairpickError, listing, warn
from pairpick.core.formats import DESCRIPTORS, FORMATS, Entry, require_holdable, warn_of_unreadable
from pairpick.core.lists import read_image_list
from pairpick.core.names import ABSENT, SUFFIXES
from pairpick.core.options import LEARNED, SIFT, ExportOptions, PairOptions
from pairpick.core.remembering import Flags, chosen, options_of, spelled
from pairpick.core.results import Verdict
from pairpick.pairs.next_steps import export_words, match_words, takes_whole_folder
from pairpick.pairs.projects import ids_in_project
from pairpick.pairs.safe_names import link_photos, safe_names
from pairpick.pairs.selection import Selection, select_pairs, verdict_on
from pairpick.runtime import overwriting
from pairpick.runtime.commands import colmap_cpu_flags, own_command, quoted, seen_from
from pairpick.runtime.outputs import is_stream, write_bytes, write_lines
from pairpick.runtime.overwriting import require_output
from pairpick.store.catalog import Index
from pairpick_index import Array

# The number of partners in hloc's own examples. hloc fails if it exceeds the number of photos.
HLOC_PARTNERS = 20
NAMES_SHOWN = 20
_LISTS = ("allow", "deny", "only_new")
RENAME = "Rename the files, or export with --safe-names DIR."


def written_names(index: Index, options: ExportOptions) -> list[str]:
    return _written(index.photos.names, options)


def _written(own: Sequence[str], options: ExportOptions) -> list[str]:
    names = own if options.safe_names is None else _safe(own, options)
    return [options.prefix + name.removeprefix(options.strip_prefix) for name in names]


def _safe(names: Sequence[str], options: ExportOptions) -> list[str]:
    rules = FORMATS[options.format]
    return safe_names(names, rules.flat, rules.reads if options.convert else SUFFIXES)


def vet_names(options: ExportOptions, root: Path, own: Sequence[str]) -> None:
    """Refuse, before any work, what `write_list` would refuse of these photos."""
    names, rules = _written(own, options), FORMATS[options.format]
    wanted = np.ones(len(names), bool)
    if options.project is not None:
        base = Path(options.safe_names or root).resolve()
        wanted = ids_in_project(options.format, Path(options.project), names, base) != ABSENT
    # A file that can't be read is skipped, whatever its name.
    odd = [n for n in np.flatnonzero(wanted).tolist() if re.search(rules.forbidden, names[n])]
    if not odd:
        return
    from pairpick.photos.decoding import is_readable

    shown = list(islice((n for n in odd if is_readable(root / own[n])), NAMES_SHOWN))
    require_holdable(options.format, [names[n] for n in shown], RENAME)


def with_matcher(choice: PairOptions, options: ExportOptions) -> PairOptions:
    usual = LEARNED if options.format.startswith("hloc") else SIFT
    return replace(choice, matcher=choice.matcher or usual)


def list_flags(output: Path, options: ExportOptions, choice: PairOptions) -> Flags:
    """Returns all the flags that `export` needs to write this list again."""
    named = {} if is_stream(output) else {"output": os.path.abspath(output)}
    return named | chosen(options) | chosen(choice)


def as_listed(index: Index, choice: PairOptions) -> tuple[PairOptions, Flags]:
    """Returns the pair options to use, and the flags that write their list.

    They are those of the list that `pairs` built the index for, unless the user has chosen others.
    If the list is that same one, the flags also name its file.
    """
    listed = index.manifest.pair_list
    if not listed or chosen(choice).keys() - {"deny"}:
        return choice, chosen(choice)
    # Forget any file of pairs that has been deleted since.
    lists = {n: list(filter(os.path.exists, listed.get(n, ()))) for n in _LISTS}
    flags: Flags = listed | lists | chosen(choice)
    usual = ExportOptions(format=flags.get("format", "colmap"), project=flags.get("project"))
    return with_matcher(options_of(PairOptions, flags), usual), flags


def choose_pairs(index: Index, choice: PairOptions, options: ExportOptions) -> Selection:
    """The pairs that `write_list` would write."""
    names, choice = written_names(index, options), with_matcher(choice, options)
    return select_pairs(index, choice, _project_ids(index, names, options) != ABSENT, names)


def _project_ids(index: Index, names: Sequence[str], options: ExportOptions) -> Array:
    """Returns each photo's id, or ABSENT if the project or the image list lacks it."""
    ids = np.arange(len(names))
    if options.project is not None:
        root = Path(options.safe_names or index.manifest.images).resolve()
        ids = ids_in_project(options.format, Path(options.project), names, root)
    if options.image_list is not None:
        listed = read_image_list(
            Path(options.image_list),
            index.photos.names,
            Path(index.manifest.images),
            index.manifest.renamings,
        )
        ids = np.where(np.isin(np.arange(len(names)), listed), ids, ABSENT)
    return ids


def kind_written(options: ExportOptions) -> overwriting.FileKind:
    return overwriting.DESCRIPTORS if options.format == DESCRIPTORS else overwriting.TEXT


def write_list(
    index: Index,
    path: Path,
    choice: PairOptions,
    options: ExportOptions,
) -> Verdict:
    project = None if options.project is None else Path(options.project)
    require_output(path, kind_written(options))
    names, rules = written_names(index, options), FORMATS[options.format]
    ids = _project_ids(index, names, options)
    present = ids != ABSENT
    used = [names[n] for n in np.flatnonzero(present)]
    if len(used) < 2:
        raise PairpickError(
            f"There is only {listing(used) or 'nothing'} to pair; give two photos or more."
        )
    require_holdable(options.format, used, RENAME)
    warn_of_unreadable(options.format, used, "--safe-names DIR --convert makes JPEG copies.")
    if options.format == "colmap" and (kind := path.suffix.lower()[1:]) in ("csv", "json"):
        warn(f"{path} gets COLMAP's `name name` lines; for {kind.upper()}, add --format {kind}.")
    selection = select_pairs(
        index, with_matcher(choice, options), present, names, rules.with_reasons
    )
    extras = _overlaps(selection) if options.overlap else repeat(None)
    if options.safe_names is not None:
        both = zip(_safe(index.photos.names, options), index.photos.names, strict=True)
        originals = dict(compress(both, present | (options.image_list is None)))
        link_photos(Path(index.manifest.images), Path(options.safe_names), originals)
    if options.write_masks is not None:
        from pairpick.pairs.masks import write_masks

        write_masks(index, names, Path(options.write_masks))
    if options.format == DESCRIPTORS:
        write_descriptors(index, names, present, path)
    else:
        labels = ids.tolist() if rules.id_file else names
        write_lines(path, rules.lines(_entries(selection, labels, extras)))
    command = next_command(options, choice, path, index, len(selection), used)
    command = "" if is_stream(path) else command
    verdict = verdict_on(selection, command)
    return replace(verdict, not_in_project=[]) if options.image_list and not project else verdict


def _entries(selection: Selection, labels: Sequence[Any], extras: Iterable[Any]) -> Iterator[Entry]:
    ends = selection.pairs.a.tolist(), selection.pairs.b.tolist()
    for a, b, pair, extra in zip(*ends, selection, extras, strict=False):
        yield Entry(labels[a], labels[b], pair.score, pair.reason, pair.chance, extra)


def _overlaps(selection: Selection) -> Iterable[dict[str, Any]]:
    from pairpick.comparison.overlaps import require_features, stored_overlaps

    require_features(selection.index)
    pairs = selection.pairs
    return (found._asdict() for found in stored_overlaps(selection.index, pairs.a, pairs.b))


def next_command(
    options: ExportOptions,
    choice: PairOptions,
    path: Path,
    index: Index,
    pairs: int,
    names: Sequence[str],
    page_folder: Path | None = None,
) -> str:
    """Returns the shell command that uses a list of `pairs` pairs among the photos `names`.

    For a report, paths are relative to its `page_folder`.
    """
    project = Path(options.project or Path(page_folder or "", "database.db"))
    images = Path(options.safe_names or index.manifest.images)
    pairpick = partial(own_command, page_folder=page_folder)
    words = {
        "pairs": path,
        "absolute": path.absolute(),
        "project": project,
        "images": images,
        "folder": Path(images, dirname(names[0])),
        "dataset": Path(images).parent.parent if Path(images).name == "records_data" else "KAPTURE",
        "beside": Path(project).with_name("matches.putative.bin"),  # OpenMVG's features lie there
        "partners": min(HLOC_PARTNERS, len(names) - 1),
    }
    if page_folder:
        paths = {key: word for key, word in words.items() if isinstance(word, Path)}
        words |= {key: seen_from(page_folder, word) for key, word in paths.items()}
        words["absolute"] = f"PATH/TO/{path.name}"
    command = FORMATS[options.format].command.format(
        make="mkdir" if os.name == "nt" else "mkdir -p", **{k: quoted(v) for k, v in words.items()}
    )
    # The extractors of COLMAP and hloc would take every photo of the folder, and no mask.
    whole = options.safe_names or (takes_whole_folder(index) and not options.image_list)
    if options.format == "hloc" and not (whole or options.prefix or options.strip_prefix):
        linked = replace(options, safe_names=path.with_name(f"{path.stem}-photos"))
        return pairpick(*export_words(index, list_flags(path, linked, choice)))
    if options.format != "colmap":
        return command
    flags = colmap_cpu_flags()
    # Names with another prefix are for a database that the user makes from another folder.
    if options.project or options.prefix or options.strip_prefix or not pairs:
        return command + (flags[1] if flags else "")
    if flags and whole:
        extract = "colmap feature_extractor --database_path database.db --image_path "
        extract += quoted(words["images"])
        return f"{extract}{flags[0]} && {command}{flags[1]}"
    listed: Flags = {"allow": [str(path)], "max_pairs": pairs}
    if options.safe_names:  # that folder has only the list's photos, under names of its own
        return pairpick("match", images, "--project", project, *spelled(listed))
    listed = chosen(choice) | chosen(options) | listed
    return pairpick(*match_words(index, project, listed, for_page=bool(page_folder)))


def write_descriptors(index: Index, names: Sequence[str], present: Array, path: Path) -> None:
    embeddings, buffer = index.vectors(), io.BytesIO()
    embeddings = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    # hloc ranks by dot product, and drops negative ones. Appending a 1 to each unit vector makes
    # every dot product non-negative.
    embeddings = np.pad(embeddings, ((0, 0), (0, 1)), constant_values=1) / np.float32(2**0.5)
    with h5py.File(buffer, "w") as file:
        # An attribute, since hloc would take an HDF5 dataset for an image.
        file.attrs["model"] = index.manifest.model_id
        for photo in np.flatnonzero(present).tolist():
            group = file.create_group(names[photo])
            group["global_descriptor"] = embeddings[photo]
            group["image_size"] = index.photos.facts["size"][photo]
    write_bytes(path, buffer.getvalue())
