"""The manifest: a table of sentences and a table of clips, so that a change to one leaves the other as it is."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from manifests.account import Account, some_of
from manifests.config import DataConfig
from manifests.errors import DataError
from manifests.formats.catalogue import FORMATS
from manifests.formats.dialogue import dialogue_tracks, with_dialogue
from manifests.formats.discovery import all_paths
from manifests.formats.lsmdc import UNREADABLE
from manifests.formats.reading import AnnotationFile, Reading
from manifests.formats.rows import Extras, Row
from manifests.formats.subtitles import choose_tracks, without_blanked_cues
from manifests.splits import assign_splits, clip_of, shuffled, subset
from manifests.video_files.finder import VideoFinder
from manifests.video_files.names import Kind, kind_of, without_suffix

_FILES_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Sentence(Extras):
    split: str
    clip_id: str
    text: str
    blanked: str | None
    """As `Row.blanked`: the text that `char_range` refers to. None for a caption."""
    char_range: tuple[int, int] | None


class Clip(NamedTuple):
    clip_id: str
    video: str
    """The video's name in the annotation or, after `locate`, its path under the video folder."""
    start_seconds: float | None = None
    end_seconds: float | None = None
    digest: str | None = None
    """The video file's digest. None before `locate`, and if the file is missing."""


def read_annotations(
    files: list[AnnotationFile],
    root: Path,
    config: DataConfig,
    account: Account | None = None,
    present: Callable[[set[str]], set[str]] | None = None,
    content_of: Callable[[str], str | None] = lambda video: None,
) -> tuple[list[Sentence], list[Clip]]:
    """Read the sentences, with their splits, and the clips that they describe. Opens no video.

    `present` takes video names and returns those that exist. If it is given, the rows of missing videos are left out.
    `content_of` gives a digest for a video name, if other files have the same content.
    """
    account = account or Account()
    rows = _read_rows(files, Reading(root, config, account))
    if present:
        rows = _of_present_videos(rows, present, account)
    names = _video_names(row.video for row in rows)
    references = {names[video]: video for video in sorted(names, key=len)}  # the spelling that says most
    rows = [row if names[row.video] == row.video else replace(row, video=names[row.video]) for row in _emptying(rows)]
    if config.limit:
        total, rows = len(rows), subset(rows, config.limit, config.seed)
        account.note(f"--data-limit keeps {len(rows):,} of {total:,} rows")
    if any(row.split is None for row in rows):
        account.note("no splits are given, so --data-seed draws them")
    first_with: dict[str, str] = {}
    copies = {
        name: first_with.setdefault(same, name) for name in sorted(references) if (same := content_of(references[name]))
    }
    rows = assign_splits(rows, config.seed, copies, config.group_by)
    rows = [row for row in rows if row.split != "train" or row.blanked != UNREADABLE]
    clips = {
        (name, start, end): Clip(clip_id_of(name, start, end), references[name], start, end)
        for name, start, end in map(clip_of, rows)
    }
    sentences = [
        Sentence(str(row.split), clips[clip_of(row)].clip_id, row.sentence, row.blanked, row.char_range, **row.extras())
        for row in _emptying(rows)
    ]
    return sentences, sorted(clips.values(), key=lambda clip: clip.clip_id)


def _emptying(rows: list[Row]) -> Iterator[Row]:
    """Takes each row out of the list, so that millions of them are not held twice."""
    rows.reverse()
    while rows:
        yield rows.pop()


def whole_videos(files: Iterable[str], config: DataConfig) -> list[Clip]:
    """A clip for each file, for a folder without annotations."""
    names = _video_names(files)
    return [Clip(names[file], file) for file in sorted(shuffled(names, config.seed)[: config.limit])]


def locate(clips: list[Clip], files: Iterable[str], digest: Callable[[str], str]) -> list[Clip]:
    """Give each clip its file and that file's digest. A clip whose file is missing keeps None."""
    finder = VideoFinder(files, digest)
    found = {reference: finder.find(reference) for reference in dict.fromkeys(clip.video for clip in clips)}
    spellings: dict[str, str] = {}
    for reference, file in found.items():
        if file and spellings.setdefault(file, reference) != reference:  # they could fall into different splits
            raise DataError(f"the videos {spellings[file]!r} and {reference!r} are both {file}; write its name one way")
    return [clip._replace(video=file, digest=digest(file)) if (file := found[clip.video]) else clip for clip in clips]


def _read_rows(files: list[AnnotationFile], reading: Reading) -> list[Row]:
    config, dialogue = reading.config, dialogue_tracks(files, reading.config.context_tracks)
    described = [file for file in files if file not in dialogue]
    if files[0].kind == "track":
        described = choose_tracks(described, reading)
    names = [path.relative_to(reading.root).as_posix() for path in all_paths(described)]
    shown = ", ".join(names) if len(names) <= _FILES_SHOWN else f"{len(names):,} files ({some_of(names)})"
    reading.account.note(f"format {FORMATS[files[0].kind].name}, from {shown}")
    rows: list[Row] = []
    for file in (file._replace(split="test") if config.all_test else file for file in described):
        read = FORMATS[file.kind].read(file, reading)
        rows += [
            row if row.split and not config.all_test else replace(row, split=file.split) for row in _emptying(read)
        ]
    if files[0].kind == "track":
        rows = without_blanked_cues(rows, reading.account)
    if dialogue:
        rows = with_dialogue(rows, dialogue, reading)
    if not rows:
        why = "; ".join(reading.account.counted) or "add some"
        raise DataError(f"{files[0].path} holds no sentences; {why}")
    if len({row.unanswered for row in rows if row.split == "test"}) > 1:
        odd = next(row for row in rows if row.unanswered)
        raise DataError(
            f"the test sentence {odd.sentence!r} of {odd.video} has no answer, but others have; give all or none"
        )
    return rows


def _of_present_videos(rows: list[Row], present: Callable[[set[str]], set[str]], account: Account) -> list[Row]:
    named = {row.video for row in rows}
    found = present(named)
    kept = [row for row in rows if row.video in found]
    if not kept:
        raise DataError(f"none of the {len(named):,} videos, such as {rows[0].video!r}, is there; check --data-videos")
    account.count(
        f"videos that are not there, whose {len(rows) - len(kept):,} rows are left out", *sorted(named - found)
    )
    return kept


def _video_names(references: Iterable[str]) -> dict[str, str]:
    """Map each video reference to itself without the extension, unless two videos differ only in their extension.

    Spellings of one file, such as c00, c00.mp4, c00.MP4 and ./c00.mp4, get one name.
    """
    spellings: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for reference in dict.fromkeys(references):
        if reference.encode(errors="replace").decode() != reference:
            raise DataError(f"the name {reference!r} is not UTF-8; rename the file")
        spellings[_split_off_ending(reference)[0]] += (reference,)
    names = {}
    for own in spellings.values():
        is_one_file = len({_split_off_ending(reference)[1] for reference in own} - {""}) < 2
        stems = {reference: without_suffix(reference.rstrip("/")) for reference in own}
        uses = Counter(stem for reference, stem in stems.items() if stem != reference)
        for reference, stem in stems.items():
            names[reference] = min(stems.values(), key=len) if is_one_file else reference if uses[stem] > 1 else stem
    return names


def _split_off_ending(reference: str) -> tuple[str, str]:
    """A reference's name without ./ and its ending, and that ending: a clip's extension, or a folder's slash."""
    name, kind = reference.removeprefix("./"), kind_of(reference)
    cut = len(name) if kind == Kind.UNKNOWN else -1 if kind == Kind.FOLDER_OF_FRAMES else name.rindex(".")
    return name[:cut], name[cut:].lower()


def clip_id_of(video: str, start: float | None, end: float | None) -> str:
    if start is None and end is None:
        return video
    return f"{video}@{'' if start is None else f'{start:.3f}'}-{'' if end is None else f'{end:.3f}'}"
