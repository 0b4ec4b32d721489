"""The step of BuildManifest that finds each clip's video."""

from functools import cached_property
from typing import Any

from extractors.video.messages import Failure
from manifests import DataError
from manifests.account import Account, some_of
from manifests.manifest import Clip, locate, whole_videos
from manifests.video_files.listing import Listing, list_videos
from manifests.video_files.names import Kind, kind_of
from pipeline.caching.atomic_files import digest, write_json
from pipeline.caching.known_videos import LISTING_FILE, clip_digest
from pipeline.caching.outputs import Draft
from pipeline.config.settings import names_of
from pipeline.context import Context
from pipeline.data.inputs import Inputs
from pipeline.stages.build_sentences import SentencesStage
from pipeline.stages.manifest_steps import ClipTable, DemoStage

MISSING_VIDEO = "the file is missing"
_UNUSUAL_CLIPS = {Kind.GIF: "GIFs", Kind.FOLDER_OF_FRAMES: "folders of frames", Kind.IMAGE: "single images"}


class ClipsStage(ClipTable):
    table_file = "clips.json"
    code_roots = (*SentencesStage.code_roots, __name__)

    def __init__(
        self, context: Context, inputs: Inputs, demo: DemoStage | None, sentences: SentencesStage | None
    ) -> None:
        self.inputs, self._demo, self._sentences = inputs, demo, sentences
        definition: dict[str, Any] = {
            "table": "clips",
            "settings": {} if sentences else context.settings.data.model_dump(include={"limit", "seed"}),
            "videos": demo.output.key if demo else inputs.listing_digest,
        }
        self.settings_read = names_of("data", "videos", *definition["settings"])
        super().__init__(context, [sentences] if sentences else [], definition, "clips")

    @property
    def videos_present(self) -> bool:
        return bool(self._demo) or self.inputs.videos_present or (self.complete() and self._others_present)

    @cached_property
    def _others_present(self) -> bool:
        used = (clip.video for clip in self.clips if clip.video in self._others)
        return any((self.inputs.videos / name).exists() for name in used)

    @cached_property
    def _others(self) -> Listing:
        """Only those that the clips could mean, so that a new log or figure in the folder changes no key."""
        if self._demo:
            return {}
        if not self._sentences:
            return self.inputs.others(None)
        named = self._sentences.named_clips() if self.inputs.other_names else []  # LSMDC's table takes a while to read
        return self.inputs.others(clip.video for clip in named)

    @cached_property
    def _folder_fps(self) -> float:
        return self.context.settings.decode.folder_fps or self.context.settings.decode.fps

    def check(self) -> list[str]:
        if self.videos_present:
            return super().check()
        self.inputs.check_videos()
        if not self.inputs.listing and not self.complete():  # whether they are images is known once they are named
            return super().check()
        others = " that the annotations name" if list_videos(self.inputs.videos, self.inputs.tree) else ""
        return [f"There are no videos in {self.inputs.videos}{others}; going on with those that the cache remembers."]

    def note_use(self) -> None:
        """Tell the cache that this listing is the folder's latest, for runs that find the videos gone."""
        if self._was_seen:
            self.inputs.known.note(self.inputs.videos, self.output)

    def use_is_noted(self) -> bool:
        return not self._was_seen or self.inputs.known.has_noted(self.inputs.videos, self.output)

    @property
    def _was_seen(self) -> bool:
        """Whether to record the folder's listing. A half-deleted folder must not replace the last good one."""
        if not (self.complete() and self.videos_present):
            return False
        missing = sum(not clip.digest for clip in self.clips)
        return missing <= self.context.settings.data.max_failed_fraction * len(self.clips)

    def missing(self, clips: list[Clip]) -> list[Failure]:
        return [Failure(clip.clip_id, self._why_missing(clip), False) for clip in clips if not clip.digest]

    def _why_missing(self, clip: Clip) -> str:
        unreadable = {} if self._demo else self.inputs.tree.unreadable
        for folder, reason in unreadable.items():
            if f"/{folder}" in f"/{clip.video}":
                return f"the folder {folder} cannot be read ({reason})"
        if unreadable and "/" not in clip.video:
            return f"{MISSING_VIDEO}, or is in a folder that cannot be read ({some_of(unreadable)})"
        return MISSING_VIDEO

    def ingredients(self) -> dict[str, Any]:
        ingredients = self.definition | {"named clips": self._sentences.notes()["clips"] if self._sentences else None}
        if self._others:
            ingredients["other files"] = digest(self._others)
        if any(kind_of(name) == Kind.FOLDER_OF_FRAMES for name in self._others):
            ingredients["rate of the folders"] = self._folder_fps
        return ingredients

    def make(self, draft: Draft) -> None:
        inputs = self.inputs
        if not (listed := inputs.listing | self._others):
            raise inputs.no_videos_error()
        named = self._sentences.named_clips() if self._sentences else whole_videos(listed, self.context.settings.data)
        with self.context.progress("BuildManifest", len({clip.video for clip in named}), "videos") as progress:
            seen: set[str] = set()

            def video_digest(name: str) -> str:
                progress.advance(name not in seen)
                seen.add(name)
                return clip_digest(name, inputs.video_digest(name, trust_memory=not self.forced), self._folder_fps)

            clips = locate(named, listed, video_digest)
        self.give_account(self._account(clips), draft)
        if not any(clip.digest for clip in clips):
            missing = f"none of the {len(clips):,} clips, such as {clips[0].video!r},"
            raise DataError(f"{missing} is in {inputs.videos}; check --data-videos")
        write_json(draft.folder / self.table_file, {"columns": Clip._fields, "rows": clips})
        write_json(draft.folder / LISTING_FILE, {"videos": inputs.memory()})
        is_here = inputs.videos_present or any((inputs.videos / name).exists() for name in self._others)
        folder = inputs.videos if is_here else inputs.last_seen_in
        draft.notes.update(videos=str(folder), annotations=inputs.annotation_marks, folder_fps=self._folder_fps)

    def _account(self, clips: list[Clip]) -> Account:
        account, used = Account(), {clip.video for clip in clips if clip.digest}
        for kind, what in _UNUSUAL_CLIPS.items():
            account.count(f"clips from {what}", *sorted(name for name in used if kind_of(name) == kind))
        if any(kind_of(name) == Kind.FOLDER_OF_FRAMES for name in used):
            account.note(f"folders of frames are taken to have {self._folder_fps:g} a second (--decode-folder-fps)")
        account.count(
            "videos with a new time but the same size and ends, taken as unchanged (if they were edited, pass "
            "--run-force DecodeClips)",
            *sorted(path.relative_to(self.inputs.videos).as_posix() for path in self.inputs.known.unverified),
        )
        unreadable = self.inputs.tree.unreadable.items()
        account.count("folders that cannot be read", *(f"{name} ({reason})" for name, reason in unreadable))
        if not self.context.settings.data.limit:
            account.count("videos that no clip uses", *(name for name in self.inputs.listing if name not in used))
        if not self._sentences:
            others = set(self.inputs.other_names) - used - set(self.inputs.tree.linked)
            unused = sorted(name for name in others if name.rpartition("/")[0] + "/" not in used)
            account.count("other files, which are clips only if a manifest names them", *unused)
        return account
