"""pairpick tells a structure-from-motion pipeline which photo pairs are worth matching.

The names in `__all__` are the public API. Every submodule is internal, and may change.
"""

from pairpick.api.demo import run_demo
from pairpick.api.pairs import (
    build_index,
    export_pairs,
    find_pairs,
    info,
    write_pairs,
    write_report,
)
from pairpick.api.querying import find_overlap, localise, query
from pairpick.api.reconstruction import match, repair
from pairpick.api.training import evaluate, make_labels, train, train_overlap
from pairpick.core.errors import PairpickError
from pairpick.core.options import (
    BuildOptions,
    ExportOptions,
    LabelOptions,
    MatchOptions,
    PairOptions,
    QueryOptions,
    TrainOptions,
)
from pairpick.core.results import (
    Answers,
    Demo,
    IndexInfo,
    Labelled,
    Match,
    Overlap,
    Pair,
    Skipped,
    Standing,
    Trained,
    Verdict,
)
from pairpick.training.recipes import Recipe

__all__ = [
    "Answers",
    "BuildOptions",
    "Demo",
    "ExportOptions",
    "IndexInfo",
    "LabelOptions",
    "Labelled",
    "Match",
    "MatchOptions",
    "Overlap",
    "Pair",
    "PairOptions",
    "PairpickError",
    "QueryOptions",
    "Recipe",
    "Skipped",
    "Standing",
    "TrainOptions",
    "Trained",
    "Verdict",
    "build_index",
    "evaluate",
    "export_pairs",
    "find_overlap",
    "find_pairs",
    "info",
    "localise",
    "make_labels",
    "match",
    "query",
    "repair",
    "run_demo",
    "train",
    "train_overlap",
    "write_pairs",
    "write_report",
]
