"""Contact sheets: rows of small photos with captions."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from pairpick.core.errors import PairpickError
from pairpick.photos.reading import PREVIEW_SIDE
from pairpick.runtime.outputs import writing
from pairpick.runtime.overwriting import MARK

GAP, LINE = 10, 14  # pixels
CAPTION_LETTERS = 24
MAX_CELLS = 5000


class Cell(NamedTuple):
    preview: bytes | None  # a JPEG
    name: str
    note: str = ""


def save_picture(picture: Image.Image, path: Path) -> None:
    details = PngInfo()
    details.add_text("Software", MARK)
    with writing(path) as stream:
        picture.save(stream, "PNG", pnginfo=details)


def draw_sheet(rows: Sequence[Sequence[Cell]], path: Path) -> None:
    width, height = PREVIEW_SIDE + GAP, PREVIEW_SIDE + 2 * LINE + GAP
    columns = max(map(len, rows), default=1)
    if columns * len(rows) > MAX_CELLS:
        raise PairpickError(f"A sheet holds {MAX_CELLS} photos; query fewer, or lower -k.")
    sheet = Image.new("RGB", (GAP + columns * width, GAP + len(rows) * height), "white")
    pen = ImageDraw.Draw(sheet)
    # Pillow's own font has no accents.
    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 11)
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            x, y = GAP + column * width, GAP + row * height + PREVIEW_SIDE
            if cell.preview:
                photo = Image.open(io.BytesIO(cell.preview), formats=["JPEG"])
                sheet.paste(photo, (x, y - photo.height))
            name = " ".join(cell.name.encode("utf-8", "replace").decode().split())
            name = name if len(name) <= CAPTION_LETTERS else "…" + name[1 - CAPTION_LETTERS :]
            pen.multiline_text((x, y + 1), f"{name}\n{cell.note}", "black", font, spacing=2)
    save_picture(sheet, path)
