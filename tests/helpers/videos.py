"""Videos whose pixels say which frame they are."""

import subprocess
from fractions import Fraction

import av
import numpy as np

from extractors import DecodeConfig, VideoError
from extractors.video import images
from extractors.video.decoder import Decoder
from extractors.video.messages import Failure, Restart, Video
from extractors.video.sampling import PictureKind, Span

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


def write_raw(path, middle):
    """Uncompressed, so that clips with another brightness in the `middle` frames have the same size and ends."""
    frames = [np.full((_HEIGHT, _WIDTH, 3), middle if 4 <= at < 20 else 128, np.uint8) for at in range(24)]
    return write_video(path, frames, codec="rawvideo")


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-nostdin", "-y", "-loglevel", "error", *map(str, arguments)], check=True)
    return arguments[-1]


def _golomb(number):
    bits = f"{number + 1:b}"
    return "0" * (len(bits) - 1) + bits


def _to_bytes(bits):
    return int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))


def _field(number, is_bottom):
    """One field of uncompressed macroblocks. The top one begins a new sequence."""
    marking = "0" if is_bottom else _golomb(number % 2) + "00"
    header = "1" + _golomb(7) + "1" + "0000" + "1" + str(int(is_bottom)) + marking + "1"
    luma = np.where(numbered_frame(number)[int(is_bottom) :: 2, :16, 0], 235, 16).astype(np.uint8)
    data = b"\0\0\0\1" + (b"\x61" if is_bottom else b"\x65")
    for top in range(0, _HEIGHT // 2, 16):
        for _ in range(_WIDTH // 16):
            data += _to_bytes(header + _golomb(25)) + luma[top : top + 16].tobytes() + b"\x80" * 128
            header = ""
    return data + b"\x80"


def write_field_coded(path, count):
    """H.264 with a packet for each field, as camcorders write it and no encoder at hand can. 24 frames a second."""
    size = _golomb(_WIDTH // 16 - 1) + _golomb(_HEIGHT // 32 - 1)
    sequence = b"\0\0\0\1\x67\x4d\0\x1e" + _to_bytes("11" + _golomb(2) + _golomb(1) + "0" + size + "001001")
    picture = b"\0\0\0\1\x68" + _to_bytes("11001110001110001")
    bare = path.with_suffix(".h264")
    bare.write_bytes(b"".join(sequence + picture + _field(at, False) + _field(at, True) for at in range(count)))
    with av.open(bare) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for at, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.stream, packet.time_base = stream, Fraction(1, 48)
            packet.pts, packet.dts, packet.duration = at, at, 1
            target.mux(packet)
    return path


def key_frames(path, start=None, end=None, **settings):
    """As `decode_clip`, but in this process, which spares a worker's start."""
    decoder, found = Decoder(DecodeConfig(**settings), path.parent, lambda: None), []
    for message in decoder.decode(Video(path, [Span("clip", start, end)])):
        if isinstance(message, Failure):
            raise VideoError(message.reason)
        if isinstance(message, Restart):
            found.clear()
        elif message.slot.kind == PictureKind.KEY_FRAME:
            found.append(images.decode(message.data))
    return found
