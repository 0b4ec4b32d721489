"""NVDEC's tensor code and its use of the library, on the CPU with software-decoded surfaces. And the real thing."""

import os
import shutil

import av
import numpy as np
import pytest

from extractors import DecodeConfig
from extractors.video import images
from extractors.video.messages import Picture, Restart, Video
from extractors.video.pool import DecoderPool
from extractors.video.probe import probe
from extractors.video.pyav_reader import read_with_pyav
from extractors.video.sampling import PictureKind, Span, choose_frames
from tests.helpers.programs import ROOT
from tests.helpers.videos import number_of, write_numbered

MEAN_ERROR, LARGE_ERROR, SHARE_OF_LARGE_ERRORS = 3, 16, 0.01
"""The tolerance of docs/performance.md, in levels of 255. Most of the mean is decord's scaler rounding down."""

LOOKS = {
    "untagged": {},
    "bt709": {"filters": "scale=out_color_matrix=bt709", "colorspace": "bt709"},
    "full range": {"filters": "scale=out_range=pc", "color_range": "pc"},
    "small": {"filters": "scale=320:180"},
}


def write_scene(path, filters="null", codec="libx264", **options):
    """Without the FFmpeg program, which a machine with a GPU need not have."""
    scene = f"testsrc2=s=960x540:r=24:d=0.75,gblur=2,{filters},format=yuv420p"
    with av.open(scene, format="lavfi") as source, av.open(path, "w") as target:
        stream = target.add_stream(codec, rate=24, options=options)
        stream.width, stream.height = source.streams.video[0].width, source.streams.video[0].height
        for frame in source.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            target.mux(stream.encode(frame))
        target.mux(stream.encode())
    return path


def rotate(source, target, degrees):
    data = bytearray(source.read_bytes())
    cos, sin = {90: (0, 1), 180: (-1, 0), 270: (0, -1)}[degrees]
    at = data.index(b"tkhd") + 44  # the track's display matrix, in 16.16 fixed point
    data[at : at + 20] = (65536 * np.array([cos, sin, 0, -sin, cos])).astype(">i4").tobytes()
    target.write_bytes(data)
    return target


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    paths = [write_scene(folder / f"{name}.mp4", **options) for name, options in LOOKS.items()]
    return paths + [rotate(paths[0], folder / f"turned {degrees}.mp4", degrees) for degrees in (90, 180, 270)]


@pytest.fixture
def software_nvdec(tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    shutil.copy(ROOT / "tests/helpers/software_nvdec.py", tmp_path / "library/PyNvVideoCodec.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"), prepend=os.pathsep)
    return tmp_path / "library/calls.txt"


def decode(paths, gpu, **options):
    """The pictures by slot, and the files that another decoder had to start over."""
    pictures, restarted = {}, []
    with DecoderPool(DecodeConfig(frames="lossless", **options), [gpu]) as pool:
        for video, message in pool.decode([Video(path, [Span(path.stem)]) for path in paths]):
            if isinstance(message, Picture):
                pictures[message.slot] = images.decode(message.data)
            elif isinstance(message, Restart):
                restarted.append(video.path.stem)
    return pictures, restarted


def assert_both_decoders_agree(paths):
    (ours, restarted), (reference, _) = decode(paths, 0), decode(paths, None)
    assert not restarted
    assert ours.keys() == reference.keys()
    errors = {slot: np.abs(ours[slot].astype(int) - reference[slot]) for slot in reference}
    assert not {slot: error.mean() for slot, error in errors.items() if error.mean() > MEAN_ERROR}
    assert max((error > LARGE_ERROR).mean() for error in errors.values()) < SHARE_OF_LARGE_ERRORS


def test_nv12_surfaces_give_decords_pictures_and_one_decoder_serves_all_clips(scenes, software_nvdec):
    assert_both_decoders_agree(scenes)
    assert software_nvdec.read_text().split() == ["create"] + ["reconfigure"] * (len(scenes) - 1)


def test_pyav_gives_decords_pictures(scenes):
    reference, _ = decode(scenes, None)
    ours = {}
    for path in scenes:
        ours.update(read_with_pyav(path, choose_frames(probe(path), Span(path.stem), 2), lambda: None))
    assert ours.keys() == reference.keys()
    assert max(np.abs(ours[slot].astype(int) - reference[slot]).mean() for slot in reference) < 2


def test_a_clip_that_nvdec_refuses_crashes_on_or_hangs_on_goes_to_decord(tmp_path, software_nvdec):
    names = ["refuse", "crash", "hang", "good"]
    paths = [write_numbered(tmp_path / f"{name}.mp4", 30) for name in names]
    pictures, restarted = decode(paths, 0, timeout_seconds=4)
    assert restarted == names[:3]
    for name in names:
        key_frames = [
            picture for slot, picture in pictures.items() if slot.clip_id == name and slot.kind == PictureKind.KEY_FRAME
        ]
        assert list(map(number_of, key_frames)) == [0, 12, 24]


@pytest.mark.gpu
def test_real_nvdec_gives_decords_pictures(scenes, tmp_path):
    pytest.importorskip("PyNvVideoCodec")
    assert_both_decoders_agree([*scenes, write_scene(tmp_path / "b-frames.avi", bf="3")])
