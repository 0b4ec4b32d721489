"""NVDEC's NV12 surfaces to RGB key frames and shots. Plain tensor code that runs on any device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from extractors.video.images import SHOT_CROP
from extractors.video.sampling import KEY_FRAME_SIDE, SHOT_RESIZE, SHOT_SIDE

# Weights of red and blue in luma, by FFmpeg's number for the matrix. An untagged video is BT.601, as in decord.
_BT601 = (0.299, 0.114)
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}


class Look(NamedTuple):
    """What turns a stream's samples into the picture that a player shows."""

    height: int
    width: int
    matrix: int
    full_range: bool
    quarter_turns: int
    """Counter-clockwise."""


def to_key_frames(surfaces: Tensor, look: Look) -> Tensor:
    """uint8 NV12 (B, H * 3 / 2, W) to uint8 RGB (B, 448, 448, 3).

    The planes are shrunk first, so for 1080p the colour arithmetic sees a tenth of the pixels.
    """
    luma = _resize(surfaces[:, None, : look.height], (KEY_FRAME_SIDE,) * 2).rot90(look.quarter_turns, (2, 3))
    chroma = surfaces[:, look.height :].unflatten(2, (-1, 2)).permute(0, 3, 1, 2).rot90(look.quarter_turns, (2, 3))
    # As in decord's scaler, two neighbours in a row share their colour.
    chroma = _resize(chroma, (KEY_FRAME_SIDE, KEY_FRAME_SIDE // 2)).repeat_interleave(2, dim=3)
    blue_difference, red_difference = (chroma - 128).split(1, dim=1)
    chroma_scale = 1 if look.full_range else 255 / 224
    luma = luma if look.full_range else (luma - 16) * (255 / 219)
    red_weight, blue_weight = _LUMA_WEIGHTS.get(look.matrix, _BT601)
    red = luma + 2 * (1 - red_weight) * chroma_scale * red_difference
    blue = luma + 2 * (1 - blue_weight) * chroma_scale * blue_difference
    green = (luma - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight)
    return _to_bytes(torch.cat([red, green, blue], dim=1)).permute(0, 2, 3, 1)


def to_shot_frames(key_frames: Tensor) -> Tensor:
    """uint8 RGB (B, 448, 448, 3) to (B, 112, 112, 3), as `images.shrink_for_shot` does."""
    (left, top), small = SHOT_CROP, _resize(key_frames.permute(0, 3, 1, 2), SHOT_RESIZE[::-1])
    return _to_bytes(small[..., top : top + SHOT_SIDE, left : left + SHOT_SIDE]).permute(0, 2, 3, 1)


def _resize(planes: Tensor, size: tuple[int, ...]) -> Tensor:
    return functional.interpolate(planes.float(), size, mode="bilinear", antialias=True)


def _to_bytes(values: Tensor) -> Tensor:
    return values.round().clamp(0, 255).to(torch.uint8)
