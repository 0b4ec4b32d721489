"""Opening a video file, and what its header says of its length."""

import os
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
_IMAGE_CODECS = ("mjpeg", "png", "bmp", "webp", "tiff")
_POSTER_SHARE = 0.1
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_AFTER_THE_PACKETS = tuple(map(bytes.fromhex, ("1c53bb6b", "1254c367", "114d9b74")))
"""Matroska's Cues, Tags and SeekHead. A half-downloaded file has zeros there."""
_BLOCK_HEADER_BYTES = 48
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
            best, moving = container.streams.best("video"), _without_posters(streams)
            yield container, next((stream for stream in moving if stream is best), moving[0])
    except FileNotFoundError:
        raise VideoError("the file is missing", temporary=True) from None
    except OSError as error:
        raise VideoError(f"read error: {error.strerror}", temporary=True) from None
    except av.FFmpegError as error:
        raise VideoError(f"not a video, or truncated or damaged ({error.strerror})") from None


def _without_posters(streams: list[av.VideoStream]) -> list[av.VideoStream]:
    """A poster may be an ordinary track, even the default one. It is one frame, or far shorter than the film."""
    seconds = [track_seconds(stream) for stream in streams]

    def is_poster(stream: av.VideoStream, own_seconds: float) -> bool:
        is_image = stream.codec_context is not None and stream.codec_context.name in _IMAGE_CODECS
        is_one_frame = stream.frames == 1 if stream.frames else is_image
        return is_one_frame or 0 < own_seconds < _POSTER_SHARE * max(seconds)

    return [stream for stream, own in zip(streams, seconds, strict=True) if not is_poster(stream, own)] or [
        streams[seconds.index(max(seconds))]
    ]


def track_seconds(stream: av.VideoStream) -> float:
    """As the header says; 0 if it does not."""
    if re.fullmatch(r"\d+:\d+:[\d.]+", tag := stream.metadata.get("DURATION", "")):  # Matroska: where the track ends
        hours, minutes, seconds = map(float, tag.split(":"))
        return 3600 * hours + 60 * minutes + seconds
    if stream.container.format.name.startswith("matroska"):  # FFmpeg may fill in the length of the whole file
        return 0.0
    return float((stream.duration or 0) * (stream.time_base or 0))


def held_until(container: InputContainer, stream: av.VideoStream, last_byte: int) -> float:
    """The second at which a whole Matroska file's picture ends, or else 0. `last_byte` is where its packets end.

    Its packets need not say how long they last, so a last frame that is held would look like a cut.
    """
    if container.format.name.partition(",")[0] != "matroska":
        return 0.0
    with Path(container.name).open("rb") as file:
        head, size = file.read(1024), os.fstat(file.fileno()).st_size
        file.seek(last_byte)
        after = file.read(_BLOCK_HEADER_BYTES)
    rest = head.partition(_MATROSKA_SEGMENT)[2]
    length = 9 - rest[0].bit_length() if rest else 9  # the first set bit tells how many bytes the size has
    declared = int.from_bytes(rest[:length]) & ((1 << 7 * length) - 1)
    is_whole = length < 9 and len(head) - len(rest) + length + declared <= size
    if not (is_whole and (len(after) < _BLOCK_HEADER_BYTES or any(mark in after for mark in _AFTER_THE_PACKETS))):
        return 0.0
    whole = container_seconds(container)
    own = track_seconds(stream) or (whole if len(container.streams) == 1 else 0.0)
    return own if own <= (whole or own) + 0.5 else 0.0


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
        declared = track_seconds(stream) if "DURATION" in stream.metadata else 0.0
        if 0 < declared <= (container_seconds(container) or declared) + 0.5:  # or it is from before the file was cut
            check_whole(end - first, declared - first)


def _check_asf_size(path: Path) -> None:
    """FFmpeg keeps the length of a cut .wmv file to itself, but the header also has the size in bytes."""
    with path.open("rb") as file:
        properties = file.read(65536).partition(_ASF_FILE_PROPERTIES)[2]
    declared, size = int.from_bytes(properties[24:32], "little"), path.stat().st_size
    if size < 0.95 * declared:
        raise VideoError(f"truncated: it has {size:,} of {declared:,} bytes")
