"""BuildManifest, in up to three steps: the demo's files, the table of sentences, and the table of clips."""

from collections import Counter
from functools import cached_property
from typing import Any

from manifests import DataError
from manifests.demo import NUM_CLIPS, render_demo
from manifests.manifest import Clip, Sentence, locate, read_annotations, whole_videos
from pipeline.caching.atomic_files import digest, read_json, write_json
from pipeline.caching.code_key import code_digest
from pipeline.caching.outputs import Draft, Output
from pipeline.progress import say
from pipeline.stages.base import ManifestPendingError, Stage
from pipeline.stages.context import Context
from pipeline.stages.inputs import LISTING_FILE, Inputs


class _Table(Stage):
    name = "BuildManifest"

    def sources(self, index: int) -> list[Output]:
        return []

    def facts(self) -> dict[str, Any]:
        """The record's notes. Later keys are made of these digests of content, not of this stage's own key."""
        if not self.complete():
            raise ManifestPendingError
        return self.output.notes

    def reason(self, index: int) -> str | None:
        return self.staleness(index)


class Demo(_Table):
    def __init__(self, context: Context) -> None:
        super().__init__(context, [], {"table": "demo", "code": code_digest("manifests.demo:render_demo")}, "demo")

    def inputs(self) -> Inputs:
        folders = {name: self.output.folder / name for name in ("annotations", "videos")}
        return Inputs(self.context.settings.data.model_copy(update=folders), self.context.cachedir)

    def make(self, draft: Draft) -> None:
        with self.context.progress("Rendering the demo", NUM_CLIPS, "clips") as progress:
            render_demo(draft.folder, advance=progress.advance)


class Sentences(_Table):
    def __init__(self, context: Context, inputs: Inputs, demo: Demo | None) -> None:
        self._inputs = inputs
        recipe = {
            "table": "sentences",
            "settings": context.settings.data.model_dump(include={"encoding", "limit", "seed"}),
            "annotations": {"demo": demo.output.key} if demo else inputs.annotation_digests(),
            "code": code_digest("manifests.manifest:read_annotations", "manifests.formats.discovery:find_annotations"),
        }
        super().__init__(context, [demo] if demo else [], recipe, "sentences")

    def make(self, draft: Draft) -> None:
        files = self._inputs.annotation_files
        sentences, clips = read_annotations(files, self._inputs.annotation_root, self.context.settings.data)
        write_json(draft.folder / "sentences.json", {"columns": Sentence._fields, "rows": sentences})
        write_json(draft.folder / "named_clips.json", {"columns": Clip._fields, "rows": clips})
        draft.notes.update(
            sentences=digest(sentences), clips=digest(clips), counts=Counter(row.split for row in sentences)
        )
        say(f"BuildManifest: {len(sentences):,} annotations of {len(clips):,} clips")

    def sentences(self) -> list[Sentence]:
        rows = read_json(self.output.folder / "sentences.json")["rows"]
        return [
            Sentence(split, clip_id, text, blanked, span and tuple(span))
            for split, clip_id, text, blanked, span in rows
        ]

    def named_clips(self) -> list[Clip]:
        return [Clip(*row) for row in read_json(self.output.folder / "named_clips.json")["rows"]]


class Clips(_Table):
    def __init__(self, context: Context, inputs: Inputs, demo: Demo | None, sentences: Sentences | None) -> None:
        self.inputs, self._demo, self._sentences = inputs, demo, sentences
        recipe = {
            "table": "clips",
            "settings": {} if sentences else context.settings.data.model_dump(include={"limit", "seed"}),
            "videos": demo.output.key if demo else inputs.listing_digest,
            "code": code_digest(
                *(
                    f"manifests.{name}"
                    for name in ("manifest:locate", "manifest:whole_videos", "video_files.finder:video_digest")
                )
            ),
        }
        super().__init__(context, [sentences] if sentences else [], recipe, "clips")

    @property
    def videos_present(self) -> bool:
        return bool(self._demo) or self.inputs.videos_present

    def check(self) -> list[str]:
        if self.videos_present:
            return []
        self.inputs.check_videos()
        return [f"There are no videos in {self.inputs.videos}; going on with those that the cache remembers."]

    def ingredients(self) -> dict[str, Any]:
        return self.recipe | {"named clips": self._sentences.facts()["clips"] if self._sentences else None}

    def make(self, draft: Draft) -> None:
        inputs = self.inputs
        inputs.check_videos()
        named = (
            self._sentences.named_clips()
            if self._sentences
            else whole_videos(inputs.listing, self.context.settings.data)
        )
        with self.context.progress("BuildManifest", len({clip.video for clip in named}), "videos") as progress:
            seen: set[str] = set()

            def video_digest(name: str) -> str:
                progress.advance(name not in seen)
                seen.add(name)
                return inputs.video_digest(name, trust_memory=not self.forced)

            clips = locate(named, inputs.listing, video_digest)
        if not any(clip.digest for clip in clips):
            missing = f"none of the {len(clips):,} clips, such as {clips[0].video!r},"
            raise DataError(f"{missing} is in {inputs.videos}; check --data-videos")
        write_json(draft.folder / "clips.json", {"columns": Clip._fields, "rows": clips})
        write_json(draft.folder / LISTING_FILE, {"videos": inputs.memory()})
        draft.notes.update(videos=str(inputs.videos), annotations=inputs.annotation_marks)

    @cached_property
    def clips(self) -> list[Clip]:
        self.facts()
        return [Clip(*row) for row in read_json(self.output.folder / "clips.json")["rows"]]
