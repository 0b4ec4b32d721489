"""The demo set: moving coloured shapes in LSMDC's layout, with blanks that only the video can answer."""

import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import av
from PIL import Image, ImageDraw

NUM_CLIPS = 252
_CLIPS_PER_MOVIE = 20
_SIDE_PIXELS = 128
_FRAME_RATE = 24
_NUM_FRAMES = 32

_COLOURS = {
    "red": (225, 45, 45),
    "green": (45, 190, 70),
    "blue": (55, 90, 235),
    "yellow": (235, 220, 55),
    "purple": (170, 65, 205),
    "white": (235, 235, 235),
}
_SHAPES = ("circle", "square", "triangle")
_DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "upwards": (0, -1), "downwards": (0, 1)}
_TEMPLATES = (
    "The {colour} {shape} moves {direction}.",
    "SOMEONE watches a {colour} {shape} slide {direction} across the screen.",
    "Slowly, a {colour} {shape} drifts {direction}.",
    "Heading {direction}, the {shape} glows {colour}.",
)


def render_demo(
    folder: Path, num_clips: int = NUM_CLIPS, advance: Callable[[int], object] = lambda count: None
) -> None:
    """Write `videos/<movie>/<clip id>.avi` and the three FIB files under `annotations/`."""
    rng = random.Random(0)
    lines: dict[str, list[str]] = {"training": [], "val": [], "test": []}
    scenes = _balanced_scenes(rng)
    for number in range(num_clips):
        split = {10: "val", 11: "val", 12: "test", 13: "test"}.get(number * 14 // num_clips, "training")
        movie = f"{number // _CLIPS_PER_MOVIE + 1:04d}_Shapes"
        seconds = 3 * (number % _CLIPS_PER_MOVIE)
        start, end = f"00.00.{seconds:02d}.000", f"00.00.{seconds + 1:02d}.333"
        clip_id, scene = f"{movie}_{start}-{end}", next(scenes)
        _write_clip(folder / "videos" / movie / f"{clip_id}.avi", _frames(rng, **scene))
        for template, (slot, answer) in itertools.product(rng.sample(_TEMPLATES, 2), scene.items()):
            sentence, blanked = template.format(**scene), template.format(**scene | {slot: "_____"})
            lines[split].append("\t".join([clip_id, start, end, start, end, sentence, blanked, answer]) + "\n")
        advance(1)
    (folder / "annotations").mkdir(exist_ok=True)
    for split, rows in lines.items():
        (folder / "annotations" / f"demo_{split}_FIB.csv").write_text("".join(rows), encoding="utf-8")


def _balanced_scenes(rng: random.Random) -> Iterator[dict[str, str]]:
    """Every combination equally often, so that no word of a sentence gives away another."""
    combinations = list(itertools.product(_COLOURS, _SHAPES, _DIRECTIONS))
    while True:
        for colour, shape, direction in rng.sample(combinations, len(combinations)):
            yield {"colour": colour, "shape": shape, "direction": direction}


def _frames(rng: random.Random, colour: str, shape: str, direction: str) -> Iterator[Image.Image]:
    radius, travel = rng.uniform(26, 30), rng.uniform(44, 56)
    centre_x, centre_y = (_SIDE_PIXELS / 2 + rng.uniform(-6, 6) for _ in "xy")
    background = rng.randint(15, 40)
    step_x, step_y = _DIRECTIONS[direction]
    for index in range(_NUM_FRAMES):
        offset = travel * (index / (_NUM_FRAMES - 1) - 0.5)
        x, y = centre_x + step_x * offset, centre_y + step_y * offset
        image = Image.new("RGB", (_SIDE_PIXELS, _SIDE_PIXELS), (background,) * 3)
        draw, box = ImageDraw.Draw(image), (x - radius, y - radius, x + radius, y + radius)
        if shape == "triangle":
            draw.polygon([(x, box[1]), (box[2], box[3]), (box[0], box[3])], fill=_COLOURS[colour])
        else:
            (draw.ellipse if shape == "circle" else draw.rectangle)(box, fill=_COLOURS[colour])
        yield image


def _write_clip(path: Path, images: Iterator[Image.Image]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path.absolute()), "w") as container:
        # One thread, so that the bytes do not depend on the number of cores.
        stream = container.add_stream("libx264", rate=_FRAME_RATE, options={"preset": "veryfast", "threads": "1"})
        assert isinstance(stream, av.VideoStream)
        stream.width = stream.height = _SIDE_PIXELS
        stream.pix_fmt = "yuv420p"
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
