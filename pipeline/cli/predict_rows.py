"""`vfib predict` for many rows: those of a manifest, or one for each video of a folder. Each is printed as it comes."""

import json
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from manifests.formats.choices import asked_in
from manifests.formats.columns import OPTION, OTHER
from manifests.formats.plain import timed_rows
from manifests.text.words import BLANK, NO_BLANK, has_question_mark
from manifests.video_files.listing import find_videos, list_others, list_videos
from manifests.video_files.names import Kind, kind_of
from manifests.video_files.tree import scan
from pipeline.caching.atomic_files import csv_text, one_cell
from pipeline.config.settings import Settings
from pipeline.errors import PipelineError
from pipeline.inference.as_json import as_json_item
from pipeline.progress import say
from pipeline.scoring.prediction_table import carried_names

if TYPE_CHECKING:
    from pipeline.inference.predictor import Predictor
    from pipeline.inference.queries import Query

_ASKED_COLUMNS = ("video", "start", "end", "sentence")
_COLUMNS = (*_ASKED_COLUMNS, "blank", "prediction", "probability", "top5", "error", "unsure")


class Row(NamedTuple):
    where: str
    video: str
    """As it is shown."""
    query: "Query"
    carried: dict[str, str]


def of_manifest(manifest: Path, settings: Settings, *, is_flag: bool) -> list[Row]:
    """`is_flag` says that --data-videos was typed, and does not come from luigi.cfg."""
    from pipeline.inference.queries import Query

    table, has_questions = timed_rows(manifest, settings.data.encoding, settings.data.renames)
    videos, asked = settings.data.videos, [asked_in(where, cells) for where, cells, _, _ in table]
    names = [cells["video"].replace("\\", "/") for _, cells, _, _ in table]
    paths = find_videos(videos if is_flag and videos else manifest.parent, names)
    if videos and not is_flag and not any(path.exists() for path in paths):
        say(f"None of the videos is beside {manifest}, so they are taken from {videos} ([data] videos).")
        paths = find_videos(videos, names)
    if not any(has_questions or each.choices or _asks(each.text) for each in asked):
        raise PipelineError(f"{table[0][0] if table else manifest}: the sentence {NO_BLANK}")
    rows = []
    for (where, cells, start, end), path, (_, text, choices, _) in zip(table, paths, asked, strict=True):
        query = Query(
            path, text, start, end, context=cells.get("context", ""), choices=choices, is_question=has_questions
        )
        others = (name for name in cells if name not in _ASKED_COLUMNS)
        carried = {name.removeprefix(OTHER).removeprefix(OPTION): cells[name] for name in others}
        rows.append(Row(where, cells["video"], query, carried))
    return rows


def _asks(text: str) -> bool:
    return bool(BLANK.search(text)) or has_question_mark(text)


def of_folder(folder: Path, sentence: str, start: float | None, end: float | None, context: str) -> list[Row]:
    """Empty for a folder of frames, which is one clip."""
    tree = scan(folder)
    found = sorted([*list_videos(folder, tree), *list_others(folder, tree, None)])
    if not (names := [name for name in found if kind_of(name) != Kind.IMAGE]):
        if found:
            return []
        raise PipelineError(f"{folder} holds no videos and no frames")
    if not _asks(sentence):
        raise PipelineError(f"{sentence!r} {NO_BLANK}")
    from pipeline.inference.queries import Query

    if others := [name for name in tree.files if name not in names and f"{name.rpartition('/')[0]}/" not in names]:
        say(f"Not using {len(others):,} files that are not videos, such as {others[0]}.")
    for name, reason in tree.unreadable.items():
        say(f"Not using the folder {name}, which cannot be read ({reason}).")
    return [Row("", name, Query(folder / name, sentence, start, end, context=context), {}) for name in names]


def answer(predictor: "Predictor", rows: Sequence[Row], choices: Sequence[str], *, as_json: bool) -> None:
    """A row that cannot be answered gets its error, and costs no other. Raises at the end if there was one."""
    errors = []

    def items() -> Iterator[dict[str, Any]]:
        for row, found in zip(rows, predictor.fill_each([row.query for row in rows], choices=choices), strict=True):
            if isinstance(found, Exception):
                errors.append(f"{row.where}: {found}" if row.where else str(found))
            item = as_json_item(row.video, row.query.sentence, row.query.start, row.query.end, found)
            yield item | ({"columns": row.carried} if row.carried else {})

    carried = carried_names((name for row in rows for name in row.carried), _COLUMNS)
    for text in _as_json(items()) if as_json else _as_csv(items(), carried):
        sys.stdout.write(text)
        sys.stdout.flush()
    if errors:
        raise PipelineError(f"{len(errors)} of {len(rows)} rows have no answer, such as {errors[0]}")


def _as_json(items: Iterable[dict[str, Any]]) -> Iterator[str]:
    for at, item in enumerate(items):
        yield ("," if at else "[") + "\n" + textwrap.indent(json.dumps(item, indent=1), " ")
    yield "\n]\n"


def _as_csv(items: Iterable[dict[str, Any]], carried: dict[str, str]) -> Iterator[str]:
    """A row for each blank."""
    for at, item in enumerate(items):
        asked = [item[name] for name in _ASKED_COLUMNS]
        others = [item.get("columns", {}).get(name, "") for name in carried]
        rows = [[*asked, "", "", "", "", item["error"], "", *others]] if "error" in item else []
        for number, top in enumerate(item["blanks"], start=1):
            words = [guess["word"] for guess in top]
            unsure = int(item["unsure"][number - 1])
            rows.append([*asked, number, words[0], top[0]["probability"], one_cell(words), "", unsure, *others])
        yield csv_text(() if at else [*_COLUMNS, *carried.values()], rows)
