"""ActivityNet Captions: `train.json`, `val_1.json` and `val_2.json`. Each sentence has its times in a whole video."""

from collections.abc import Collection
from pathlib import Path

from pydantic import Field, FiniteFloat

from manifests.errors import DataError
from manifests.formats.reading import AnnotationFile, Entry, Reading, caption_rows, note_keys, read_json
from manifests.formats.rows import Row
from manifests.formats.unread_times import is_far_past

MARK = rb'\A[^"]*\{\s*"[^"]+"\s*:\s*\{[^{}]*"timestamps"'
TEST_FILE = "val_2"
"""The real test sentences are not public. This file describes the validation videos a second time."""


class _Video(Entry):
    timestamps: list[tuple[FiniteFloat, FiniteFloat]]
    sentences: list[str]
    duration: float | None = None
    fps: float | None = Field(default=None, gt=0)
    num_frames: float | None = None

    @property
    def seconds(self) -> float | None:
        """Its stated length."""
        return self.duration or (self.num_frames / self.fps if self.num_frames and self.fps else None)


def _counts_frames(videos: Collection[_Video], where: Path) -> bool:
    """TACoS has this layout with times in frames, beside `fps` and `num_frames`."""
    times = [(time, video) for video in videos for pair in video.timestamps for time in pair]
    if not times or not all(video.fps and time.is_integer() for time, video in times):
        return False
    if not all(video.seconds for video in videos):
        raise DataError(f"{where}: beside fps, whole numbers may count frames or seconds; add each video's duration")
    return any(is_far_past(time, video.seconds or 0) for time, video in times)


def read(file: AnnotationFile, reading: Reading) -> list[Row]:
    videos, rows = read_json(file.path, reading, dict[str, _Video]), []
    note_keys(videos.values(), reading.account)
    if file.split == "test" and file.path.stem == TEST_FILE:
        reading.account.note(f"{file.path.name} is the test split; it has other sentences about the validation videos")
    if in_frames := _counts_frames(videos.values(), file.path):
        reading.account.note(f"the timestamps of {file.path.name} count frames, and are divided by fps")
    for name, video in videos.items():
        rate = video.fps if in_frames and video.fps else 1
        if len(video.timestamps) != len(video.sentences):
            raise DataError(f"{file.path}: {name} does not have a timestamp for each sentence; get the file again")
        for number, ((start, end), text) in enumerate(zip(video.timestamps, video.sentences, strict=True), start=1):
            where = f"{file.path.name} {name} sentence {number}"
            start, end = round(max(0, start) / rate, 3), round(end / rate, 3)
            if video.seconds and is_far_past(end, video.seconds):
                raise DataError(
                    f"{where} ends at {end:g} s, but its video lasts {video.seconds:g}; write times in seconds"
                )
            if end > start:
                rows += caption_rows(where, name, text, reading.account, start_seconds=start, end_seconds=end)
            else:
                reading.account.count("rows left out, since they do not end after they start", where)
    return rows
