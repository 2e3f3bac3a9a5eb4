"""pairpick tells a structure-from-motion pipeline which photo pairs are worth matching.

The names in `__all__` are the public API. Every submodule is internal, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pairpick.api.demo import run_demo
    from pairpick.api.groups import write_groups, write_report
    from pairpick.api.locating import OpenProject, locate, open_project
    from pairpick.api.pairs import (
        build_index,
        export_pairs,
        find_pairs,
        info,
        write_pairs,
    )
    from pairpick.api.querying import OpenIndex, find_overlap, localise, open_index, query
    from pairpick.api.reconstruction import (
        extract_frames,
        map_database,
        match,
        reconstruct,
        repair,
        restore,
    )
    from pairpick.api.training import evaluate, make_labels, save_model, train, train_overlap
    from pairpick.core.errors import PairpickError, PairpickWarning
    from pairpick.core.options import (
        BuildOptions,
        ExportOptions,
        LabelOptions,
        LocateOptions,
        MatchOptions,
        PairOptions,
        QueryOptions,
        TrainOptions,
    )
    from pairpick.core.recipes import Recipe
    from pairpick.core.results import (
        Answers,
        Changes,
        Demo,
        Frame,
        Frames,
        Groups,
        IndexInfo,
        Labelled,
        LookAlikes,
        Match,
        Near,
        Overlap,
        Pair,
        Pose,
        Position,
        Reason,
        Reconstruction,
        Skipped,
        SparseModel,
        Standing,
        Trained,
        Verdict,
    )

__all__ = [
    "Answers",
    "BuildOptions",
    "Changes",
    "Demo",
    "ExportOptions",
    "Frame",
    "Frames",
    "Groups",
    "IndexInfo",
    "LabelOptions",
    "Labelled",
    "LocateOptions",
    "LookAlikes",
    "Match",
    "MatchOptions",
    "Near",
    "OpenIndex",
    "OpenProject",
    "Overlap",
    "Pair",
    "PairOptions",
    "PairpickError",
    "PairpickWarning",
    "Pose",
    "Position",
    "QueryOptions",
    "Reason",
    "Recipe",
    "Reconstruction",
    "Skipped",
    "SparseModel",
    "Standing",
    "TrainOptions",
    "Trained",
    "Verdict",
    "build_index",
    "evaluate",
    "export_pairs",
    "extract_frames",
    "find_overlap",
    "find_pairs",
    "info",
    "localise",
    "locate",
    "make_labels",
    "map_database",
    "match",
    "open_index",
    "open_project",
    "query",
    "reconstruct",
    "repair",
    "restore",
    "run_demo",
    "save_model",
    "train",
    "train_overlap",
    "write_groups",
    "write_pairs",
    "write_report",
]

_HOMES = [
    "core.errors",
    "core.options",
    "core.results",
    "api.demo",
    "api.groups",
    "api.locating",
    "api.pairs",
    "api.querying",
    "api.reconstruction",
    "api.training",
    "core.recipes",
]


def __getattr__(name: str) -> object:
    """Names load at first use, so that the program can handle Ctrl-C before numpy imports."""
    for home in _HOMES if name in __all__ else ():
        if found := getattr(import_module(f"pairpick.{home}"), name, None):
            return found
    raise AttributeError(f"module 'pairpick' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
