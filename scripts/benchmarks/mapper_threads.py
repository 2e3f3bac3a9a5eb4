"""What it costs to hold COLMAP's mapper to one thread, and whether all threads repeat a model."""

import tempfile
import time
from pathlib import Path

import numpy as np
from scenes import SCENES, print_table

import pairpick
from pairpick.colmap.database import open_database, pair_id
from pairpick.sfm.backend import mapper

RUNS = 2


def timed(job: mapper.Job, threads: int) -> list[float | str]:
    mapper.THREADS, start = threads, time.perf_counter()
    first, *others = (mapper.map_pairs(job)[0].centres for _ in range(RUNS))
    same = all(np.array_equal(first, centres) for centres in others)
    return [(time.perf_counter() - start) / RUNS, "yes" if same else "no"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        pairpick.match(SCENES["lewis"].images, path := Path(scratch, "database.db"))
        with open_database(path) as database:
            pairs = [pair_id(pair.id_a, pair.id_b) for pair in database.tried_pairs()]
            job = mapper.Job(path, pairs, len(database.names()), seed=0)
        rows = [["one", *timed(job, 1)], ["all", *timed(job, -1)]]
    print_table(["Threads", "Wall (s)", "The same model each time"], rows)
