from .api.demo import run_demo as run_demo
from .api.groups import write_groups as write_groups, write_report as write_report
from .api.locating import OpenProject as OpenProject, locate as locate, open_project as open_project
from .api.pairs import (
    build_index as build_index,
    export_pairs as export_pairs,
    find_pairs as find_pairs,
    info as info,
    write_pairs as write_pairs,
)
from .api.querying import (
    OpenIndex as OpenIndex,
    find_overlap as find_overlap,
    localise as localise,
    open_index as open_index,
    query as query,
)
from .api.reconstruction import (
    extract_frames as extract_frames,
    map_database as map_database,
    match as match,
    reconstruct as reconstruct,
    repair as repair,
    restore as restore,
)
from .api.training import (
    evaluate as evaluate,
    make_labels as make_labels,
    save_model as save_model,
    train as train,
    train_overlap as train_overlap,
)
from .core.errors import PairpickError as PairpickError, PairpickWarning as PairpickWarning
from .core.options import (
    BuildOptions as BuildOptions,
    ExportOptions as ExportOptions,
    LabelOptions as LabelOptions,
    LocateOptions as LocateOptions,
    MatchOptions as MatchOptions,
    PairOptions as PairOptions,
    QueryOptions as QueryOptions,
    TrainOptions as TrainOptions,
)
from .core.recipes import Recipe as Recipe
from .core.results import (
    Answers as Answers,
    Changes as Changes,
    Demo as Demo,
    Frame as Frame,
    Frames as Frames,
    Groups as Groups,
    IndexInfo as IndexInfo,
    Labelled as Labelled,
    LookAlikes as LookAlikes,
    Match as Match,
    Near as Near,
    Overlap as Overlap,
    Pair as Pair,
    Pose as Pose,
    Position as Position,
    Reason as Reason,
    Reconstruction as Reconstruction,
    Skipped as Skipped,
    SparseModel as SparseModel,
    Standing as Standing,
    Trained as Trained,
    Verdict as Verdict,
)
