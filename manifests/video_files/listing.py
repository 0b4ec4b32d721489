"""Listing the video files, and telling when one has changed."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from manifests.video_files.finder import VideoFinder, loose, loose_names
from manifests.video_files.names import NEVER_CLIPS, Kind, kind_of
from manifests.video_files.tree import Tree, scan

_DIGEST_BLOCK_BYTES = 65536
ENDS_BYTES = 2 * _DIGEST_BLOCK_BYTES
"""`video_digest` covers all of a file up to this size."""

Listing = dict[str, tuple[int, int]]
"""Each video's size and modification time, by relative path. The path of a folder of frames ends in a slash."""


def list_videos(root: Path, tree: Tree | None = None) -> Listing:
    """List the files with a common video extension."""
    names = sorted(name for name in (tree or scan(root)).files if kind_of(name) == Kind.VIDEO)
    return {name: version for name in names if (version := _version(root, name))}


def other_names(tree: Tree) -> list[str]:
    """The files without a common video extension, and linked or hidden ones.

    Most are thumbnails, figures or logs, so they become clips only if an annotation names them.
    """
    unusual = (name for name in tree.files if kind_of(name) != Kind.VIDEO)
    return [name for name in (*unusual, *tree.linked, *tree.hidden) if not name.lower().endswith(NEVER_CLIPS)]


def list_others(root: Path, tree: Tree, references: Iterable[str] | None) -> Listing:
    """List the files of `other_names`, and the folders of frames, that the annotations' `references` could mean.

    Without annotations, `references` is None. This then lists the videos with rare extensions or, if there is no video
    at all, the GIFs, images and folders of frames.
    """
    names, frames = other_names(tree), defaultdict(list)
    for name in names:
        if kind_of(name) == Kind.IMAGE and "/" in name:
            frames[name.rpartition("/")[0] + "/"].append(name)
    if references is None:
        chosen = _without_annotations(tree)
    else:
        wanted = set(map(loose, references))
        chosen = {name for name in (*names, *frames) if not wanted.isdisjoint(loose_names(name))}
    listing = {}
    for name in sorted(chosen):
        if versions := [version for file in frames.get(name, [name]) if (version := _version(root, file))]:
            listing[name] = sum(size for size, _ in versions), sum(modified for _, modified in versions)
    return listing


def find_videos(root: Path, names: Sequence[str]) -> list[Path]:
    """The file that each name means. The path of one that is not found does not exist."""
    tree = scan(root)
    files = list_videos(root, tree) | list_others(root, tree, names)
    finder = VideoFinder(files, lambda name: video_digest(root / name))
    return [root / name if (root / name).is_file() else root / (finder.find(name) or name) for name in names]


def _without_annotations(tree: Tree) -> set[str]:
    kinds = {name: kind_of(name) for name in tree.files}
    if {Kind.VIDEO, Kind.RARE_VIDEO} & set(kinds.values()):
        return {name for name, kind in kinds.items() if kind == Kind.RARE_VIDEO}
    return {
        name.rpartition("/")[0] + "/" if kind == Kind.IMAGE and "/" in name else name
        for name, kind in kinds.items()
        if kind in (Kind.GIF, Kind.IMAGE)
    }


def _version(root: Path, name: str) -> tuple[int, int] | None:
    try:
        status = os.stat(f"{root}/{name}")  # noqa: PTH116 - a Path for each of 100,000 clips doubles the time
    except FileNotFoundError:  # a dangling link
        return None
    except OSError:  # decoding will list it with the reason
        return 0, 0
    return status.st_size, status.st_mtime_ns


def video_digest(path: Path) -> str:
    """Hash a file's size and its first and last 64 KB, since reading all of LSMDC would take hours.

    For a folder of frames, hash every image in full.
    """
    if path.is_dir():
        frames = [(file.name, whole_digest(file)) for file in path.iterdir() if kind_of(file.name) == Kind.IMAGE]
        return hashlib.sha256(ascii(sorted(frames)).encode()).hexdigest()[:16]
    with path.open("rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(_DIGEST_BLOCK_BYTES)
        file.seek(max(len(head), size - _DIGEST_BLOCK_BYTES))
        return hashlib.sha256(b"%d:%b%b" % (size, head, file.read())).hexdigest()[:16]


def whole_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
