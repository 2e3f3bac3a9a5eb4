"""The report on a run of `reconstruct`."""

from pathlib import Path

import numpy as np

from pairpick.core.edges import encode
from pairpick.core.results import Reconstruction
from pairpick.pairs.selection import select_pairs
from pairpick.report.contents import Topic
from pairpick.report.model import model_contents
from pairpick.report.page import write_page
from pairpick.sfm.project.reasons import Judged
from pairpick.sfm.project.run import Mapped, Run
from pairpick.sfm.verdict.assessing import photos_of


def write_project_page(
    run: Run, mapped: Mapped, judged: Judged, result: Reconstruction, path: Path
) -> None:
    modelling, index = mapped.modelling, mapped.modelling.update.index
    contents = [
        model_contents(found.model, index, found.angles * ~found.without_depth)
        for found in judged.assessments
    ]
    contradicted = (
        encode(*photos_of(index, found.model)[np.array(found.contradicted)])
        for found in judged.assessments
    )
    topic = Topic(
        select_pairs(index, run.settings.pairs, modelling.matched.outcomes.present),
        [["reconstruct", "-o", run.folder.path]],
        modelling.matched.outcomes,
        modelling.matched.suspects,
        contents,
        result,
        modelling.matched.rules.denied,
        modelling.update.pictures,
        contradicted=np.concatenate([np.empty(0, np.int64), *contradicted]),
    )
    write_page(topic, path, run.progress, run.folder.path)
