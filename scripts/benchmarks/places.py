"""Queries and pair lists on sets whose truth owes nothing to SIFT.

usage: scripts/benchmark places [recall|geotags|walks|details|lists|shortlists|cost ...]
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from scenes import CACHE, DATA, SCENES, mixed_folder, print_table

import pairpick
from pairpick import BuildOptions, ExportOptions, Match, QueryOptions
from pairpick.core.edges import Edges
from pairpick.core.records import SAME_PLACE
from pairpick.core.results import silent
from pairpick.embedding.fc7 import POOLED_WIDTH, fit_fc7, pca_projection, through_fc7
from pairpick.embedding.patches import embedding_of
from pairpick.photos import exif
from pairpick.photos.context import metres_apart
from pairpick.photos.decoding import read_tags
from pairpick.queries.answering import open_answerer
from pairpick.ranking.ranker import PATCH_SHORTLIST
from pairpick.store.catalog import Index, ShardRows, read_index

PLACES = DATA / "places"
AMONG = ("liberty", "church", "lund", "courthouse", "castle")  # the scenes that wxbs is hidden in
NIGHT = PLACES / "gardens/queries/night_right"
STRANGERS = ("half", "corridors", "bonnet", "pages", "watermark")
CROPS = 40


def linked(folder: Path, photos: Iterable[tuple[str, Path]]) -> Path:
    for name, target in photos:
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(target)
    return folder


def photos_in(folder: Path, prefix: str = "") -> list[tuple[str, Path]]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return [(prefix + path.relative_to(folder).as_posix(), path) for path in paths]


def folder_of(name: str) -> Path:
    """A set of `places/`, or one of STRANGERS."""
    if name not in STRANGERS:
        return PLACES / name
    if not (folder := CACHE / "strangers" / name).exists():
        subprocess.run([sys.executable, DATA / "stranger-case", name, folder], check=True)
    return folder


def index_of(name: str) -> Path:
    """Delete it from the cache after a change to indexing."""
    photos = photos_in(folder_of(name) / "index")
    for scene in AMONG if name == "wxbs" else ():
        photos += photos_in(SCENES[scene].images, f"{scene}/")
    folder = linked(CACHE / "places" / name, photos)
    pairpick.build_index(folder, index := folder.with_suffix(".index"))
    return index


def ask(index: Path, queries: Path, **options: Any) -> list[Match]:
    return pairpick.localise(index, queries, QueryOptions(root=queries, **options)).matches


def judged(folder: Path, lines: Iterable[str], scratch: Path) -> dict[str, dict[str, float]]:
    (path := scratch / "answers").write_text("".join(f"{line}\n" for line in lines))
    return json.loads(
        subprocess.check_output([sys.executable, DATA / "score-queries", folder, path])
    )


def as_json(matches: Iterable[Match]) -> Iterable[str]:
    return (json.dumps(match._asdict()) for match in matches)


def recall(scratch: Path) -> None:
    rows = []
    for name in ("gardens", "holidays", "wxbs"):
        matches = ask(index_of(name), PLACES / name / "queries", min_chance=0)
        kept = judged(PLACES / name, as_json(m for m in matches if (m.chance or 0) >= 0.7), scratch)
        for part, found in judged(PLACES / name, as_json(matches), scratch).items():
            rows.append([name, part, found["r1"], found["r10"], found["map"], kept[part]["r1"]])
    print_table(["Set", "Queries", "Recall@1", "Recall@10", "mAP", "Recall@1, no flags"], rows)


def geotags(scratch: Path) -> None:
    """Each fourth of the photos in turn are queries, without their EXIF."""
    rows = []
    for name in ("seneca", "lund"):
        photos, found = photos_in(SCENES[name].images), []
        for start in range(4):
            held, index = dict(photos[start::4]), scratch / f"{name}{start}"
            pairpick.build_index(SCENES[name].images, index, BuildOptions(exclude=list(held)))
            with pairpick.open_index(index) as opened:
                for path in held.values():
                    pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)))
                    for *place, radius in opened.answer(pixels).positions.values():
                        both = np.array([place, exif.position(read_tags(path))])
                        found.append((metres_apart(both, np.r_[0], np.r_[1])[0], radius))
        errors, radii = np.transpose(found)
        shares = len(found) / len(photos), np.mean(errors <= radii)
        rows.append([name, *map(float, (*shares, np.median(errors), np.median(radii)))])
    print_table(["Scene", "Placed", "Within the radius", "Median error (m)", "Radius (m)"], rows)


def walks(scratch: Path) -> None:
    """Of the tower's clips along corridors, every fourth frame is indexed, and the rest ask."""
    clips = defaultdict(list)
    for name, path in photos_in(PLACES / "tower/index"):
        clips[name.rpartition("_frame")[0]].append((name, path))
    asked = [clip for clip in clips if "hallway" in clip and clip.startswith("f")]
    kept = (photo for clip, own in clips.items() for photo in own[:: 4 if clip in asked else 1])
    pairpick.build_index(linked(scratch / "in", kept), scratch / "index")
    for clip in asked:
        linked(scratch / "walks" / clip, (own for n, own in enumerate(clips[clip]) if n % 4))
    for sequence in (False, True):
        found = ask(scratch / "index", scratch / "walks", k=1, min_chance=0, sequence=sequence)
        right = np.mean([match.query[:3] == match.image[:3] for match in found])
        print(f"Right floor of {len(found)} frames, {sequence=}: {right:.3f}")


def mixed_index() -> Path:
    pairpick.build_index(mixed_folder(), CACHE / "mixed.index")
    return CACHE / "mixed.index"


def giou(a: Any, b: Any) -> float:
    def area(low: Any, high: Any) -> float:
        return float(np.prod(np.maximum(high - low, 0)))

    shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    union = area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared
    return shared / union - 1 + union / area(np.minimum(a[:2], b[:2]), np.maximum(a[2:], b[2:]))


def details(scratch: Path) -> None:
    case = scratch / "close-ups"
    subprocess.run(
        [sys.executable, DATA / "odd-case", "close-ups", DATA / "captures/brighton", case]
    )
    pairpick.build_index(case / "index", scratch / "index")
    found = judged(case, as_json(ask(scratch / "index", case / "queries")), scratch)
    print("Close-ups, first:", {part: (own["r1"], own["queries"]) for part, own in found.items()})
    random, photos, boxes = np.random.default_rng(0), photos_in(mixed_folder()), {}
    for kind in ("crops", "mirrored"):
        (scratch / kind).mkdir()
    for number in random.choice(len(photos), CROPS, replace=False).tolist():
        photo, corner = Image.open(photos[number][1]), random.uniform(0, 0.8, 2)
        boxes[number] = box = (np.r_[corner, corner + 0.2] * (photo.size * 2)).round()
        for kind, made in (("crops", photo.crop(tuple(box))), ("mirrored", photo)):
            made = ImageOps.exif_transpose(made)
            made = ImageOps.mirror(made) if kind == "mirrored" else made
            made.save(scratch / kind / f"{number}.jpg", quality=92)
    for kind in ("crops", "mirrored"):
        firsts = {int(m.query[:-4]): m for m in ask(mixed_index(), scratch / kind, k=1)}
        right = {n: m for n, m in firsts.items() if m.image == photos[n][0]}
        marked = sum(match.mirrored for match in right.values())
        print(f"{kind}: {len(right)} of {CROPS} first, {len(firsts)} answered, {marked} mirrored")
        if kind == "crops":
            scores = [giou(np.array(m.box), boxes[n]) if m.box else -1 for n, m in right.items()]
            print(f"Mean GIoU of their boxes: {np.mean(scores):.3f}")


def lists(scratch: Path) -> None:
    walk = photos_in(PLACES / "gardens/index", "index/") + photos_in(NIGHT, "queries/night_right/")
    order = np.random.default_rng(0).permutation(len(walk))
    cases = {"gardens": walk, "gardens, shuffled": walk}
    for name in ("wxbs", "holidays"):
        cases[name] = [p for p in photos_in(PLACES / name) if "/" in p[0]]
    rows = []
    for title, photos in cases.items():
        given = [f"{n:03}.jpg" for n in order] if "shuffled" in title else [n for n, _ in photos]
        real = {name: photo[0] for name, photo in zip(given, photos, strict=True)}
        folder = linked(scratch / title, zip(given, (path for _, path in photos), strict=True))
        verdict = pairpick.write_pairs(
            folder, path := scratch / f"{title}.txt", ExportOptions(format="hloc")
        )
        lines = (" ".join(map(real.__getitem__, line.split())) for line in path.open())
        found = judged(PLACES / title.partition(",")[0], lines, scratch)
        found.pop("day_left", None)
        [share] = [part["found"] for part in found.values()]
        rows.append([title, share, verdict.pairs, len(verdict.groups), len(verdict.unlisted)])
    print_table(["Photos", "Found", "Pairs", "Groups", "In no pair"], rows)
    towns = [p for p in photos_in(folder_of("bonnet")) if p[0].startswith(("index", "queries/str"))]
    pairpick.write_pairs(linked(scratch / "towns", towns), path, ExportOptions(format="hloc"))
    crossing = [a[0] != b[0] for a, b in map(str.split, path.open())]
    print(f"Two towns with one bonnet: {sum(crossing)} of {len(crossing)} pairs cross")
    pairpick.export_pairs(
        mixed_index(), path := scratch / "mixed.txt", ExportOptions(format="hloc")
    )
    ends = np.char.partition(np.loadtxt(path, str), "/")[..., 0]
    print(f"Ten scenes: {np.mean(ends[:, 0] != ends[:, 1]):.2%} of {len(ends)} pairs cross scenes")


def shortlists(scratch: Path) -> None:
    """The second half of gardens by night, among all other photos, under three fc7s."""
    photos = [
        p
        for n in ("gardens", "tower", "holidays")
        for p in photos_in(PLACES / n / "index", f"{n}/")
    ]
    photos += (p for name, scene in SCENES.items() for p in photos_in(scene.images, f"{name}/"))
    pairpick.build_index(linked(CACHE / "places/crowd", photos), CACHE / "places/crowd.index")
    index, night = read_index(CACHE / "places/crowd.index"), sorted(NIGHT.iterdir())
    first, half = index.photos.names.index("gardens/000.jpg"), len(night) // 2
    embeddings, rows = index.photos.embeddings(index.pooling), []
    with open_answerer(index, QueryOptions()) as answerer:
        records = list(answerer.described({str(path): path for path in night}, silent)[0].values())
    asked = np.array([embedding_of(record, index.pooling) for record in records])
    axes, count = pca_projection(embeddings, None), len(embeddings)
    near = [(first + n + step, count + n) for n in range(half) for step in range(-min(n, 2), 3)]
    inputs = through_fc7(np.r_[embeddings, asked], axes)
    trained = axes @ fit_fc7(inputs, np.arange(count), Edges(*np.transpose(near)), POOLED_WIDTH)
    random = np.random.default_rng(0).standard_normal(index.fc7.shape, np.float32)
    for name, fc7 in (("random", random), ("fitted", index.fc7), ("trained", trained)):
        vectors = through_fc7(embeddings, fc7)
        with open_answerer(
            replace(index, fc7=fc7, pooled_vectors=vectors), QueryOptions()
        ) as answerer:
            ranked = [
                query.ranked for query in answerer.queries(records[half:], index.distinct, 10)
            ]
        frames = first + np.arange(half, len(night))[:, None]
        true = np.abs(np.argsort(-through_fc7(asked[half:], fc7) @ vectors.T) - frames) <= 2
        right = np.abs([[found.photos[0]] for found in ranked] - frames)[:, 0] <= 2
        answered = right & [found.chances[0] >= SAME_PLACE for found in ranked]
        shares = true[:, 0], true[:, :PATCH_SHORTLIST].any(1), right, answered
        rows.append([name, *(float(share.mean()) for share in shares)])
    print_table([f"fc7, among {count}", "Nearest vector", "Compared", "First", "Answered"], rows)


def made_up(index: Index, count: int) -> Index:
    """The index with further photos, whose vectors are random and whose records are its own."""
    own, photos, random = len(index.photos), index.photos, np.random.default_rng(0)
    rows = np.arange(count) % own

    def padded(vectors: Any) -> Any:
        more = random.standard_normal((count - own, vectors.shape[1]), np.float32)
        return np.r_[vectors, more / np.linalg.norm(more, axis=1, keepdims=True)].astype("f4")

    records, patches = (
        ShardRows(p.shards, p.rows[rows]) for p in (photos.records, photos.patch_places)
    )
    facts, names = photos.facts[rows], [f"{n}.jpg" for n in range(count)]
    facts["position"][own:] = np.nan
    return replace(
        index,
        photos=type(photos)(photos.folder, names, facts, photos.stamps[rows], records, patches),
        originals=np.r_[index.originals, own:count],
        leaders=np.r_[index.leaders, own:count],
        fixed=index.fixed._replace(mask_of=index.fixed.mask_of[rows]),
        impostors=index.impostors[rows],
        pooled_vectors=padded(index.pooled_vectors),
    )


def cost(scratch: Path) -> None:
    held = photos_in(mixed_folder())[::20]
    index = shutil.copytree(mixed_index(), scratch / "rest")
    info = pairpick.build_index(mixed_folder(), index, BuildOptions(exclude=[n for n, _ in held]))
    print(f"{sum(p.stat().st_size for p in index.iterdir()) / info.images / 1000:.1f} kB a photo")
    for count in (1_000, 100_000):
        asking, describing = [], []
        with open_answerer(made_up(read_index(index), count), QueryOptions()) as answerer:
            for _, path in held:
                start = time.perf_counter()
                answerer.described({"": path.read_bytes()}, silent)
                describing.append(time.perf_counter() - start)
                answerer.answer(path, QueryOptions(), silent)
                asking.append(time.perf_counter() - start - describing[-1])
        asked, described = 1000 * median(asking), 1000 * median(describing)
        print(
            f"Among {count}: {asked:.0f} ms, {described:.0f} to describe: {asked / described:.2f}"
        )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (recall, geotags, walks, details, lists, shortlists, cost)
    }
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[chosen](Path(temporary))
