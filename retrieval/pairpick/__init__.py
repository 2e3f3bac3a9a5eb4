"""pairpick tells a structure-from-motion pipeline which photo pairs are worth matching.

The names in `__all__` are the public API. Every submodule is internal, and may change.
"""

from pairpick.api import build_index, export_pairs, find_pairs, info, query
from pairpick.core.errors import PairpickError
from pairpick.core.options import BuildOptions, ExportOptions, PairOptions
from pairpick.core.results import IndexInfo, Match, Pair, Skipped, Verdict

__all__ = [
    "BuildOptions",
    "ExportOptions",
    "IndexInfo",
    "Match",
    "Pair",
    "PairOptions",
    "PairpickError",
    "Skipped",
    "Verdict",
    "build_index",
    "export_pairs",
    "find_pairs",
    "info",
    "query",
]
