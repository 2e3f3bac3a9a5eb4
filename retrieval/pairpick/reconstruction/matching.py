"""Fill a COLMAP database with an index's photos: their cameras, features and matches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, groupby
from pathlib import Path
from typing import Protocol

import numpy as np

from pairpick.colmap import sift
from pairpick.colmap.database import Database, Geometry, open_database
from pairpick.colmap.outcomes import Outcomes, outcomes_in
from pairpick.colmap.writing import Writer
from pairpick.core.errors import PairpickError
from pairpick.core.names import ids_by_name
from pairpick.core.options import MatchOptions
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
from pairpick.reconstruction.cameras import camera_keys
from pairpick.reconstruction.folds import Suspects, suspects_in
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import scratch_folder
from pairpick.store.catalog import Index

COLMAP_FEATURES = 8192  # its own default
# One call of COLMAP. More spare its start-up, and lose more to a kill.
COLMAP_PHOTOS, COLMAP_PAIRS = 32, 1000
COMMIT_PAIRS = 50


class Matcher(Protocol):
    settings: str  # equal settings give equal features

    def features(self, files: Sequence[PhotoFile]) -> Iterator[Features | None]:
        """One for each file, in order; None if it can't be read."""

    def geometries(
        self, database: Database, pairs: Sequence[tuple[int, int]], moving: bool
    ) -> Iterator[Geometry]:
        """For pairs of image ids, the lower first. `moving` drops the matches that stay put."""


class ColmapMatcher:
    """COLMAP's SIFT and matcher, for a database that its user may go on with in COLMAP."""

    def __init__(
        self, colmap: Helper, project: Path, images: Path, masks: Path | None, most: int | None
    ) -> None:
        self._colmap, self._project, self._images, self._masks = colmap, project, images, masks
        self._most = most or COLMAP_FEATURES
        self.settings = f"colmap {self._most}"

    def features(self, files: Sequence[PhotoFile]) -> Iterator[Features | None]:
        # Given a folder of masks, COLMAP drops the photos that have none there.
        for masked, alike in groupby(files, lambda file: file.mask is not None):
            names = [file.path.relative_to(self._images).as_posix() for file in alike]
            for start in range(0, len(names), COLMAP_PHOTOS):
                batch, masks = names[start : start + COLMAP_PHOTOS], self._masks if masked else None
                with scratch_folder(self._project) as scratch:
                    found = self._colmap.call(
                        sift.extract, self._images, batch, self._most, masks, scratch
                    )
                yield from map(found.get, batch)

    def geometries(
        self, database: Database, pairs: Sequence[tuple[int, int]], moving: bool
    ) -> Iterator[Geometry]:
        for start in range(0, len(pairs), COLMAP_PAIRS):
            batch = list(pairs[start : start + COLMAP_PAIRS])
            with scratch_folder(self._project) as scratch:
                found = self._colmap.call(sift.match, self._project, batch, moving, scratch)
            yield from found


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
class Filler:
    """Does only what the database lacks, so a second run resumes or extends the first."""

    database: Writer
    project: Path
    index: Index
    matcher: Matcher
    colmap: Helper
    progress: Progress

    def add_photos(self, options: MatchOptions, masks: Path | None, own: bool = False) -> None:
        """An `own` database also drops and renames photos, to stay as the index is."""
        photos, root = self.index.photos, Path(self.index.manifest.images)
        files = [
            PhotoFile(root / name, masks and mask_of(masks, root, name), self.index.fixed.mask(n))
            for n, name in enumerate(photos.names)
        ]
        tags = [read_tags(file.path) for file in files]
        keys = camera_keys(self.index, tags, options.cameras)
        model = f"{options.camera_model} {options.camera_params}"
        origins = [
            (f"{content.decode()} {self.matcher.settings} {file.fixed is None}", f"{key} {model}")
            for content, key, file in zip(photos.facts["key"].tolist(), keys, files, strict=True)
        ]
        moved = self._follow(origins) if own else []
        ids, camera_of, done = (
            self.database.ids(),
            self.database.camera_ids(),
            self.database.with_features(),
        )
        settled = {n for n, name in enumerate(photos.names) if name in ids} - set(moved)
        cameras = {keys[n]: camera_of[ids[photos.names[n]]] for n in sorted(settled, reverse=True)}

        def camera_for(photo: int) -> int:
            if keys[photo] not in cameras:
                size = tuple(photos.facts["size"][photo].tolist())
                lens = sift.Lens(files[photo].path, size, exif.film_focal(tags[photo]))
                [camera] = self.colmap.call(
                    sift.make_cameras, [lens], options.camera_model, options.camera_params
                )
                cameras[keys[photo]] = self.database.add_camera(camera)
            return cameras[keys[photo]]

        for photo in moved:
            self.database.set_camera(ids[photos.names[photo]], camera_for(photo))
            self.database.set_origin(ids[photos.names[photo]], *origins[photo])
        lacking = [n for n, name in enumerate(photos.names) if ids.get(name) not in done]
        found = self.matcher.features([files[photo] for photo in lacking])
        for count, (photo, features) in enumerate(zip(lacking, found, strict=True), 1):
            if features is not None:
                name, place = (
                    photos.names[photo],
                    (*exif.position(tags[photo]), exif.altitude(tags[photo])),
                )
                image = ids.get(name) or self.database.add_image(name, camera_for(photo), place)
                self.database.add_features(image, self._free(photo, features))
                if own:
                    self.database.set_origin(image, *origins[photo])
                self.database.commit()
            self.progress("Finding features", count, len(lacking))
        if own:
            self.database.remove_images(())
        self.database.commit()
        if not self.database.with_features():
            raise PairpickError(f"COLMAP can read no photo in {root}; use `pairpick reconstruct`.")

    def _free(self, photo: int, features: Features) -> Features:
        """Without those on fixed content."""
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

    def try_pairs(self, edges: Edges, before: Outcomes) -> Outcomes:
        """`before` with these pairs added. Those that the database has are not matched again."""
        names, ids, stored = self.index.photos.names, self.database.ids(), self.outcomes()
        wanted = np.union1d(before.codes, encode(*edges))
        new = decode(np.setdiff1d(wanted, stored.codes))
        ends = ((ids[names[a]], ids[names[b]]) for a, b in zip(*new, strict=True))
        pairs = [(min(pair), max(pair)) for pair in ends]
        # A mask misses the backdrop that an object hides in some photos. It shows by staying put.
        mask_of, leaders = self.index.fixed.mask_of, self.index.leaders
        moving = (mask_of[new.a] >= 0) & (mask_of[new.a] == mask_of[new.b])
        moving &= leaders[new.a] != leaders[new.b]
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

    def set_look_alikes_aside(self, outcomes: Outcomes, rules: Rules) -> Suspects:
        """With any denied pair that an earlier run verified."""
        names = self.index.photos.names
        suspects = suspects_in(self.database, names, self.index, outcomes, rules, self.progress)
        aside = suspects.codes
        if len(rules.denied):
            aside = np.union1d(aside, encode(*self.outcomes().only(rules.denied).verified))
        self.database.set_aside(self.database.pair_ids(names, decode(aside)))
        self.database.commit()
        return suspects
