"""Bag-of-words labels against each scene's verified.txt. Leaves the labels in the cache."""

from pathlib import Path

import numpy as np
from scenes import CACHE, SCENES, Scene, print_table
from sklearn.metrics import roc_auc_score

from pairpick.core.edges import decode, encode
from pairpick.core.results import silent
from pairpick.evaluation import bow
from pairpick.evaluation.labels import read_labels, write_labels
from pairpick.runtime.workers import start_workers

SHORT = 20


def labels_path(scene: Scene) -> Path:
    path = CACHE / scene.name / "bow.txt"
    if not path.exists():
        bow.write_bow_labels(scene.images, path)
    return path


def compare(scene: Scene) -> list[float]:
    with start_workers() as workers, bow.visual_words(scene.images, workers, silent) as words:
        codes, products = bow.most_similar(words.vectors, bow.TOP)
        inliers = bow.verify(words.bank, decode(codes), workers, silent)
    names, labelled = words.names, inliers >= bow.MIN_INLIERS
    rows = zip(*decode(codes[labelled]), inliers[labelled].tolist(), strict=True)
    write_labels(CACHE / scene.name / "bow.txt", ((names[a], names[b], [n]) for a, b, n in rows))
    true = np.isin(codes, read_labels(scene.verified, names).codes)
    random, photos = np.random.default_rng(0), np.arange(len(names))
    others = [random.choice(np.delete(photos, photo), SHORT, replace=False) for photo in photos]
    shortlists = (
        codes,
        bow.most_similar(words.vectors, SHORT)[0],
        encode(photos[:, None], np.array(others)),
    )
    figures = []
    for shortlist in shortlists:
        listed = labelled & np.isin(codes, shortlist)
        figures += [true[listed].mean(), listed[true].mean()]
    return [*figures, roc_auc_score(true, products)]


if __name__ == "__main__":
    results = {name: compare(scene) for name, scene in SCENES.items()}
    results["mean"] = np.mean(list(results.values()), axis=0).tolist()
    lists = ("Top 500", f"Top {SHORT}", f"Random {SHORT}")
    header = [f"{name} {measure}" for name in lists for measure in ("precision", "recall")]
    print_table(["Scene", *header, "BoW ROC AUC"], ([name, *row] for name, row in results.items()))
