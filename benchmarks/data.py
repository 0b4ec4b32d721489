"""The doctor's made-up clips and sentences, and many or long clips from a few."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av

from pipeline.doctor.samples import (
    FRAME_RATE,
    LSMDC_BLANKS,
    LSMDC_CLIPS,
    NUM_ANSWERS,
    NUM_WORDS,
    blanks,
    write_clip,
    write_hd_clip,
)

__all__ = [
    "LSMDC_BLANKS",
    "LSMDC_CLIPS",
    "NUM_ANSWERS",
    "NUM_WORDS",
    "blanks",
    "loop_clip",
    "repeat_clips",
    "shrink_clip",
    "write_clip",
    "write_hd_clip",
]


def shrink_clip(source: Path, target: Path, width: int, height: int) -> Path:
    with av.open(str(source)) as clip:
        frames = (frame.to_ndarray(width=width, height=height, format="rgb24") for frame in clip.decode(video=0))
        return write_clip(target, frames)


def loop_clip(source: Path, target: Path, times: int) -> Path:
    """A long video without the cost of encoding one. The source must have no B-frames."""
    with av.open(str(source)) as clip, av.open(str(target), "w") as film:
        stream = film.add_stream_from_template(clip.streams.video[0])
        packets = [packet for packet in clip.demux(video=0) if packet.size]
        for number, original in enumerate(itertools.chain.from_iterable(itertools.repeat(packets, times))):
            packet = av.Packet(bytes(original))
            packet.stream, packet.is_keyframe = stream, original.is_keyframe
            packet.pts, packet.dts, packet.time_base = number, number, Fraction(1, FRAME_RATE)
            film.mux(packet)
    return target


def repeat_clips(sources: Sequence[Path], count: int, folder: Path) -> list[Path]:
    folder.mkdir(parents=True)
    links = []
    for number, source in zip(range(count), itertools.cycle(sources)):
        links.append(folder / f"{number:06d}{source.suffix}")
        links[-1].symlink_to(source.absolute())
    return links
