"""Flags that several commands share. Each has the name of the library's field for it."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from pairpick.core.errors import PairpickError
from pairpick.core.formats import FORMATS
from pairpick.core.options import CAMERA_MODES, DEVICES, MATCHERS, SEARCHES
from pairpick.core.remembering import ADDS_UP
from pairpick.embedding.networks import DEFAULT_NETWORK, NETWORKS, QUICK_NETWORK

Decorator = Callable[[Any], Any]
T = TypeVar("T")

PATH = click.Path(path_type=Path, readable=False)
COUNT = click.IntRange(min=1)


def forgotten(given: dict[str, Any], *kinds: Any) -> list[str]:
    """Returns the options whose remembered values are to be dropped.

    They are those that `--reset` names, and those that were typed, since a typed value may equal
    the default.
    """
    source = click.get_current_context().get_parameter_source
    names = {field.name for kind in kinds for field in fields(kind)} or given.keys() - {"reset"}
    typed = [name for name in names - {ADDS_UP} if source(name) == ParameterSource.COMMANDLINE]
    return [
        *typed,
        *(flag.lstrip("-").removeprefix("no-").replace("-", "_") for flag in given["reset"]),
    ]


def _all(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def path(flag: str, help: str, metavar: str = "FILE", **more: Any) -> Decorator:
    return click.option(flag, type=PATH, metavar=metavar, help=help, **more)


def flag(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, default=None, help=help)


def output(help: str, metavar: str = "FILE", required: bool = True) -> Decorator:
    def fitting(_context: object, _flag: object, given: Path | None) -> Path | None:
        if given == Path("-") and metavar in ("DIR", "INDEX"):
            raise PairpickError("-o - is stdout, but this command writes a folder; name one.")
        return given

    return click.option(
        "-o", "--output", type=PATH, metavar=metavar, required=required, help=help, callback=fitting
    )


def min_chance(help: str) -> Decorator:
    return click.option("--min-chance", type=click.FloatRange(0, 1), metavar="P", help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, given: context.meta.update(quiet=given),
    help="Print no progress and no summary; only results, warnings and errors.",
)
images = click.argument("images", type=PATH, nargs=-1, required=True, metavar="IMAGES...")
weights = path("--weights", "Local weights, in place of the publisher's.", multiple=True)
device = click.option(
    "--device", type=click.Choice(DEVICES), default="auto", help="Where to compute."
)
kept_index = path("--index", "Where to keep the index.  [default: beside the output]", "INDEX")
max_pairs = click.option("--max-pairs", type=COUNT, metavar="N", help="Never exceed N pairs.")
seed = click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="Seeds every random choice."
)

scenes = _all(
    click.argument("scenes", type=PATH, nargs=-1, required=True, metavar="SCENE..."),
    output("The checkpoint.", "CHECKPOINT"),
    path("--labels", "Each scene's label file, in order.  [default: its own]", multiple=True),
)

building = _all(
    click.option(
        "--model",
        metavar="NAME",
        help=f"{', '.join(NETWORKS)}, a checkpoint, or an .onnx file.  "
        f"[default: the index's, or {DEFAULT_NETWORK}; {QUICK_NETWORK} for SIFT's pairs on a CPU]",
    ),
    weights,
    click.option(
        "--rerank/--no-rerank", default=None, help="Check pairs by local features.  [default: on]"
    ),
    device,
    click.option("--search", type=click.Choice(SEARCHES), default="auto", help="FAISS index type."),
    click.option("--include", multiple=True, metavar="GLOB", help="Only these photos or folders."),
    click.option(
        "--exclude", multiple=True, metavar="GLOB", help="Not these, until --reset exclude."
    ),
    path("--image-list", "Only the photos named in FILE, one a line."),
    path("--masks", "COLMAP-style masks: DIR/NAME.png, black where to ignore.", "DIR"),
    flag("--rig", "Same-named files in sibling folders are one shot."),
    flag("--keep-fixed", "Don't mask what stays in one place of the frame, such as a watermark."),
    path(
        "--descriptors",
        "Your own vector for each photo (hloc's HDF5 or .npz), in place of a model.",
    ),
    flag("--recompute", "Find all pairs afresh, and not only those of new photos."),
    flag("--strict", "Fail if any file is skipped."),
    click.option(
        "--reset", multiple=True, metavar="FLAG", help="Forget a remembered flag: --reset exclude."
    ),
    flag("--overwrite", "Start the index or project afresh, even if it is damaged or newer."),
    click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster."),
)

restricting = _all(
    path("--deny", "Never choose the pairs in FILE.", multiple=True),
    click.option(
        "--max-gps-distance",
        type=click.FloatRange(min=0, min_open=True),
        metavar="METRES",
        help="Never pair photos known to be further apart.",
    ),
    flag("--skip-same-shot", "Never pair same-named files in sibling folders."),
    flag("--keep-look-alikes", "Don't set aside the pairs suspected of showing two places."),
)

choosing = _all(
    click.option(
        "-k",
        type=COUNT,
        metavar="K",
        help="List at most K times as many pairs as photos; a pair counts once.",
    ),
    max_pairs,
    min_chance("Only pairs this likely to verify."),
    click.option(
        "--matcher",
        type=click.Choice(MATCHERS),
        help="What will match the pairs.  [default: learned for hloc's formats, else sift]",
    ),
    path("--allow", "Always choose the pairs in FILE.", multiple=True),
    restricting,
    path("--only-new", "Leave out the pairs already listed in FILE.", multiple=True),
)

matching = _all(
    click.option(
        "--max-features",
        type=COUNT,
        metavar="N",
        help="SIFT features a photo.  [default: 8192]",
    ),
    click.option(
        "--cameras", type=click.Choice(CAMERA_MODES), default="auto", help="Which photos share one."
    ),
    click.option(
        "--camera-model",
        metavar="NAME",
        help="One of COLMAP's, or auto.  [default: auto, which in match is SIMPLE_RADIAL]",
    ),
    click.option(
        "--camera-params", default="", metavar="F,CX,...", help="Start from these, not from EXIF."
    ),
    max_pairs,
    path("--allow", "Always try the pairs in FILE.", multiple=True),
    restricting,
)

respelling = _all(
    click.option("--prefix", default="", help="Put this before every name."),
    click.option("--strip-prefix", default="", help="Take this off the front of every name."),
)

exporting = _all(
    click.option("--format", type=click.Choice(list(FORMATS)), default="colmap"),
    path("--project", "The COLMAP database, sfm_data.json or cameraInit.sfm to check names with."),
    respelling,
    path("--safe-names", "Link the photos into DIR under names that any format holds.", "DIR"),
    flag("--convert", "With --safe-names, make JPEG copies of what the pipeline may not decode."),
    path("--write-masks", "Write COLMAP-style masks of the fixed content into DIR.", "DIR"),
    flag("--overlap", "With --format json, add each pair's overlap boxes."),
)
