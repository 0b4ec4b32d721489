"""ActivityNet Captions: `train.json`, `val_1.json` and `val_2.json`. Each sentence has its times in a whole video."""

from manifests.errors import DataError
from manifests.formats.reading import AnnotationFile, Entry, Reading, caption_rows, note_keys, read_json
from manifests.formats.rows import Row

MARK = rb'\A[^"]*\{\s*"[^"]+"\s*:\s*\{[^{}]*"timestamps"'
TEST_FILE = "val_2"
"""The real test sentences are not public. This file describes the validation videos a second time."""


class _Video(Entry):
    timestamps: list[tuple[float, float]]
    sentences: list[str]


def read(file: AnnotationFile, reading: Reading) -> list[Row]:
    videos, rows = read_json(file.path, reading, dict[str, _Video]), []
    note_keys(videos.values(), reading.account)
    if file.split == "test" and file.path.stem == TEST_FILE:
        reading.account.note(f"{file.path.name} is the test split; it has other sentences about the validation videos")
    for name, video in videos.items():
        if len(video.timestamps) != len(video.sentences):
            raise DataError(f"{file.path}: {name} does not have a timestamp for each sentence; get the file again")
        for number, ((start, end), text) in enumerate(zip(video.timestamps, video.sentences, strict=True), start=1):
            where, start, end = f"{file.path.name} {name} sentence {number}", round(max(0, start), 3), round(end, 3)
            if end > start:
                rows += caption_rows(where, name, text, reading.account, start_seconds=start, end_seconds=end)
            else:
                reading.account.count("rows left out, since they do not end after they start", where)
    return rows
