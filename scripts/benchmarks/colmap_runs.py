"""COLMAP's side of the benchmarks: features, exhaustive matches and a vocabulary tree."""

import os
import shutil
from pathlib import Path

import numpy as np
import pycolmap
from scenes import CACHE, Scene, mixed_folder

MAX_FEATURES = 2048  # as in the scenes' verified.txt
TREE_WORDS = 32_768
TREE_DESCRIPTORS = 700_000

pycolmap.logging.minloglevel = 2


def extract(images: Path, database: Path, most: int = MAX_FEATURES) -> None:
    options = pycolmap.FeatureExtractionOptions()
    options.sift.max_num_features = most
    pycolmap.extract_features(database, images, extraction_options=options)


def match_list(database: Path, pairs: Path) -> None:
    options = pycolmap.ImportedPairingOptions(match_list_path=pairs)
    pycolmap.match_image_pairs(database, pairing_options=options)


def cached_database(scene: Scene, kind: str) -> Path:
    """A database of `features` alone, or with `exhaustive` or the `verified` pairs matched."""
    database = CACHE / scene.name / f"{kind}.db"
    if database.exists():
        return database
    database.parent.mkdir(parents=True, exist_ok=True)
    partial = database.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    if kind == "features":
        extract(scene.images, partial)
    else:
        shutil.copy(cached_database(scene, "features"), partial)
        if kind == "exhaustive":
            pycolmap.match_exhaustive(partial)
        else:
            match_list(partial, scene.verified)
    os.replace(partial, database)
    return database


def mixed_features() -> Path:
    """A database of the features of all scenes in one folder."""
    if not (database := CACHE / "mixed.db").exists():
        extract(mixed_folder(), partial := database.with_suffix(".partial"))
        os.replace(partial, database)
    return database


def vocabulary_tree() -> Path:
    """A tree trained on the scenes themselves, which favours it over COLMAP's download."""
    path = CACHE / "tree.bin"
    if not path.exists():
        with pycolmap.Database.open(mixed_features()) as database:
            images = database.read_all_images()
            blocks = [database.read_descriptors(image.image_id).data for image in images]
        sample = np.random.default_rng(0).permutation(np.concatenate(blocks))[:TREE_DESCRIPTORS]
        options = pycolmap.VisualIndex.BuildOptions()
        options.num_visual_words, options.num_iterations, options.num_rounds = TREE_WORDS, 2, 1
        tree = pycolmap.VisualIndex.create(128, 64)
        sift = pycolmap.FeatureExtractorType.SIFT
        tree.build(options, pycolmap.FeatureDescriptorsFloat(sift, sample.astype(np.float32)))
        tree.write(path)
    return path
