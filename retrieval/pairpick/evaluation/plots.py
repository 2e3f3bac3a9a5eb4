"""ROC, precision-recall, distance and budget plots."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from pairpick.evaluation.measures import Measured
from pairpick.evaluation.recall import Recalled
from pairpick.runtime.outputs import writing
from pairpick_index import Array

TITLE_LENGTH = 32  # characters; a longer path would push the legend off the plot


def _plain(text: str) -> str:
    """Shortens and escapes a label for Matplotlib.

    It would read `$` as mathematics, and hide a label that starts with `_`.
    """
    text = text if len(text) <= TITLE_LENGTH else f"…{text[1 - TITLE_LENGTH :]}"
    return " " + text.encode("utf-8", "replace").decode().replace("$", r"\$")


def _save(figure: Figure, path: Path) -> None:
    with writing(path) as stream:
        figure.savefig(stream, format="png", dpi=130)


def _axes(x: str, y: str) -> Any:
    axes = Figure((6.4, 4.8), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y, ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    return axes


def _rankings(results: Sequence[Measured], metric: str) -> Iterator[tuple[Array, dict[str, str]]]:
    for number, result in enumerate(results):
        title, colour = _plain(result.title), f"C{number}"
        if fitted := result.index.fc7.size > 0:
            label = f"{title}, before the fit ({result.metrics['before_fit'][metric]:.3f})"
            yield -result.unfitted, {"label": label, "color": colour, "linestyle": ":"}
        label = f"{title}, {'fitted fc7' if fitted else 'embedding'} ({result.metrics[metric]:.3f})"
        yield -result.distances, {"label": label, "color": colour}
        if result.index.manifest.rerank:
            label = f"{title}, pair score ({result.metrics['pair_score'][metric]:.3f})"
            yield result.scores, {"label": label, "color": colour, "linestyle": "--"}


def draw_curves(results: Sequence[Measured], labels: Array, folder: Path) -> None:
    roc, pr = _axes("False positive rate", "True positive rate"), _axes("Recall", "Precision")
    budget = _axes("Pairs a photo", "Share of the matching pairs listed")
    roc.plot([0, 1], [0, 1], ":", color="grey")
    for scores, style in _rankings(results, "roc_auc"):
        roc.plot(*roc_curve(labels, scores)[:2], **style)
    for scores, style in _rankings(results, "average_precision"):
        pr.plot(*precision_recall_curve(labels, scores)[1::-1], drawstyle="steps-post", **style)
    for result in results:
        points = [(p["pairs_per_photo"], p["recall"]) for p in result.metrics["recall_by_budget"]]
        budget.plot(*np.transpose(points), marker="o", label=_plain(result.title))
    roc.legend(title="Area under the curve", loc="lower right")
    pr.legend(title="Average precision", loc="lower left")
    budget.legend(loc="lower right")
    for name, axes in (("roc", roc), ("pr", pr), ("recall", budget)):
        _save(axes.figure, folder / f"{name}.png")


def draw_recall(results: Sequence[Recalled], folder: Path) -> None:
    """The ROC and PR curves are over all answers, by their chances."""
    roc, pr = _axes("False positive rate", "True positive rate"), _axes("Recall", "Precision")
    recall = _axes("k", "Share of the queries with a true photo among the first k")
    held = _axes("Chance of a query's first answer", "Share of those that is true")
    held.plot([0, 1], [0, 1], ":", color="grey", label="As promised")
    for title, labels, scores, metrics in results:
        if bands := metrics.get("calibration"):
            held.plot(
                *zip(*((b["chance"], b["true"]) for b in bands), strict=True),
                "o-",
                label=_plain(title),
            )
        for name, found in metrics["folders"].items():
            label = _plain(title if name == "." else f"{title}: {name}")
            recall.plot(
                list(map(int, found["recall"])), list(found["recall"].values()), "o-", label=label
            )
        if "roc_auc" in metrics:
            roc.plot(*roc_curve(labels, scores)[:2], label=_plain(title))
            pr.plot(*precision_recall_curve(labels, scores)[1::-1], label=_plain(title))
    for name, axes in (("roc", roc), ("pr", pr), ("recall", recall), ("calibration", held)):
        if axes.lines:
            axes.legend(loc="lower left")
        _save(axes.figure, folder / f"{name}.png")


def draw_histograms(results: Sequence[Measured], labels: Array, path: Path) -> None:
    figure = Figure((6.4, 3 * len(results)), layout="constrained")
    for number, result in enumerate(results, 1):
        axes = figure.add_subplot(len(results), 1, number)
        bins = np.histogram_bin_edges(result.distances, 40).tolist()
        for label, name in ((1, "matching"), (0, "not matching")):
            axes.hist(result.distances[labels == label], bins, alpha=0.6, label=name)
        axes.set(title=_plain(result.title), xlabel="Distance D", ylabel="Pairs")
        axes.legend()
    _save(figure, path)
