"""The paper's Fig. 7: the spatial map smoothed over a key frame, and shots or key frames coloured by their weight."""

import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from extractors.stores.frame_store import FrameStore
from extractors.stores.views import evenly_spaced
from extractors.video import images
from extractors.video.sampling import SHOT_FRAMES, SHOT_SIDE, PictureKind
from pipeline.caching.atomic_files import replacing
from pipeline.errors import PipelineError

DRAWN_VIEWS = frozenset({"grid", "shots", "frames"})
_SIDE = 280
_TILES_PER_ROW = 5
_BAR = 22
_GAP = 6
_CAPTION = 32


def attention_picture(frames: Path, clip_id: str, attention: dict[str, np.ndarray]) -> Image.Image:
    """`attention` has one blank's weights over any of the `DRAWN_VIEWS`."""
    with FrameStore(frames) as store:
        key_frames = store.entries(PictureKind.KEY_FRAME, clip_id=clip_id)
        seen = evenly_spaced(key_frames, len(attention["frames"])) if "frames" in attention else key_frames[:0]
        shown = seen[attention["frames"].argmax() :] if len(seen) else key_frames[len(key_frames) // 2 :]
        key_frame, *seen_frames = store.read(np.concatenate([shown[:1], seen]))
        shots = store.read(store.entries(PictureKind.SHOT, clip_id=clip_id))
    frame = Image.fromarray(images.decode(key_frame)).resize((_SIDE, _SIDE))
    panels = [[frame, _spotlight(frame, attention["grid"])] if "grid" in attention else [frame]]
    strips = {
        "frames": [images.decode(data) for data in seen_frames],
        "shots": [
            images.decode(data).reshape(SHOT_FRAMES, SHOT_SIDE, SHOT_SIDE, 3)[SHOT_FRAMES // 2] for data in shots
        ],
    }
    for view in (view for view in strips if view in attention):
        weights = attention[view][: len(strips[view])].astype(float)
        tiles = [_tile(pixels, weight, weights.max()) for pixels, weight in zip(strips[view], weights, strict=True)]
        panels += [tiles[at : at + _TILES_PER_ROW] for at in range(0, len(tiles), _TILES_PER_ROW)]
    picture = Image.new("RGB", (2 * _SIDE + _GAP, sum(row[0].height + _GAP for row in panels) - _GAP), "white")
    top = 0
    for row in panels:
        for at, panel in enumerate(row):
            picture.paste(panel, (at * (panel.width + _GAP), top))
        top += row[0].height + _GAP
    return picture


def _spotlight(frame: Image.Image, weights: np.ndarray) -> Image.Image:
    side = math.isqrt(len(weights))
    grid = weights[: side * side].astype(float).reshape(side, side)
    mask = Image.fromarray((255 * grid / max(grid.max(), 1e-9)).astype(np.uint8))
    mask = mask.resize(frame.size, Image.Resampling.BILINEAR).filter(ImageFilter.GaussianBlur(_SIDE / side / 3))
    light = np.asarray(mask, float)[..., None]
    light /= max(light.max(), 1)
    # Some white is added, or attention on a dark region would not show.
    return Image.fromarray((np.asarray(frame) * (0.15 + 0.6 * light) + 63 * light).astype(np.uint8))


def _tile(pixels: np.ndarray, weight: float, largest: float) -> Image.Image:
    side = (2 * _SIDE + 2 * _GAP) // _TILES_PER_ROW - _GAP
    share = weight / max(largest, 1e-9)
    tile = Image.new("RGB", (side, side + _BAR), tuple(int(255 * level) for level in colormaps["cividis"](share)[:3]))
    tile.paste(Image.fromarray(pixels).resize((side, side)))
    colour = "black" if share > 0.55 else "white"
    ImageDraw.Draw(tile).text((side / 2, side + _BAR / 2), f"{weight:.0%}", colour, anchor="mm", font_size=14)
    return tile


def save_sheet(pictures: list[Image.Image], captions: list[str], path: Path) -> None:
    """The pictures one below the other, each under its caption, in the format that the name's ending gives."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in ("PNG", "JPEG", "PDF", "WEBP"):
        raise PipelineError(f"{path}: end the figure's name in .png, .jpg, .webp or .pdf")
    font, step = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 16), pictures[0].height + _CAPTION
    sheet = Image.new("RGB", (pictures[0].width, step * len(pictures)), "white")
    for at, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        ImageDraw.Draw(sheet).text((2, at * step + _CAPTION / 2), caption, "black", font, anchor="lm")
        sheet.paste(picture, (0, at * step + _CAPTION))
    with replacing(path) as temporary:
        sheet.save(temporary, kind)
