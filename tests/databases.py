"""COLMAP databases, made and read through pycolmap itself."""

import shutil
import sqlite3
from contextlib import closing
from tempfile import TemporaryDirectory

import pycolmap

pycolmap.logging.minloglevel = 2


def extracted(images, database, most=2048):
    options = pycolmap.FeatureExtractionOptions()
    options.sift.max_num_features = most
    pycolmap.extract_features(database, images, extraction_options=options)
    return database


def match(database, pairs):
    options = pycolmap.ImportedPairingOptions(match_list_path=pairs)
    pycolmap.match_image_pairs(database, pairing_options=options)


def tried(path):
    """Each row of two_view_geometries: the pair's names, and its inlier count."""
    # A copy, since pycolmap upgrades what it opens.
    with (
        TemporaryDirectory() as scratch,
        pycolmap.Database.open(shutil.copy(path, scratch)) as database,
    ):
        names = {image.image_id: image.name for image in database.read_all_images()}
        return {
            frozenset((names[a], names[b])): len(
                database.read_two_view_geometry(a, b).inlier_matches
            )
            for a in names
            for b in names
            if a < b and database.exists_two_view_geometry(a, b)
        }


def verified(path):
    return {pair for pair, inliers in tried(path).items() if inliers >= 15}


def rows(path, table):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT * FROM {table}").fetchall()
