"""Queries held out of an index, queries of another place, and photos turned without a tag."""

import shutil
import tempfile
from pathlib import Path

from PIL import Image
from places import mixed_index
from scenes import SCENES, Scene, mixed_folder, print_table

import pairpick
from pairpick import BuildOptions, PairOptions


def first_matches(index: Path, names: list[str]) -> dict[str, str]:
    matches = pairpick.query(index, [mixed_folder() / name for name in names])
    return {match.query: match.image for match in reversed(matches)}


def held_out(scratch: Path) -> None:
    queries = [f"{name}/{photo}" for name, scene in SCENES.items() for photo in scene.names()[::5]]
    shutil.copytree(mixed_index(), scratch / "rest")
    pairpick.build_index(mixed_folder(), scratch / "rest", BuildOptions(exclude=queries))
    true = {
        (f"{name}/{a}", f"{name}/{b}")
        for name, scene in SCENES.items()
        for pair in map(list, scene.truth())
        for a, b in (pair, pair[::-1])
    }
    placeable = {a for a, b in true if a in queries and b not in queries}
    right = true & first_matches(scratch / "rest", queries).items()
    print(f"A verified partner first: {len(right)} of {len(placeable)} queries that have one")


def other_places(scratch: Path) -> None:
    """Every photo of each scene, against an index of the other nine."""
    rows = []
    for name, scene in SCENES.items():
        index = shutil.copytree(mixed_index(), scratch / f"without-{name}")
        pairpick.build_index(mixed_folder(), index, BuildOptions(exclude=name))
        queries = [f"{name}/{photo}" for photo in scene.names()]
        rows.append((name, len(queries), len(first_matches(index, queries))))
    total = "all", sum(row[1] for row in rows), sum(row[2] for row in rows)
    print_table(["Scene", "Queries", "Wrongly matched"], [*rows, total])


def turned(scene: Scene, scratch: Path) -> None:
    """Without any EXIF, and with every second photo turned by 90° or 180°."""
    (scratch / "turned").mkdir()
    for number, name in enumerate(scene.names()):
        photo = Image.open(scene.images / name).rotate((0, 90, 0, 180)[number % 4], expand=True)
        photo.save(scratch / "turned" / name, quality=95, exif=b"")
    for title, images in (("as taken", scene.images), ("turned", scratch / "turned")):
        pairs = pairpick.find_pairs(images, pairs=PairOptions(k=5))
        (scratch / "pairs.txt").write_text("".join(f"{p.image_a} {p.image_b}\n" for p in pairs))
        print(f"{scene.name}, {title}: yield {scene.score(scratch / 'pairs.txt')['yield']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        turned(SCENES["seneca"], Path(folder))
        held_out(Path(folder))
        other_places(Path(folder))
