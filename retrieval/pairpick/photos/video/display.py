"""A video's frame as a player would show it on an ordinary screen, through FFmpeg's filters."""

from fractions import Fraction
from typing import Any

import av
import numpy as np
from PIL import Image

HDR_TRANSFERS = (16, 18)  # PQ and HLG, as FFmpeg numbers them
UNTAGGED = 2  # FFmpeg's number for an unspecified colour space
# Players take untagged video as BT.709 if its longer side has more pixels than this, and as BT.601
# otherwise.
STANDARD_SIDE = 1024


class Display:
    """Converts the frames of one stream.

    It keeps its filters, since tone mapping is slow to set up.
    """

    def __init__(self, stream: Any) -> None:
        self._aspect, self._graphs = stream.sample_aspect_ratio or 1, dict[object, Any]()

    def picture(self, frame: Any, upright: bool = True) -> Image.Image:
        filters = (*self._colours_and_size(frame), *(_turning_filters(frame) if upright else ()))
        # Only one field is used, since the other was taken a moment later.
        if frame.interlaced_frame:
            (fields := _graph(frame, [("estdif", "mode=frame")])).push(frame)
            fields.push(None)
            frame = fields.pull()
        if (kind := (frame.width, frame.height, frame.format.name, filters)) not in self._graphs:
            self._graphs[kind] = _graph(frame, filters)
        self._graphs[kind].push(frame)
        return Image.fromarray(self._graphs[kind].pull().to_ndarray())

    def _colours_and_size(self, frame: Any) -> list[tuple[str, ...]]:
        # Pixels are made square by stretching, which loses nothing.
        size = frame.width * max(self._aspect, 1), frame.height / min(self._aspect, 1)
        scale = f"w={round(size[0])}:h={round(size[1])}:flags=bicubic+accurate_rnd+full_chroma_int"
        if frame.color_trc in HDR_TRANSFERS:
            scale += ":out_transfer=iec61966-2-1:out_primaries=bt709:intent=perceptual"
        if frame.colorspace == UNTAGGED and max(frame.width, frame.height) > STANDARD_SIDE:
            scale += ":in_color_matrix=bt709"
        return [("scale", scale), ("format", "rgb24")]


def turns(frame: Any) -> tuple[bool, bool, bool]:
    """Whether to swap the axes, then mirror x, then mirror y, to stand a frame upright."""
    if not (matrix := frame.side_data.get("DISPLAYMATRIX")):
        return False, False, False
    # The display matrix takes a stored (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    swap = abs(b) > abs(a)
    across, down = (c, b) if swap else (a, d)
    return swap, across < 0, down < 0


def _turning_filters(frame: Any) -> list[tuple[str, ...]]:
    steps = ("transpose", "cclock_flip"), ("hflip",), ("vflip",)
    return [step for step, due in zip(steps, turns(frame), strict=True) if due]


def _graph(frame: Any, filters: Any) -> Any:
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000)
    )
    nodes = source, *(graph.add(*step) for step in filters), graph.add("buffersink")
    graph.link_nodes(*nodes).configure()
    return graph
