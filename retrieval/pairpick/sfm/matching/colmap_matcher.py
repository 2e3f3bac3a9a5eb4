"""COLMAP's SIFT and matcher, for a database that its user may go on with in COLMAP."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from pairpick.colmap.database import Database, Geometry
from pairpick.core.records import Extracted
from pairpick.photos.reading import PhotoFile
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import scratch_folder
from pairpick.sfm.colmap import sift

COLMAP_FEATURES = 8192  # its own default
# One call of COLMAP. More spare its start-up, and lose more to a kill.
COLMAP_PHOTOS, COLMAP_PAIRS = 32, 1000


class ColmapMatcher:
    def __init__(
        self,
        colmap: Helper,
        project: Path,
        images: Path,
        masks: Path | None,
        most: int | None,
        device: str,
    ) -> None:
        self._colmap, self._project, self._images, self._masks = colmap, project, images, masks
        self._most, self._device = most or COLMAP_FEATURES, device
        self.settings = f"colmap {self._most}"

    def features(self, files: Sequence[PhotoFile]) -> Iterator[Extracted | None]:
        # Given a folder of masks, COLMAP drops the photos that have none there.
        for masked, alike in groupby(files, lambda file: file.mask is not None):
            names = [file.path.relative_to(self._images).as_posix() for file in alike]
            for start in range(0, len(names), COLMAP_PHOTOS):
                batch, masks = names[start : start + COLMAP_PHOTOS], self._masks if masked else None
                with scratch_folder(self._project) as scratch:
                    found = self._colmap.call(
                        sift.extract, self._images, batch, self._most, masks, scratch, self._device
                    )
                yield from (Extracted(found[name]) if name in found else None for name in batch)

    def geometries(
        self, database: Database, pairs: Sequence[tuple[int, int]], moving: bool
    ) -> Iterator[Geometry]:
        for start in range(0, len(pairs), COLMAP_PAIRS):
            batch = list(pairs[start : start + COLMAP_PAIRS])
            with scratch_folder(self._project) as scratch:
                found = self._colmap.call(
                    sift.match, self._project, batch, moving, scratch, self._device
                )
            yield from found
