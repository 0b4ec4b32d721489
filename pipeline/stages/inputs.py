"""The user's files, as they were when the run began."""

from functools import cached_property
from pathlib import Path
from typing import Any

from manifests import DataConfig, DataError
from manifests.formats.discovery import SUBTITLE_SUFFIXES, AnnotationFile, find_annotations, walk
from manifests.video_files.listing import Listing, list_videos, video_digest
from pipeline.caching.atomic_files import digest, file_digest, read_json
from pipeline.caching.outputs import stored_outputs

LISTING_FILE = "listing.json"


class Inputs:
    def __init__(self, config: DataConfig, cachedir: Path) -> None:
        self._config, self._cachedir = config, cachedir
        self._digests: dict[str, str] = {}

    @cached_property
    def annotations(self) -> Path | None:
        """None for a folder of videos without annotations."""
        videos = self._config.videos
        if self._config.annotations is None and videos and next(walk(videos, SUBTITLE_SUFFIXES), None):
            return videos
        return self._config.annotations

    @cached_property
    def annotation_root(self) -> Path:
        assert self.annotations is not None
        return self.annotations if self.annotations.is_dir() else self.annotations.parent

    @cached_property
    def annotation_files(self) -> list[AnnotationFile]:
        return find_annotations(self.annotations) if self.annotations else []

    def annotation_digests(self) -> dict[str, str]:
        return {
            file.path.relative_to(self.annotation_root).as_posix(): file_digest(file.path)
            for file in self.annotation_files
        }

    @cached_property
    def annotation_marks(self) -> list[str]:
        """The annotations' path and their digest. After an edit the path still matches, and after a move the digest."""
        return [str(self.annotations), digest(self.annotation_digests())] if self.annotations else []

    @cached_property
    def videos(self) -> Path:
        return self._config.videos or self.annotation_root

    @cached_property
    def _found(self) -> Listing:
        return list_videos(self.videos)

    @property
    def videos_present(self) -> bool:
        return bool(self._found)

    @cached_property
    def listing(self) -> Listing:
        """The videos on disk or, if all are gone, as the cache last listed them: features are enough to train on."""
        return self._found or {name: (size, modified) for name, (size, modified, _) in self._remembered.items()}

    @cached_property
    def listing_digest(self) -> str:
        return digest(self.listing)

    def check_videos(self) -> None:
        if not self.listing:
            problem = "holds no videos" if self.videos.is_dir() else "is not a folder"
            problem = problem if self.videos.exists() else "does not exist"
            raise DataError(f"{self.videos} {problem}; set --data-videos to the folder of the clips")

    def video_digest(self, name: str, trust_memory: bool = True) -> str:
        """Remembered by size and modification time."""
        if name not in self._digests:
            *version, known = self._remembered.get(name, (None, None, None))
            if known and tuple(version) == self.listing[name] and (trust_memory or not self.videos_present):
                self._digests[name] = known
            else:
                try:
                    self._digests[name] = video_digest(self.videos / name)
                except OSError:  # decoding will list it with the reason
                    return digest(self.listing[name])
        return self._digests[name]

    def memory(self) -> dict[str, list[Any]]:
        """Each video's size, time and digest, which spare the next run from reading it again."""
        kept = {
            name: known
            for name, (*version, known) in self._remembered.items()
            if tuple(version) == self.listing.get(name)
        }
        return {name: [*version, self._digests.get(name) or kept.get(name)] for name, version in self.listing.items()}

    @cached_property
    def _remembered(self) -> dict[str, list[Any]]:
        def is_of_these_videos(notes: dict[str, Any]) -> bool:
            if notes.get("videos") == str(self.videos):
                return True
            # With no videos named, those of the same annotations: another data set may use the same file names.
            same = not set(notes.get("annotations", ())).isdisjoint(self.annotation_marks)
            return same and self._config.videos is None and not self.videos_present

        for stored, _ in stored_outputs(self._cachedir, "BuildManifest"):
            if is_of_these_videos(stored.notes) and not stored.damage():
                return read_json(stored.folder / LISTING_FILE)["videos"]
        return {}
