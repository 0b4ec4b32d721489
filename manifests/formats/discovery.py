"""Which files a data set consists of."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from manifests.errors import DataError
from manifests.formats.rows import SPLIT_NAMES
from manifests.formats.tables import TABLE_SUFFIXES

SUBTITLE_SUFFIXES = (".srt", ".vtt")

_SPLIT = "(training|train|val|test)"
# In order of preference: a folder as licensees have it holds both FIB files and caption files.
_NAMED_BY_SPLIT = (
    ("fib", rf"(?:.*_)?{_SPLIT}_FIB\.csv"),
    ("manifest", rf".*FIB_{_SPLIT}\.csv"),
    ("manifest", rf"{_SPLIT}\.(?:csv|tsv|jsonl|xlsx)"),
    ("captions", rf".*annos_{_SPLIT}_someone\.csv"),
    ("captions", rf".*annos_{_SPLIT}\.csv"),
)


class AnnotationFile(NamedTuple):
    path: Path
    kind: str
    """`fib`, `captions`, `manifest` or `track`."""
    split: str | None = None


def walk(root: Path, suffixes: tuple[str, ...]) -> Iterator[str]:
    """Relative paths of the files under `root` that end so, in no set order. Skips hidden files and caches."""
    seen: set[str] = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or ("CACHEDIR.TAG" in names and seen):
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        prefix = "" if folder == str(root) else Path(folder).relative_to(root).as_posix() + "/"
        yield from (prefix + name for name in names if name.lower().endswith(suffixes) and not name.startswith("."))


def find_annotations(path: Path) -> list[AnnotationFile]:
    """The annotation files that `path`, a file or a folder, stands for."""
    if not path.exists():
        raise DataError(f"{path} does not exist; set --data-annotations to a manifest or a folder of annotations")
    if not path.is_dir():
        return [AnnotationFile(path, _kind_of(path))]
    files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith((".", "~$")))
    for kind, pattern in _NAMED_BY_SPLIT:
        matches = [(file, re.fullmatch(pattern, file.name, re.IGNORECASE)) for file in files]
        found = [AnnotationFile(file, kind, SPLIT_NAMES[match[1].lower()]) for file, match in matches if match]
        if len({file.split for file in found}) < len(found):
            names = ", ".join(file.path.name for file in found)
            raise DataError(f"{path} holds two files for one split ({names}); keep one for each")
        if found:
            return found
    if tracks := sorted(walk(path, SUBTITLE_SUFFIXES)):
        return [AnnotationFile(path / track, "track") for track in tracks]
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES and file.suffix != ".txt"]
    if len(tables) != 1:
        held = ", ".join(file.name for file in tables) or "no LSMDC files, subtitle tracks or manifest"
        raise DataError(f"{path} holds {held}; set --data-annotations to the file to use")
    return [AnnotationFile(tables[0], _kind_of(tables[0]))]


def _kind_of(path: Path) -> str:
    if "blindtest" in path.name.lower():
        raise DataError(f"{path}: LSMDC's blind test has no sentences; name the folder with the other splits")
    if path.suffix.lower() in SUBTITLE_SUFFIXES:
        return "track"
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise DataError(f"{path} is not a kind of manifest that vfib reads; save it as CSV, TSV, JSON Lines or xlsx")
    named = (kind for kind, pattern in _NAMED_BY_SPLIT if re.fullmatch(pattern, path.name, re.IGNORECASE))
    return next(named, "manifest")
