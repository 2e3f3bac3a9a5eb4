"""Measure indexes against a label file, and write the figures, rows and plots."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.core.formats import csv_line
from pairpick.core.results import Progress
from pairpick.evaluation.labels import Sample, read_labels, sample_pairs
from pairpick.evaluation.measures import Measured, measure
from pairpick.evaluation.plots import draw_curves, draw_histograms, draw_recall
from pairpick.evaluation.recall import measure_recall
from pairpick.evaluation.truth import Truth
from pairpick.photos.sheets import Cell, draw_sheet
from pairpick.runtime.ledger import Ledger
from pairpick.runtime.outputs import write_lines
from pairpick.runtime.overwriting import require_output, require_outside
from pairpick.store.catalog import read_index

HARDEST = 8
PLOTS = ("roc", "pr", "recall", "histogram", "hardest", "calibration")
OUTPUTS = ("metrics.json", *(f"{plot}.png" for plot in PLOTS))


def write_evaluation(
    paths: Sequence[Path],
    truth: Truth,
    folder: Path,
    seed: int,
    queries: Path | None,
    progress: Progress,
) -> dict[str, Any]:
    """Writes the evaluation. Returns the first index's metrics, with every index's in `indexes`."""
    indexes = [read_index(path) for path in paths]
    names = indexes[0].photos.names
    for path, index in zip(paths, indexes, strict=True):
        if index.photos.names != names:
            raise PairpickError(
                f"{path} and {paths[0]} hold different photos; index the same ones."
            )
        require_outside(folder, [Path(index.manifest.images), *filter(None, [queries])])
    if folder.is_file():
        raise PairpickError(f"Writing to {folder} would replace a file; give a new folder.")
    require_output(folder / "scores.csv")
    ledger = Ledger(folder, "evaluate").recover()
    if not ledger.files and set(ledger.strangers()) & {"scores.csv", *OUTPUTS}:
        raise PairpickError(f"{folder} holds files that would be replaced; give a new folder.")
    if queries:
        found = [
            measure_recall(str(path), index, queries, truth, progress)
            for path, index in zip(paths, indexes, strict=True)
        ]
        metrics = found[0].metrics | {"indexes": [result.metrics for result in found]}
        with ledger.staging() as stage:
            draw_recall(found, stage)
            write_lines(stage / "metrics.json", [json.dumps(metrics, indent=1)])
        return metrics
    if truth.labels is None:
        raise PairpickError("--within and --within-metres are for query photos; add --queries DIR.")
    labels = read_labels(truth.labels, names)
    sample = sample_pairs(labels.codes, len(names), 1.0, np.random.default_rng(seed))
    results = [
        measure(str(p), index, sample, labels) for p, index in zip(paths, indexes, strict=True)
    ]
    metrics = results[0].metrics | {"seed": seed, "indexes": [r.metrics for r in results]}
    with ledger.staging() as stage:
        for number, result in enumerate(results, 1):
            suffix = "" if number == 1 else f"-{number}"
            _write_scores(result, sample, stage / f"scores{suffix}.csv")
            _draw_hardest(result, sample, stage / f"hardest{suffix}.png")
        draw_curves(results, sample.labels, stage)
        draw_histograms(results, sample.labels, stage / "histogram.png")
        write_lines(stage / "metrics.json", [json.dumps(metrics, indent=1)])
    return metrics


def _write_scores(result: Measured, sample: Sample, path: Path) -> None:
    names = result.index.photos.names
    rows = zip(*(column.tolist() for column in (*sample, result.distances)), strict=True)
    lines = [csv_line((names[a], names[b], label, distance)) for a, b, label, distance in rows]
    write_lines(path, ["image_a,image_b,label,distance", *lines])


def _draw_hardest(result: Measured, sample: Sample, path: Path) -> None:
    """Draws the furthest positives beside the nearest negatives, where wrong labels show."""
    photos, nearest = result.index.photos, np.argsort(result.distances, kind="stable")

    def cells(row: int, kind: str) -> list[Cell]:
        pair = np.array([sample.a[row], sample.b[row]])
        notes = kind, f"D = {result.distances[row]:.3g}"
        return list(map(Cell, photos.previews(pair), [photos.names[p] for p in pair], notes))

    positives = nearest[sample.labels[nearest] == 1][::-1][:HARDEST]
    negatives = nearest[sample.labels[nearest] == 0][:HARDEST]
    rows = zip(positives, negatives, strict=True)
    gap = Cell(None, "")
    draw_sheet([[*cells(p, "matching"), gap, *cells(n, "not matching")] for p, n in rows], path)
