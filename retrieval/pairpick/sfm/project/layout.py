"""The names in a project's folder."""

from pathlib import Path

from pairpick.colmap.model import MODEL_FILES

DATABASE, INDEX, IMAGES = "database.db", "index", "images"
SPARSE, PREVIOUS, SPLAT = "sparse", "previous", "splat"
REPORT, PLY, GEOJSON = "report.html", "points.ply", "cameras.geojson"
FRAME = "frame.json"  # lies in sparse/, beside the models


def of_model(name: str, number: int) -> str:
    """`points.ply` is the first model's, `points-1.ply` the next one's, and so on."""
    stem, dot, suffix = name.partition(".")
    return f"{stem}-{number}{dot}{suffix}" if number else name


def model_files(project: Path, name: str) -> list[str]:
    """Lists the files that the models in the project's subfolder `name` may have."""
    numbers = (path.name for path in (project / name).glob("*") if path.name.isdigit())
    return [f"{name}/{number}/{file}" for number in numbers for file in MODEL_FILES]
