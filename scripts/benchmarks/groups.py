"""Are the groups right? Each scene alone, all in one folder, and a heap of two scenes and strays.

Also each scene's ROC AUC before and after fc7 is fitted, in an index from `build-index`.
"""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from scenes import DATA, SCENES, Scene, mixed_folder, print_table
from scipy.cluster.hierarchy import DisjointSet

import pairpick

HEAPED = ("church", "castle")
STRAYS = 12


def alone(scene: Scene, scratch: Path) -> list[object]:
    verdict = pairpick.write_pairs(scene.images, scratch / "pairs", index=scratch / scene.name)
    joined = DisjointSet(scene.names())
    for pair in scene.truth():
        joined.merge(*pair)
    largest = max(joined.subsets(), key=len)
    held = max(len(largest.intersection(group)) for group in verdict.members)
    pairpick.build_index(scene.images, scratch / scene.name)
    metrics = pairpick.evaluate(scratch / scene.name, scene.verified, scratch / "curves")
    aucs = (part["roc_auc"] for part in (metrics["before_fit"], metrics, metrics["pair_score"]))
    return [scene.name, verdict.groups, len(largest), held / len(largest), *aucs]


def together(scratch: Path) -> None:
    groups = pairpick.write_pairs(mixed_folder(), scratch / "mixed").members
    mixing = sum(len({name.split("/")[0] for name in group}) > 1 for group in groups)
    print(f"\nIn one folder, {mixing} of {len(groups)} groups mix scenes.")


def heap(scratch: Path) -> None:
    (images := scratch / "heap").mkdir()
    for name in HEAPED:
        for photo in SCENES[name].names():
            shutil.copyfile(SCENES[name].images / photo, images / f"{name}-{photo}")
    others = [scene.images / scene.names()[0] for n, scene in SCENES.items() if n not in HEAPED]
    others += [min(folder.iterdir()) for folder in sorted(DATA.glob("posed/*/images"))]
    for number, path in enumerate(others[:STRAYS]):
        shutil.copyfile(path, images / f"stray{number}-{path.name}")
    pairs = pairpick.find_pairs(images)
    wasted = sum(p.image_a.split("-")[0] != p.image_b.split("-")[0] for p in pairs)
    print(f"In the heap, {wasted} of {len(pairs)} pairs touch a stray or cross scenes.")
    for model in pairpick.reconstruct(images, scratch / "models").models:
        print("A model holds", dict(Counter(name.split("-")[0] for name in model.registered)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        header = ["Scene", "Groups", "Largest verified", "Held", "Trunk", "fc7", "Score"]
        print_table(header, (alone(scene, Path(folder)) for scene in SCENES.values()))
        together(Path(folder))
        heap(Path(folder))
