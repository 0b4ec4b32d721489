"""Re-encoding, for what neither decord nor PyAV can read, such as damaged packets."""

import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

import ffmpeg

from extractors.errors import VideoError
from extractors.video.container import SAFE_INPUT, open_video
from extractors.video.sampling import KEY_FRAME_SIDE

_ENDED_BY_SIGNAL = (255, -signal.SIGTERM)
"""FFmpeg catches SIGTERM, which Slurm sends to every process of a job that it preempts, and then exits with 255."""


def reencode(source: Path, target: Path, alive: Callable[[], None], *, tries: int = 3) -> None:
    """Write an upright H.264 copy at key-frame size with the same frame times. `target` ends in .mkv."""
    if not shutil.which("ffmpeg"):
        raise VideoError(
            "decord cannot read it, and FFmpeg, which would re-encode it, is not installed", temporary=True
        )
    with open_video(source) as (_, stream):
        track = str(stream.index)
    process = (
        ffmpeg.input(f"file:{source.absolute()}", threads=1, **SAFE_INPUT)[track]
        .output(
            f"file:{target}",
            vf=f"scale={KEY_FRAME_SIDE}:{KEY_FRAME_SIDE}:out_color_matrix=bt601:out_range=tv",
            **{"vcodec": "libx264", "crf": 12, "preset": "veryfast", "pix_fmt": "yuv444p", "threads": 1},
            **{"colorspace": "smpte170m", "color_range": "tv", "enc_time_base": "1/1000"},
            **{"an": None, "sn": None, "dn": None, "map_metadata": -1},
        )
        .global_args("-nostdin", "-loglevel", "error")
        .run_async(pipe_stderr=True)
    )
    written = 0
    while True:
        try:
            errors = process.communicate(timeout=0.5)[1].decode(errors="replace").strip()
            break
        except subprocess.TimeoutExpired:  # only a growing copy is a sign of life, so a hung FFmpeg meets the deadline
            if target.exists() and (size := target.stat().st_size) > written:
                written = size
                alive()
    if process.returncode in _ENDED_BY_SIGNAL and tries > 1:
        target.unlink(missing_ok=True)
        reencode(source, target, alive, tries=tries - 1)
    elif process.returncode:
        temporary = process.returncode < 0 or "No space left" in errors
        last_line = errors.rpartition("\n")[2]
        raise VideoError(f"damaged: neither decord nor FFmpeg can read it ({last_line})", temporary=temporary)
