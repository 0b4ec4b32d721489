"""When each frame of a video is on screen, and whether the file is whole. Nothing is decoded here.

decord cannot tell either: its times in AVI are garbage, and it takes a truncated file for a short one.
PyAV reads the packets, so a healthy clip still needs no FFmpeg program.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from extractors.errors import VideoError

MAX_PICTURE_SIDE = 8192
MAX_VIDEO_HOURS = 12
_CODEC_DELAY_SECONDS = 0.15

# Playlists and other formats that name further files or URLs are left out on purpose.
SAFE_INPUT = {
    "protocol_whitelist": "file",
    "format_whitelist": "avi,mov,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,mp3,wav,flac,aac",
}


@dataclass(frozen=True)
class Timeline:
    times: np.ndarray
    """Seconds after the first frame at which each frame appears, ascending."""
    duration: float
    lead_seconds: float = 0.0
    """How long the sound plays before the first frame. Players, and so subtitles, count from its start."""
    rewinds: bool = True
    """Whether a seek to the start gives the first frame: the file has an index, and that frame needs no earlier one."""


def check_whole(found_seconds: float, declared_seconds: float) -> None:
    """A video is truncated when over half a second and over 1% of what it declares are missing."""
    if declared_seconds - found_seconds > max(0.5, 0.01 * declared_seconds):
        raise VideoError(f"truncated: {found_seconds:.1f} s of {declared_seconds:.1f} s can be read")


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The container and its video stream. Every way to fail becomes a `VideoError` with a reason."""
    try:
        with path.open("rb") as file:
            if not file.read(1):
                raise VideoError("the file is empty")
        # An absolute path is never an option or a URL. Skipping frames spares the probe a tenth of a second in HD.
        options = {"skip_frame": "all"}
        with av.open(
            str(path.absolute()), options=options, container_options=SAFE_INPUT, metadata_errors="ignore"
        ) as container:
            cover_art = av.stream.Disposition.attached_pic
            streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
            if not streams:
                raise VideoError("the file has no video stream" + (", only audio" if container.streams.audio else ""))
            best = container.streams.best("video")
            yield container, next((stream for stream in streams if stream is best), streams[0])
    except FileNotFoundError:
        raise VideoError("the file is missing", temporary=True) from None
    except OSError as error:
        raise VideoError(f"read error: {error.strerror}", temporary=True) from None
    except av.FFmpegError as error:
        raise VideoError(f"not a video, or truncated or damaged ({error.strerror})") from None


def _declared_seconds(container: InputContainer, stream: av.VideoStream, first_seconds: float) -> float | None:
    """The video stream's own length according to the header. Elsewhere FFmpeg may give that of a longer sound track."""
    tick = float(stream.time_base or 0)
    if container.format.name == "avi":  # for a cut file FFmpeg scales `duration` down, but not `frames`
        return stream.frames * tick - first_seconds
    if "mp4" in container.format.name and stream.duration:
        return stream.duration * tick
    if re.fullmatch(r"\d+:\d+:[\d.]+", tag := stream.metadata.get("DURATION", "")):  # Matroska: where the track ends
        hours, minutes, seconds = map(float, tag.split(":"))
        return 3600 * hours + 60 * minutes + seconds - first_seconds
    return container_seconds(container) - first_seconds if len(container.streams) == 1 else None


def container_seconds(container: InputContainer) -> float:
    """Of the longest stream; 0 if the header does not say."""
    return (container.duration or 0) / av.time_base


def probe(path: Path, alive: Callable[[], None] = lambda: None) -> Timeline:
    with open_video(path) as (container, stream):
        _check_limits(stream, container_seconds(container))
        # AVI stores no presentation times. Its decoding times keep the gaps of dropped frames.
        is_avi = container.format.name == "avi"
        ticks, last_ticks, opening = [], 0, None
        for packet in container.demux(stream):
            opening = packet if opening is None else opening
            if packet.size and not packet.is_discard:
                ticks.append(packet.dts if is_avi else packet.pts)
                last_ticks = packet.duration or 0
            alive()
        if opening is None or not ticks:
            raise VideoError("truncated: the file holds no frames")
        tick = float(stream.time_base or 0)
        if None in ticks or len(set(ticks)) < 0.9 * len(ticks):
            times = np.arange(len(ticks)) / float(stream.average_rate or stream.guessed_rate or 25)
        else:
            times = np.sort(np.array(ticks)) * tick
        first = float(times[0])
        usual_gap = float(np.median(np.diff(times))) if len(times) > 1 else 1 / 25
        duration = float(times[-1]) - first + max(usual_gap, last_ticks * tick)
        _check_limits(stream, duration)
        check_whole(duration, _declared_seconds(container, stream, first) or 0)
        sounds = (sound for sound in container.streams.audio if sound.start_time is not None)
        lead = first - min((float((sound.start_time or 0) * (sound.time_base or 0)) for sound in sounds), default=first)
        lead = lead if lead > _CODEC_DELAY_SECONDS and not is_avi else 0.0
        return Timeline(times - first, duration, lead, _rewinds(container, opening, ticks))


def _rewinds(container: InputContainer, opening: av.Packet, ticks: list[int | None]) -> bool:
    if container.format.name in ("mpeg", "mpegts", "mpegvideo") or not opening.is_keyframe:
        return False
    if container.format.name == "avi" or opening.pts is None:
        return True
    return all(at is None or at >= opening.pts for at in ticks)


def _check_limits(stream: av.VideoStream, seconds: float) -> None:
    if stream.codec_context is None:
        raise VideoError("its codec is not one that FFmpeg can decode")
    if max(stream.width, stream.height) > MAX_PICTURE_SIDE:
        raise VideoError(
            f"the picture is {stream.width}x{stream.height} and the limit is {MAX_PICTURE_SIDE} a side; scale it down"
        )
    if seconds > 3600 * MAX_VIDEO_HOURS:
        raise VideoError(f"the video lasts {seconds / 3600:.1f} hours and the limit is {MAX_VIDEO_HOURS}; cut it up")
