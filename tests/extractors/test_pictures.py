"""Pictures as a player shows them, and clips that are images."""

import struct

import av
import numpy as np
import pytest
from PIL import Image

from extractors import VideoError
from tests.helpers.programs import require
from tests.helpers.videos import ffmpeg, key_frames, number_of, numbered_frame, write_video

CORNERS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [128, 128, 128]]], np.uint8)
SCENE = CORNERS.repeat(32, 0).repeat(48, 1)


def corners(picture):
    height, width, _ = picture.shape
    return picture[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


def matrix(a, b, c, d):
    return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)


@pytest.mark.parametrize(
    ("entries", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr(CORNERS)),
        ((1, 0, 0, -1), np.flipud(CORNERS)),
        ((-1, 0, 0, -1), np.rot90(CORNERS, 2)),
        ((0, 1, -1, 0), np.rot90(CORNERS, -1)),
        ((0, 1, 1, 0), CORNERS.swapaxes(0, 1)),
        ((0, -1, -1, 0), np.rot90(CORNERS, 2).swapaxes(0, 1)),
    ],
)
def test_a_display_matrix_turns_and_mirrors(entries, shown, tmp_path):
    path = write_video(tmp_path / "clip.mp4", [SCENE] * 2)
    before, _, after = path.read_bytes().rpartition(matrix(1, 0, 0, 1))
    path.write_bytes(before + matrix(*entries) + after)
    np.testing.assert_allclose(corners(key_frames(path)[0]), shown, atol=6)


def write_hdr(path, transfer):
    """The scene with white at 203 nits, by the formulas of ITU-R BT.2100 in the direction opposite to vfib's."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * (SCENE / 255) ** 2.4 @ to_bt2020.T
    if transfer == "smpte2084":
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.6780, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, (3 * scene) ** 0.5, bright)
    (raw := path.with_suffix(".raw")).write_bytes((signal * 65535).astype("<u2").tobytes())
    tags = f"setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc={transfer}"
    return ffmpeg(
        *("-f", "rawvideo", "-pix_fmt", "rgb48le", "-s", "96x64", "-i", raw),
        *("-vf", f"scale=out_color_matrix=bt2020,format=yuv420p10le,{tags}", "-c:v", "ffv1"),
        *("-colorspace", "bt2020nc", "-color_primaries", "bt2020", "-color_trc", transfer, path),
    )


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_gets_its_colours_back(transfer, tmp_path):
    require("ffmpeg")
    path = write_hdr(tmp_path / "clip.mkv", transfer)
    with av.open(path) as container:
        assert np.abs(corners(next(container.decode()).to_ndarray(format="rgb24")) - CORNERS).max() > 40
    np.testing.assert_allclose(corners(key_frames(path)[0]), CORNERS, atol=8)


def test_a_gif_shows_each_frame_for_its_own_time(tmp_path):
    first, *others = (Image.fromarray(numbered_frame(number)) for number in range(5))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=[100, 100, 1000, 200, 700])
    assert list(map(number_of, key_frames(tmp_path / "a.gif"))) == [0, 2, 2, 4, 4]


@pytest.mark.parametrize("name", ["a.jpg", "a%03d.jpg", "a.png", "a.webp", "a.bmp", "a.tif"])
def test_an_image_is_a_clip_of_one_frame(name, tmp_path):
    Image.fromarray(SCENE).save(tmp_path / name)
    (frame,) = key_frames(tmp_path / name)
    np.testing.assert_allclose(corners(frame), CORNERS, atol=6)


def test_a_photograph_is_turned_as_its_camera_noted(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise
    Image.fromarray(SCENE).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_allclose(corners(key_frames(tmp_path / "a.jpg")[0]), np.rot90(CORNERS, -1), atol=6)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "clip").mkdir()
    for number in range(12):
        Image.fromarray(numbered_frame(number)).save(tmp_path / f"clip/frame_{number + 1}.jpg")
    return tmp_path / "clip"


def test_a_folders_frames_are_in_the_order_of_their_numbers(folder):
    assert list(map(number_of, key_frames(folder))) == list(range(12))
    assert list(map(number_of, key_frames(folder, 1, 2.5, folder_fps=4))) == [4, 6, 8]


def test_what_is_wrong_with_a_folder_is_named(folder):
    with pytest.raises(VideoError, match="pass --decode-folder-fps"):
        key_frames(folder, 1, 2)
    (folder / "frame_3.jpg").write_bytes(b"")
    with pytest.raises(VideoError, match=r"frame_3\.jpg: the file is empty"):
        key_frames(folder)
    (folder / "flow_x_1.jpg").touch()
    with pytest.raises(VideoError, match="not frames of one series"):
        key_frames(folder)
