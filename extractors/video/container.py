"""Opening a video file, and what its header says of its length."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer

from extractors.errors import VideoError

# Playlists and other formats that name further files or URLs are left out on purpose.
_FORMATS = """
    avi mov matroska mpeg mpegts asf flv ogg mxf nut rm dv wtv gxf swf dhav ivf yuv4mpegpipe
    mpegvideo h261 h263 h264 hevc vvc m4v vc1 obu dirac dnxhd mjpeg
    gif apng image2 jpeg_pipe png_pipe webp_pipe bmp_pipe tiff_pipe ppm_pipe pgm_pipe
    mp3 wav flac aac
"""
SAFE_INPUT = {"protocol_whitelist": "file", "format_whitelist": ",".join(_FORMATS.split())}
_TILED_BRANDS = ("heic", "heix", "mif1", "avif")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The container and its video stream. Every way to fail becomes a `VideoError` with a reason."""
    try:
        with path.open("rb") as file:
            if not file.read(1):
                raise VideoError("the file is empty")
        # An absolute path is never an option or a URL. Skipping frames spares the probe a tenth of a second in HD.
        with av.open(
            str(path.absolute()),
            options={"skip_frame": "all"},
            container_options=SAFE_INPUT | {"pattern_type": "none"},
            metadata_errors="ignore",
        ) as container:
            if container.metadata.get("major_brand") in _TILED_BRANDS:
                raise VideoError("a HEIC or AVIF image may be stored in tiles, which are not joined; save it as JPEG")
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


def container_seconds(container: InputContainer) -> float:
    """Of the longest stream; 0 if the header does not say."""
    return (container.duration or 0) / av.time_base


def check_whole(found_seconds: float, declared_seconds: float) -> None:
    """A video is truncated when over half a second and over 1% of what it declares are missing."""
    if declared_seconds - found_seconds > max(0.5, 0.01 * declared_seconds):
        raise VideoError(f"truncated: {found_seconds:.1f} s of {declared_seconds:.1f} s can be read")


def check_against_header(
    container: InputContainer, stream: av.VideoStream, first: float, end: float, end_of_all: float
) -> None:
    """`first` and `end` are the seconds at which the picture begins and ends, and `end_of_all` the last stream.

    Only some formats declare a length. For the others FFmpeg estimates one from what is there, which proves nothing.
    """
    name, tick = container.format.name.partition(",")[0], float(stream.time_base or 0)
    if name == "avi":  # for a cut file FFmpeg scales `duration` down, but not `frames`
        check_whole(end - first, stream.frames * tick - first)
    elif name == "mov" and stream.duration:
        check_whole(end - first, stream.duration * tick)
    elif name == "asf":
        _check_asf_size(Path(container.name))
    elif name in ("mov", "matroska", "flv", "mxf", "rm"):  # the header's length may be that of a longer sound
        check_whole(end_of_all, container_seconds(container))
        if re.fullmatch(r"\d+:\d+:[\d.]+", tag := stream.metadata.get("DURATION", "")):  # where the track ends
            hours, minutes, seconds = map(float, tag.split(":"))
            declared = 3600 * hours + 60 * minutes + seconds
            if declared <= (container_seconds(container) or declared) + 0.5:  # or it is from before the file was cut
                check_whole(end - first, declared - first)


def _check_asf_size(path: Path) -> None:
    """FFmpeg keeps the length of a cut .wmv file to itself, but the header also has the size in bytes."""
    with path.open("rb") as file:
        properties = file.read(65536).partition(_ASF_FILE_PROPERTIES)[2]
    declared, size = int.from_bytes(properties[24:32], "little"), path.stat().st_size
    if size < 0.95 * declared:
        raise VideoError(f"truncated: it has {size:,} of {declared:,} bytes")
