"""Fill a COLMAP database with an index's photos: their cameras, features and matches."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from pairpick.colmap.database import EXCLUDED, PICTURE, open_database
from pairpick.core.edges import Edges, decode, encode
from pairpick.core.errors import PairpickError
from pairpick.core.names import ids_by_name
from pairpick.core.options import MatchOptions, camera_is_given, starting_model
from pairpick.core.records import Features
from pairpick.core.results import Progress
from pairpick.photos import exif
from pairpick.photos.decoding import read_tags
from pairpick.photos.features import clear_of
from pairpick.photos.finding import is_selected, mask_of
from pairpick.photos.orientation import MIRRORED, MIRRORING, UNMIRROR, turn_as_stored
from pairpick.photos.reading import PhotoFile, read_picture
from pairpick.runtime.helper import Helper
from pairpick.sfm.backend.cameras import require_camera
from pairpick.sfm.backend.tried_pairs import TriedPairs, read_tried_pairs
from pairpick.sfm.backend.writing import Writer
from pairpick.sfm.matching.cameras import LENS, Lens, camera_keys, first_camera
from pairpick.sfm.matching.matcher import Matcher
from pairpick.sfm.matching.shots import read_cameras
from pairpick.sfm.matching.views import AREA
from pairpick.store.catalog import Index
from pairpick_index import Array

COMMIT_PAIRS = 50


def require_same_photos(project: Path, names: list[str]) -> None:
    """Refuses a database that has these photos under another prefix, or that can't be extended.

    The photos would otherwise go in a second time.
    """
    if project.exists() and project.stat().st_size:
        with open_database(project) as database:
            theirs, sift_only = database.ids(), database.holds_sift()
            if database.lacks_descriptors():  # new features would not fit its matches
                raise PairpickError(
                    f"{project} has keypoints without descriptors, as hloc writes it, so `match` "
                    "can't add to it; match the list from `repair` or `pairs` with its own program."
                )
        if theirs:
            remedy = "Give the database's own photo folder, or a new database."
            ids_by_name(theirs, names, project, remedy)
        if not sift_only:
            raise PairpickError(
                f"{project} holds features other than SIFT; match the list from `pairs` in COLMAP."
            )


@dataclass
class DatabaseBuilder:
    """Adds only what a database lacks, so that a second run resumes or extends the first."""

    database: Writer
    project: Path
    index: Index
    matcher: Matcher
    options: MatchOptions
    masks: Path | None
    colmap: Helper
    progress: Progress
    added: int = 0  # photos whose features this run has found

    @cached_property
    def files(self) -> list[PhotoFile]:
        root, masks = Path(self.index.manifest.images), self.masks
        renamings = self.index.manifest.renamings
        return [
            PhotoFile(
                root / name,
                masks and mask_of(masks, root, name, renamings),
                self.index.fixed.mask(n),
            )
            for n, name in enumerate(self.index.photos.names)
        ]

    @cached_property
    def tags(self) -> list[exif.Tags]:
        return [read_tags(file.path) for file in self.files]

    @cached_property
    def rig_lenses(self) -> dict[str, tuple[str, tuple[float, ...]]]:
        """The camera models and parameters that a rig's file gives, by its prefixes of names."""
        path = self.options.rig_config
        lenses = {c.prefix: c.lens for c in (read_cameras(Path(path)) if path else ()) if c.lens}
        for lens in lenses.values():
            self.colmap.call(require_camera, *lens, f"{path}: camera_params")
        return lenses

    @cached_property
    def photo_options(self) -> list[MatchOptions]:
        """Each photo's options. As in COLMAP, a rig's file overrules the flags for its cameras."""
        own = {
            prefix: replace(self.options, camera_model=model, camera_params=params)
            for prefix, (model, params) in self.rig_lenses.items()
        }
        return [
            next((own[prefix] for prefix in own if name.startswith(prefix)), self.options)
            for name in self.index.photos.names
        ]

    @cached_property
    def mirrored(self) -> Array:
        """(photos,) bool: the pixels as stored are a mirror image, which no camera takes."""
        return self.index.mirrored ^ np.isin(self.index.photos.facts["orientation"], MIRRORING)

    def add_photos(self, own: bool = False, regroup: bool = True) -> None:
        """Adds the index's photos, with their cameras and features.

        If the database is pairpick's `own`, it also loses the photos that the index lacks, and
        those whose features were extracted with other settings. Without `regroup`, the photos that
        it has keep their cameras, as a growing model needs.
        """
        database, names = self.database, self.index.photos.names
        keys = camera_keys(self.index, self.tags, self.options.cameras, list(self.rig_lenses))
        origins = self._origins(keys, own, regroup)
        moved = self._follow(origins, own)
        ids, done = database.ids(), database.with_features()
        lacking = np.flatnonzero([ids.get(name) not in done for name in names] & ~self.mirrored)
        # A photo that was replaced may have another size or lens too.
        sizes, camera_of = (
            {c: found.size for c, found in database.cameras().items()},
            database.camera_ids(),
        )
        moved = moved * regroup + [
            n
            for n in lacking.tolist()
            if names[n] in ids and sizes[camera_of[ids[names[n]]]] != self._size(n)
        ]
        camera_for = self._cameras(keys, moved, in_place=not own)
        # Their pairs were verified under the camera that they had.
        database.remove_pairs_of([ids[names[photo]] for photo in moved])
        for photo in moved:
            database.set_camera(ids[names[photo]], camera_for(photo))
            database.set_origin(ids[names[photo]], *origins[photo])
        self.added = len(lacking)
        found = self.matcher.features([self.files[photo] for photo in lacking])
        for count, (photo, extracted) in enumerate(zip(lacking.tolist(), found, strict=True), 1):
            if extracted is not None:
                image = ids.get(names[photo]) or database.add_image(names[photo], camera_for(photo))
                tags = self.tags[photo]
                database.set_position(image, (*exif.position(tags), exif.altitude(tags)))
                database.add_features(image, self.clear_of_fixed(photo, extracted.features))
                if own:
                    database.note(PICTURE, image, extracted.picture)
                database.set_origin(image, *origins[photo])
                database.commit()
            self.progress("Finding features", count, len(lacking))
        if own:
            database.remove_images(())
        database.complete_frames()
        database.commit()
        if self.mirrored.all():
            raise PairpickError(f"By their EXIF, all the photos are {MIRRORED}. {UNMIRROR}")
        if not database.with_features():
            root = self.index.manifest.images
            raise PairpickError(f"No photo in {root} can be read any longer; put them back.")

    def pictures(self, photos: Sequence[int]) -> Iterator[bytes]:
        """Yields each photo's small JPEG, from feature extraction if that stored one.

        It is empty for a file that can't be read any more.
        """
        ids, names = self.database.ids(), self.index.photos.names
        for photo in photos:
            stored = self.database.noted(PICTURE, ids.get(names[photo], 0))
            yield stored or read_picture(self.files[photo].path, self._size(photo))

    def _size(self, photo: int) -> tuple[int, int]:
        return tuple(self.index.photos.facts["size"][photo].tolist())

    def _origins(self, keys: Sequence[str], own: bool, regroup: bool) -> list[tuple[str, str]]:
        """Returns two strings a photo, which say what its features and its camera depend on."""
        contents = self.index.photos.facts["key"].tolist()
        models = (
            f"{starting_model(options)} {options.camera_params}"
            + " given" * camera_is_given(options)
            for options in self.photo_options
        )
        # Only the first words are compared. Features stay valid although more photos may have
        # revealed fixed content since, and those in a user's database stay whatever the settings.
        words = 1 if not own else -1 if not regroup else None
        had = {tuple(old.split()[:words]): old for old, _ in self.database.origins().values()}
        wanted = (
            f"{content.decode()} {self.matcher.settings} {file.fixed is None}"
            for content, file in zip(contents, self.files, strict=True)
        )
        return [
            (had.get(tuple(new.split()[:words]), new), f"{key} {model}")
            for new, key, model in zip(wanted, keys, models, strict=True)
        ]

    def _cameras(
        self, keys: Sequence[str], moved: Sequence[int], in_place: bool
    ) -> Callable[[int], int]:
        """Returns a function from a photo to its camera id, which adds cameras as needed.

        In a user's database a camera is changed `in_place`, since it may belong to a rig.
        """
        database, names = self.database, self.index.photos.names
        ids, camera_of, lenses = database.ids(), database.camera_ids(), database.notes(LENS)
        had = {n: camera_of[ids[name]] for n, name in enumerate(names) if name in ids}
        spare = Counter(camera_of.values()).keys() - (
            Counter(camera_of.values()) - Counter(had[photo] for photo in moved)
        )
        settled = sorted(had.keys() - set(moved), reverse=True)
        cameras = {keys[n]: had[n] for n in settled if lenses.get(had[n]) != Lens.ZOOM.name}

        def camera_for(photo: int) -> int:
            if keys[photo] not in cameras:
                path, tags = self.files[photo].path, self.tags[photo]
                options = self.photo_options[photo]
                camera = first_camera(path, self._size(photo), tags, options, self.colmap)
                former = had[photo] if in_place and had.get(photo) in spare else None
                spare.discard(former or 0)
                cameras[keys[photo]] = database.add_camera(camera, replacing=former)
            return cameras[keys[photo]]

        return camera_for

    def clear_of_fixed(self, photo: int, features: Features) -> Features:
        if (mask := self.index.fixed.mask(photo)) is None:
            return features
        facts, keypoints = self.index.photos.facts[photo], features.keypoints
        # Column 2 is a radius, or columns 2 and 4 are an axis of an ellipse.
        diameters = 2 * np.linalg.norm(keypoints[:, 2::2], axis=1) / facts["size"].mean()
        stored = turn_as_stored(mask, int(facts["orientation"]))
        kept = clear_of(stored, keypoints[:, :2] / facts["size"], diameters)
        return Features(keypoints[kept], features.descriptors[kept])

    def _follow(self, origins: Sequence[tuple[str, str]], own: bool) -> list[int]:
        """Keeps the images whose features are still valid, under their photos' present names.

        Returns the photos whose camera is out of date.
        """
        database, names = self.database, self.index.photos.names
        before, number = database.names(), {name: photo for photo, name in enumerate(names)}
        stored = {image: found for image, found in database.origins().items() if image in before}
        for image in () if own else database.with_features() - stored.keys():
            # COLMAP itself extracted these features, which are taken to be of the present file.
            if before[image] in number:
                stored[image] = origins[number[before[image]]][0], ""
                database.set_origin(image, *stored[image])
        kept = {i: number[before[i]] for i in stored if before[i] in number}
        kept = {image: n for image, n in kept.items() if stored[image][0] == origins[n][0]}
        spare, root = dict[str, list[int]](), Path(self.index.manifest.images)
        for image in sorted(stored.keys() - kept.keys()):
            if own or before[image] in number or not (root / before[image]).exists():
                spare.setdefault(stored[image][0], []).append(image)
        for photo in sorted(set(range(len(names))) - set(kept.values())):
            if spare.get(origins[photo][0]):
                kept[spare[origins[photo][0]].pop(0)] = photo
        if own:
            kept = {image: photo for image, photo in kept.items() if not self.mirrored[photo]}
        others, taken = before.keys() - kept.keys(), {names[photo] for photo in kept.values()}
        dropped = {image for image in others if own or before[image] in taken}
        database.remove_images(dropped)
        database.remove_features([i for i in others & stored.keys() if before[i] in number])
        database.rename({i: names[n] for i, n in kept.items() if before[i] != names[n]})
        return [photo for image, photo in kept.items() if stored[image][1] != origins[photo][1]]

    def tried_pairs(self) -> TriedPairs:
        """Reads every pair tried. Mirrored photos, and those without features, count as absent."""
        names, ids, done = (
            self.index.photos.names,
            self.database.ids(),
            self.database.with_features(),
        )
        present = np.array([ids.get(name) in done for name in names]) & ~self.mirrored
        found = read_tried_pairs(self.database, names, self.project)
        among = np.logical_and(*(present[side] for side in decode(found.codes)))
        return replace(found if among.all() else found.only(found.codes[among]), present=present)

    def note_excluded(self) -> None:
        """Notes which images --exclude leaves out.

        A user's database keeps such images, so every command that reads it must be told.
        """
        manifest = self.index.manifest
        self.database.forget_notes(EXCLUDED)
        for image, name in self.database.names().items():
            if is_selected(name, manifest.flags.get("exclude", ()), manifest.renamings):
                self.database.note(EXCLUDED, image, "")

    def pixel(self, photos: Array) -> float:
        """Returns the size of a pixel at the resolution of feature extraction, in file pixels.

        It is the median over `photos`.
        """
        areas = self.index.photos.facts["size"][photos].prod(1, dtype=float)
        return float(np.median(np.sqrt(np.maximum(1, areas / AREA))))

    def id_pairs(self, edges: Edges) -> list[tuple[int, int]]:
        """Returns each pair's two image ids, the lower first."""
        names, ids = self.index.photos.names, self.database.ids()
        ends = ((ids[names[a]], ids[names[b]]) for a, b in zip(*edges, strict=True))
        return [(min(pair), max(pair)) for pair in ends]

    def moving(self, edges: Edges) -> Array:
        """Marks the pairs that are to keep only the matches that move in the frame.

        A mask of fixed content misses the backdrop that an object hides in some photos. Matches on
        that backdrop give themselves away by staying put.
        """
        mask_of, leaders = self.index.fixed.mask_of, self.index.leaders
        masked = (mask_of[edges.a] >= 0) & (mask_of[edges.a] == mask_of[edges.b])
        return masked & (leaders[edges.a] != leaders[edges.b])

    def try_pairs(self, edges: Edges, before: TriedPairs) -> TriedPairs:
        """Matches these pairs, and returns `before` with them added.

        Pairs that the database has already are not matched again.
        """
        stored, wanted = self.tried_pairs(), np.union1d(before.codes, encode(*edges))
        new = np.setdiff1d(wanted, stored.codes)
        self.match_pairs(decode(new), "Matching", len(wanted) - len(new))
        return (self.tried_pairs() if len(new) else stored).only(wanted)

    def match_pairs(
        self, edges: Edges, stage: str, done: int = 0, to_beat: Array | None = None
    ) -> None:
        """Matches, verifies and stores the pairs. The progress of the `stage` starts at `done`.

        Given an inlier count `to_beat` for each pair, all features are used, and a result is stored
        only if it has more inliers.
        """
        pairs, moving, total = self.id_pairs(edges), self.moving(edges), done + len(edges.a)
        harder, least = to_beat is not None, np.full(len(pairs), -1) if to_beat is None else to_beat
        for kind in (False, True):
            own = list(compress(pairs, rows := moving == kind))
            found = self.matcher.geometries(self.database, own, kind, harder)
            for geometry, earlier in zip(found, least[rows].tolist(), strict=True):
                if len(geometry.inliers) > earlier:
                    self.database.add_geometry(geometry)
                if (done := done + 1) % COMMIT_PAIRS == 0:
                    self.database.commit()
                self.progress(stage, done, total)
        self.database.commit()
