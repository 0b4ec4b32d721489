"""The luigi command on tiny clips in LSMDC's number, and a decode worker's memory over many clips and a long film."""

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from benchmarks import data
from extractors import DecodeConfig
from extractors.video import images
from extractors.video.messages import Failure, Finished, Message, Picture, Video
from extractors.video.pool import DecoderPool
from extractors.video.sampling import PictureKind, Slot, Span
from pipeline import Settings
from pipeline.progress import format_bytes
from pipeline.runs.run import Run

_NUM_MOVIES = 200
_LUIGI = (sys.executable, "-m", "luigi", "--module", "pipeline")
_PLAN = (sys.executable, "-c", "from pipeline.cli import main; main()", "plan")
_TINY_NETWORKS = [
    *(f"--{stream}-{key}" for stream in ("spatial", "temporal") for key in ("backbone=timm/test_resnet", "size=32")),
    *("--spatial-weights=random", "--temporal-weights=random", "--train-epochs=1"),
    *(f"--model-{name}-size=8" for name in ("embedding", "hidden", "joint", "attention")),
]


def write_data_set(folder: Path, num_clips: int) -> None:
    clip = data.write_clip(folder / "tiny.avi", np.full((1, 32, 32, 3), 128, np.uint8)).read_bytes()
    clip_ids = [f"{number % _NUM_MOVIES:04d}_Movie_00.00.{number:06d}" for number in range(num_clips)]
    for clip_id in clip_ids:
        (movie := folder / "videos" / clip_id[:10]).mkdir(parents=True, exist_ok=True)
        (movie / f"{clip_id}.avi").write_bytes(clip + clip_id.encode())  # or all would be copies of one video
    next_clip, times = itertools.cycle(clip_ids), ["00.00.00.000"] * 4
    for seed, (split, count) in enumerate(data.LSMDC_BLANKS.items()):
        lines = (
            "\t".join([next(next_clip), *times, left + answer + right, f"{left}_____{right}", answer]) + "\n"
            for left, answer, right in data.blanks(count * num_clips // data.LSMDC_CLIPS, seed)
        )
        with (folder / f"made_up_{split}_FIB.csv").open("w") as file:
            file.writelines(lines)


def fill_in_frames(folder: Path, shard_clips: int) -> None:
    """Store one grey picture as every key frame and shot. The cache then has its real number of records."""
    pictures = [images.encode(np.full((*size, 3), 128, np.uint8), "jpeg") for size in ((32, 32), (16 * 112, 112))]

    def decode(pool: DecoderPool, videos: list[Video]) -> Iterator[tuple[Video, Message]]:
        for video, kind in itertools.product(videos, PictureKind):
            yield from ((video, Picture(Slot(span.clip_id, kind, 0), pictures[kind])) for span in video.spans)

    settings = Settings.resolve(
        run={"workdir": folder / "work"},
        data={"annotations": folder, "videos": folder / "videos"},
        decode={"shard_clips": shard_clips},
    )
    with mock.patch.object(DecoderPool, "decode", decode):
        Run(settings, "DecodeClips").target.build()


def time_commands(folder: Path, options: argparse.Namespace) -> None:
    flags = [f"--data-annotations={folder}", f"--data-videos={folder}/videos", f"--run-workdir={folder}/work"]
    flags += [f"--decode-shard-clips={options.shard_clips}", *_TINY_NETWORKS]
    for task in ("BuildManifest", "BuildBlanks"):
        measure(task, task, flags)
    measure("vfib plan", "RunAll", flags, _PLAN)
    if options.only_tables:
        return
    if options.no_decoding:
        fill_in_frames(folder, options.shard_clips)
    else:
        measure("DecodeClips", "DecodeClips", flags)
    for name in ("RunAll", "RunAll again"):
        measure(name, "RunAll", flags)


def measure(name: str, task: str, flags: list[str], program: Sequence[str] = _LUIGI) -> None:
    """Print the time and the peak memory of one command."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([*program, task, *flags], stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"error: {name} failed")
    seconds, busy = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    peak = format_bytes(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    print(f"{name}: {seconds:,.1f} s, {busy:,.1f} s of CPU, {peak} at most", flush=True)


def worker_memory(videos: list[Video]) -> list[int]:
    """The most that one decode worker held during each video."""
    peaks = [0]
    with DecoderPool(DecodeConfig()) as pool:
        for _, message in pool.decode(videos):
            if isinstance(message, Failure):
                sys.exit(f"error: {message.clip_id}: {message.reason}")
            peaks[-1] = max([peaks[-1], *map(_resident_bytes, psutil.Process().children())])
            peaks += [0] if isinstance(message, Finished) else []
    return peaks[:-1]


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def measure_memory(folder: Path) -> None:
    frames = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    peaks = worker_memory([Video(data.write_clip(folder / "short.avi", frames), [Span("clip")])] * 2000)
    print(f"A worker over 2,000 clips: {', '.join(format_bytes(max(part)) for part in np.array_split(peaks, 5))}")
    grain = np.random.default_rng(0).integers(96, 160, size=(24, 360, 640, 3), dtype=np.uint8)
    second = data.write_clip(folder / "second.mkv", grain, bf="0", b="4M", maxrate="4M", bufsize="4M")
    film = data.loop_clip(second, folder / "film.mkv", 2 * 3600)
    cues = [Span(str(start), start, start + 4) for start in range(0, 2 * 3600, 6)]
    size, peak = map(format_bytes, (film.stat().st_size, *worker_memory([Video(film, cues)])))
    print(f"A worker on a two-hour film of {size} with {len(cues):,} cues: {peak}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the data and the work, which are left there")
    parser.add_argument("--clips", type=int, default=data.LSMDC_CLIPS, help="with blanks in proportion")
    parser.add_argument("--no-decoding", action="store_true", help="store made-up frames, to reach the no-op sooner")
    parser.add_argument("--only-tables", action="store_true", help="stop before decoding")
    parser.add_argument("--shard-clips", type=int, default=DecodeConfig().shard_clips, help="to get more shards")
    parser.add_argument("--memory", action="store_true", help="measure the decode worker's memory instead")
    options = parser.parse_args()
    if (folder := options.folder.absolute()).exists():
        sys.exit(f"error: {folder} exists; name a new folder")
    if options.memory:
        measure_memory(folder)
    else:
        write_data_set(folder, options.clips)
        time_commands(folder, options)


if __name__ == "__main__":
    main()
