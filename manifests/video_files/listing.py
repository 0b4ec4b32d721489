"""Listing the video files, and telling when one has changed."""

import hashlib
import os
from pathlib import Path

from manifests.formats.discovery import walk

VIDEO_SUFFIXES = (
    *(".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".wmv", ".flv", ".ogv", ".3gp", ".mxf"),
)
_DIGEST_BLOCK_BYTES = 65536

Listing = dict[str, tuple[int, int]]
"""Relative path of each video, with its size and modification time."""


def list_videos(root: Path) -> Listing:
    listing = {}
    for name in sorted(walk(root, VIDEO_SUFFIXES)):
        try:
            status = os.stat(f"{root}/{name}")  # noqa: PTH116 - a Path for each of 100,000 clips doubles the time
        except FileNotFoundError:  # a dangling link
            continue
        listing[name] = (status.st_size, status.st_mtime_ns)
    return listing


def video_digest(path: Path) -> str:
    """The size and both ends of the file: reading all of LSMDC would take hours."""
    with path.open("rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(_DIGEST_BLOCK_BYTES)
        file.seek(max(len(head), size - _DIGEST_BLOCK_BYTES))
        return hashlib.sha256(b"%d:%b%b" % (size, head, file.read())).hexdigest()[:16]
