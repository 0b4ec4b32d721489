"""Videos whose pixels say which frame they are."""

import subprocess
from fractions import Fraction

import av
import numpy as np

_BITS = 12
_WIDTH, _HEIGHT = 160, 96


def numbered_frame(number):
    """Horizontal bands, one for each bit. They lie within the crop of a shot."""
    bits = [0, 0, *(number >> at & 1 for at in range(_BITS)), 0, 0]
    column = np.repeat(np.array(bits, np.uint8) * 255, _HEIGHT // len(bits))
    return np.broadcast_to(column[:, None, None], (_HEIGHT, _WIDTH, 3)).copy()


def number_of(frame):
    """From a key frame (448 rows), or a shot's frame (rows 8 to 120 of 128)."""
    full, top = (128, 8) if len(frame) == 112 else (len(frame), 0)
    rows = [int((at + 2.5) / (_BITS + 4) * full) - top for at in range(_BITS)]
    return sum(int(frame[row].mean() > 128) << at for at, row in enumerate(rows))


def write_video(path, frames, *, codec="libx264", rate=24, milliseconds=None, options=None):
    """`milliseconds` gives each frame's time, for a variable rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream(codec, rate=rate, options=options or {})
        stream.pix_fmt = "yuv420p"
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        for at, pixels in enumerate(frames):
            if at == 0:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            if milliseconds:
                frame.pts, frame.time_base = milliseconds[at], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_numbered(path, count, **options):
    return write_video(path, map(numbered_frame, range(count)), **options)


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-nostdin", "-y", "-loglevel", "error", *map(str, arguments)], check=True)
    return arguments[-1]
