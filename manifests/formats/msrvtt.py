"""MSR-VTT: `train_val_videodatainfo.json` and `test_videodatainfo.json`. The clips are already cut."""

from manifests.errors import DataError
from manifests.formats.reading import AnnotationFile, Entry, Reading, caption_rows, note_keys, read_json
from manifests.formats.rows import SPLIT_NAMES, Row

MARK = rb'"sen_id"|"videos"\s*:\s*\[\s*\{[^{}]*"start time"'


class _Video(Entry):
    video_id: str
    split: str
    category: str = ""


class _Caption(Entry):
    video_id: str
    caption: str
    sen_id: str = ""


class _File(Entry):
    videos: list[_Video]
    sentences: list[_Caption]


def read(file: AnnotationFile, reading: Reading) -> list[Row]:
    content = read_json(file.path, reading, _File)
    # A video's times say where it was cut from.
    note_keys([*content.videos, *content.sentences], reading.account, not_times=("start time", "end time"))
    videos, rows = {video.video_id: video for video in content.videos}, []
    if odd := next((video for video in content.videos if video.split.strip().lower() not in SPLIT_NAMES), None):
        raise DataError(f"{file.path}: the split of {odd.video_id} is {odd.split!r}, not train, validate or test")
    for number, caption in enumerate(content.sentences, start=1):
        where = f"{file.path.name} sentence {number}"
        if (video := videos.get(caption.video_id)) is None:
            reading.account.count("rows left out, since the file does not list their video", where)
            continue
        carried = (("sen_id", caption.sen_id), ("category", video.category))
        rows += caption_rows(
            where,
            video.video_id,
            caption.caption,
            reading.account,
            split=SPLIT_NAMES[video.split.strip().lower()],
            other_columns=carried,
        )
    return rows
