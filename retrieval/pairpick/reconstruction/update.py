"""Fill a COLMAP database with an index's photos: their cameras, features and matches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np

from pairpick.colmap.database import Database, Geometry, open_database
from pairpick.colmap.outcomes import Outcomes, outcomes_in
from pairpick.colmap.writing import Writer
from pairpick.core.errors import PairpickError
from pairpick.core.names import ids_by_name
from pairpick.core.options import MatchOptions, camera_is_given
from pairpick.core.records import Features
from pairpick.core.results import Progress
from pairpick.pairing.edges import Edges, decode, encode
from pairpick.pairing.fixed import clear_of
from pairpick.pairing.rules import Rules
from pairpick.photos import exif
from pairpick.photos.decoding import read_tags
from pairpick.photos.finding import mask_of
from pairpick.photos.orientation import turn_as_stored
from pairpick.photos.reading import PhotoFile
from pairpick.reconstruction.cameras import LENS, Lens, camera_keys, first_camera
from pairpick.reconstruction.suspects import Suspects, suspects_in
from pairpick.reconstruction.views import pixel_of
from pairpick.runtime.helper import Helper
from pairpick.store.catalog import Index
from pairpick_index import Array

COMMIT_PAIRS = 50


class Matcher(Protocol):
    settings: str  # equal settings give equal features

    def features(self, files: Sequence[PhotoFile]) -> Iterator[Features | None]:
        """One for each file, in order; None if it can't be read."""

    def geometries(
        self, database: Database, pairs: Sequence[tuple[int, int]], moving: bool
    ) -> Iterator[Geometry]:
        """For pairs of image ids, the lower first. `moving` drops the matches that stay put."""


M = TypeVar("M", bound=Matcher)


def require_same_photos(project: Path, names: list[str]) -> None:
    """Photos that the database has under another prefix must not go in a second time."""
    if project.exists() and project.stat().st_size:
        with open_database(project) as database:
            theirs, sift_only = database.ids(), database.holds_sift()
        if theirs:
            remedy = "Give the database's own photo folder, or a new database."
            ids_by_name(theirs, names, project, remedy)
        if not sift_only:
            raise PairpickError(
                f"{project} holds features other than SIFT; match the list from `pairs` in COLMAP."
            )


@dataclass
class DatabaseUpdate(Generic[M]):
    """Does only what the database lacks, so a second run resumes or extends the first."""

    database: Writer
    project: Path
    index: Index
    matcher: M
    options: MatchOptions
    masks: Path | None
    colmap: Helper
    progress: Progress
    added: int = 0  # photos whose features this run has found

    @cached_property
    def files(self) -> list[PhotoFile]:
        root, masks = Path(self.index.manifest.images), self.masks
        return [
            PhotoFile(root / name, masks and mask_of(masks, root, name), self.index.fixed.mask(n))
            for n, name in enumerate(self.index.photos.names)
        ]

    @cached_property
    def tags(self) -> list[exif.Tags]:
        return [read_tags(file.path) for file in self.files]

    def add_photos(self, own: bool = False, regroup: bool = True) -> None:
        """An `own` database also drops and renames photos, to stay as the index is.

        Without `regroup`, the photos that it has keep their cameras, as a model that grows needs.
        """
        photos, files, tags, options = self.index.photos, self.files, self.tags, self.options
        keys = camera_keys(self.index, tags, options.cameras)
        model = f"{options.camera_model} {options.camera_params}"
        model += " given" * camera_is_given(options)
        origins = [
            (f"{content.decode()} {self.matcher.settings} {file.fixed is None}", f"{key} {model}")
            for content, key, file in zip(photos.facts["key"].tolist(), keys, files, strict=True)
        ]
        if not regroup:  # and their features, though more photos may now show fixed content
            had = {old.rpartition(" ")[0]: old for old, _ in self.database.origins().values()}
            origins = [(had.get(new.rpartition(" ")[0], new), camera) for new, camera in origins]
        moved = self._follow(origins) if own else []
        moved = moved if regroup else []
        ids, camera_of, done = (
            self.database.ids(),
            self.database.camera_ids(),
            self.database.with_features(),
        )
        settled = {n for n, name in enumerate(photos.names) if name in ids} - set(moved)
        cameras = {keys[n]: camera_of[ids[photos.names[n]]] for n in sorted(settled, reverse=True)}
        lenses = self.database.notes(LENS)
        cameras = {key: c for key, c in cameras.items() if lenses.get(c) != Lens.ZOOM.name}

        def camera_for(photo: int) -> int:
            if keys[photo] not in cameras:
                size = tuple(photos.facts["size"][photo].tolist())
                camera = first_camera(files[photo].path, size, tags[photo], options, self.colmap)
                cameras[keys[photo]] = self.database.add_camera(camera)
            return cameras[keys[photo]]

        # Their pairs were verified under the camera that they had.
        self.database.remove_pairs_of([ids[photos.names[photo]] for photo in moved])
        for photo in moved:
            self.database.set_camera(ids[photos.names[photo]], camera_for(photo))
            self.database.set_origin(ids[photos.names[photo]], *origins[photo])
        lacking = [n for n, name in enumerate(photos.names) if ids.get(name) not in done]
        self.added = len(lacking)
        found = self.matcher.features([files[photo] for photo in lacking])
        for count, (photo, features) in enumerate(zip(lacking, found, strict=True), 1):
            if features is not None:
                name, place = (
                    photos.names[photo],
                    (*exif.position(tags[photo]), exif.altitude(tags[photo])),
                )
                image = ids.get(name) or self.database.add_image(name, camera_for(photo), place)
                self.database.add_features(image, self.clear_of_fixed(photo, features))
                if own:
                    self.database.set_origin(image, *origins[photo])
                self.database.commit()
            self.progress("Finding features", count, len(lacking))
        if own:
            self.database.remove_images(())
        self.database.commit()
        if not self.database.with_features():
            root = self.index.manifest.images
            raise PairpickError(f"COLMAP can read no photo in {root}; use `pairpick reconstruct`.")

    def clear_of_fixed(self, photo: int, features: Features) -> Features:
        if (mask := self.index.fixed.mask(photo)) is None:
            return features
        facts, keypoints = self.index.photos.facts[photo], features.keypoints
        # Column 2 is a radius, or columns 2 and 4 are an axis of an ellipse.
        diameters = 2 * np.linalg.norm(keypoints[:, 2::2], axis=1) / facts["size"].mean()
        stored = turn_as_stored(mask, int(facts["orientation"]))
        kept = clear_of(stored, keypoints[:, :2] / facts["size"], diameters)
        return Features(keypoints[kept], features.descriptors[kept])

    def _follow(self, origins: Sequence[tuple[str, str]]) -> list[int]:
        """Keep the images whose features still hold. Returns the photos whose camera does not."""
        names, before, stored = (
            self.index.photos.names,
            self.database.names(),
            self.database.origins(),
        )
        spare: dict[str, list[int]] = {}
        for image, (features, _) in stored.items():
            spare.setdefault(features, []).append(image)
        kept = {spare[f].pop(0): photo for photo, (f, _) in enumerate(origins) if spare.get(f)}
        self.database.remove_images(before.keys() - kept.keys())
        self.database.rename({i: names[n] for i, n in kept.items() if before[i] != names[n]})
        return [photo for image, photo in kept.items() if stored[image][1] != origins[photo][1]]

    def outcomes(self) -> Outcomes:
        """Of every pair tried. Photos without features count as absent."""
        names, ids, done = (
            self.index.photos.names,
            self.database.ids(),
            self.database.with_features(),
        )
        present = np.array([ids.get(name) in done for name in names])
        return replace(outcomes_in(self.database, names, self.project), present=present)

    def pixel(self) -> float:
        """The usual side, in the files' pixels, of one that features are found at."""
        cameras = self.database.cameras()
        return float(np.median([pixel_of(cameras[c]) for c in self.database.camera_ids().values()]))

    def id_pairs(self, edges: Edges) -> list[tuple[int, int]]:
        """The lower id first."""
        names, ids = self.index.photos.names, self.database.ids()
        ends = ((ids[names[a]], ids[names[b]]) for a, b in zip(*edges, strict=True))
        return [(min(pair), max(pair)) for pair in ends]

    def moving(self, edges: Edges) -> Array:
        """A mask misses the backdrop that an object hides in some photos. It shows by staying put,
        so these pairs keep only the matches that move.
        """
        mask_of, leaders = self.index.fixed.mask_of, self.index.leaders
        masked = (mask_of[edges.a] >= 0) & (mask_of[edges.a] == mask_of[edges.b])
        return masked & (leaders[edges.a] != leaders[edges.b])

    def try_pairs(self, edges: Edges, before: Outcomes) -> Outcomes:
        """`before` with these pairs added. Those that the database has are not matched again."""
        stored, wanted = self.outcomes(), np.union1d(before.codes, encode(*edges))
        new = decode(np.setdiff1d(wanted, stored.codes))
        pairs, moving = self.id_pairs(new), self.moving(new)
        found = chain.from_iterable(
            self.matcher.geometries(self.database, list(compress(pairs, moving == kind)), kind)
            for kind in (False, True)
        )
        for count, geometry in enumerate(found, 1):
            self.database.add_geometry(geometry)
            if count % COMMIT_PAIRS == 0:
                self.database.commit()
            self.progress("Matching", len(wanted) - len(pairs) + count, len(wanted))
        self.database.commit()
        return (self.outcomes() if pairs else stored).only(wanted)

    def judge(self, outcomes: Outcomes, rules: Rules, folding: Array | None = None) -> Suspects:
        names = self.index.photos.names
        return suspects_in(
            self.database, names, self.index, outcomes, rules, self.progress, folding
        )

    def set_aside(self, suspects: Suspects, rules: Rules) -> None:
        """With any denied pair that an earlier run verified."""
        aside = suspects.codes
        if len(rules.denied):
            aside = np.union1d(aside, encode(*self.outcomes().only(rules.denied).verified))
        self.database.set_aside(self.database.pair_ids(self.index.photos.names, decode(aside)))
        self.database.commit()
