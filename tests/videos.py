"""Small video files for tests."""

from fractions import Fraction

import av
import numpy as np
from pictures import mural

MILLISECOND = Fraction(1, 1000)


def wall_frames(offsets):
    """A pan: each frame is 320 pixels of a wall, from its offset on."""
    wall = np.hstack([mural(n, 640, 240) for n in range(2 + max(offsets) // 640)])
    return [np.ascontiguousarray(wall[:, offset : offset + 320]) for offset in offsets]


def save_video(
    path, frames, codec="libx264", pixels="yuv420p", rotation=0, times=None, tag=None, **options
):
    """`times` are in milliseconds. `tag` may change the stream before the first frame."""
    with av.open(str(path), "w", options=options) as container:
        settings = {"crf": "16", "preset": "ultrafast", "x265-params": "log-level=none"}
        stream = container.add_stream(codec, 25, settings)
        (stream.height, stream.width), stream.pix_fmt = frames[0].shape[:2], pixels
        stream.codec_context.time_base = MILLISECOND
        if rotation:
            stream.set_display_rotation(rotation)
        if tag:
            tag(stream)
        for number, picture in enumerate(frames):
            layout = "rgb24" if picture.ndim == 3 else "yuv420p"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), layout)
            frame.pts, frame.time_base = times[number] if times else 40 * number, MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
