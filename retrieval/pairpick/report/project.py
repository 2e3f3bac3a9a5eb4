"""The report on a run of `reconstruct`."""

from pathlib import Path

import numpy as np

from pairpick.core.edges import encode
from pairpick.core.results import Reconstruction
from pairpick.pairs.selection import select_pairs
from pairpick.report.contents import Topic
from pairpick.report.model import model_contents
from pairpick.report.page import write_page
from pairpick.sfm.project.reasons import RunVerdict
from pairpick.sfm.project.run import Mapped, Run
from pairpick.sfm.verdict.assessing import photos_of


def write_project_page(
    run: Run, mapped: Mapped, run_verdict: RunVerdict, result: Reconstruction, path: Path
) -> None:
    modelling, index = mapped.modelling, mapped.modelling.builder.index
    contents = [
        model_contents(found.model, index, found.angles * ~found.without_depth)
        for found in run_verdict.assessments
    ]
    contradicted = (
        encode(*photos_of(index, found.model)[np.array(found.contradicted)])
        for found in run_verdict.assessments
    )
    topic = Topic(
        select_pairs(index, run.settings.pairs, modelling.matching.tried_pairs.present),
        [["reconstruct", "-o", run.folder.path]],
        modelling.matching.tried_pairs,
        modelling.matching.suspects,
        contents,
        result,
        modelling.matching.rules.denied,
        modelling.builder.pictures,
        contradicted=np.concatenate([np.empty(0, np.int64), *contradicted]),
    )
    write_page(topic, path, run.progress, run.folder.path)
