"""pairpick tells a structure-from-motion pipeline which photo pairs are worth matching.

The names in `__all__` are the public API. Every submodule is internal, and may change.
"""

from pairpick.api import build_index, export_pairs, find_pairs, info, query
from pairpick.errors import PairpickError
from pairpick.export.options import ExportOptions
from pairpick.indexing.options import BuildOptions
from pairpick.pairing.options import PairOptions
from pairpick.photos.finding import Skipped
from pairpick.results import IndexInfo, Match, Pair, Verdict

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
