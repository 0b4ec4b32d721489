"""BuildManifest, in steps: the demo's files, the table of sentences, and the table of clips."""

from collections import Counter
from functools import cached_property
from typing import Any

from extractors.video.messages import Failure
from manifests import DataError
from manifests.demo import NUM_CLIPS, render_demo
from manifests.manifest import Clip, Sentence, locate, read_annotations, whole_videos
from pipeline.caching.atomic_files import digest, read_json, write_json
from pipeline.caching.outputs import Draft, Output
from pipeline.progress import say
from pipeline.stages.base import ManifestPendingError, Stage
from pipeline.stages.context import Context
from pipeline.stages.inputs import LISTING_FILE, Inputs
from pipeline.stages.stored_rows import read_rows, write_rows
from vfib_moves import renamed

MISSING_VIDEO = "the file is missing"
_LEARNT_FILE = "learnt_clips.json"
_SENTENCE_COLUMNS = ("split", "clip_id", "text", "blanked", "span")  # format 1 calls the character range a span


@renamed(facts="notes")
class TableStage(Stage):
    """One step of BuildManifest. Later keys are made from its tables' content, and not from its own key."""

    name = "BuildManifest"
    quick = planned_together = True
    priority = 4

    def sources(self, index: int) -> list[Output]:
        return []

    def notes(self) -> dict[str, Any]:
        """Those of its record, among them the digests of its tables. Raises until it is built."""
        if not self.complete():
            raise ManifestPendingError
        return self.output.notes

    def reason(self, index: int) -> str | None:
        return self.staleness(index)


class DemoStage(TableStage):
    code_roots = ("manifests.demo", __name__)

    def __init__(self, context: Context) -> None:
        super().__init__(context, [], {"table": "demo"}, "demo")

    def inputs(self) -> Inputs:
        folders = {name: self.output.folder / name for name in ("annotations", "videos")}
        return Inputs(self.context.settings.data.model_copy(update=folders), self.context.cachedir)

    def make(self, draft: Draft) -> None:
        with self.context.progress("Rendering the demo", NUM_CLIPS, "clips") as progress:
            render_demo(draft.folder, advance=progress.advance)


class SentencesStage(TableStage):
    code_roots = ("manifests", __name__, "pipeline.stages.inputs", "pipeline.stages.stored_rows")

    def __init__(self, context: Context, inputs: Inputs, demo: DemoStage | None) -> None:
        self._inputs = inputs
        recipe = {
            "table": "sentences",
            "settings": context.settings.data.model_dump(
                include={"all_test", "context_tracks", "encoding", "limit", "seed"}
            ),
            "annotations": {"demo": demo.output.key} if demo else inputs.annotation_digests(),
        }
        super().__init__(context, [demo] if demo else [], recipe, "sentences")

    def make(self, draft: Draft) -> None:
        files = self._inputs.annotation_files
        sentences, clips = read_annotations(files, self._inputs.annotation_root, self.context.settings.data)
        content = write_rows(draft.folder / "sentences.json", _SENTENCE_COLUMNS, sentences)
        write_json(draft.folder / "named_clips.json", {"columns": Clip._fields, "rows": clips})
        draft.notes.update(sentences=content, clips=digest(clips), counts=Counter(row.split for row in sentences))
        draft.notes.update(
            learnt_from=digest([[*row, row.context] for row in sentences if row.split != "test"]),
            other_columns=list(dict.fromkeys(name for row in sentences for name, _ in row.other_columns)),
            unanswered=any(row.unanswered for row in sentences),
        )
        write_json(
            draft.folder / _LEARNT_FILE, {"clips": sorted({row.clip_id for row in sentences if row.split != "test"})}
        )
        say(f"BuildManifest: {len(sentences):,} annotations of {len(clips):,} clips")

    def sentences(self) -> list[Sentence]:
        rows = read_rows(self.output.folder / "sentences.json", Sentence)
        return [row._replace(char_range=tuple(row.char_range)) if row.char_range else row for row in rows]

    @cached_property
    def learnt_clips(self) -> frozenset[str]:
        """Those of the training and validation splits."""
        self.notes()
        return frozenset(read_json(self.output.folder / _LEARNT_FILE)["clips"])

    def named_clips(self) -> list[Clip]:
        return [Clip(*row) for row in read_json(self.output.folder / "named_clips.json")["rows"]]


class ClipsStage(TableStage):
    code_roots = SentencesStage.code_roots

    def __init__(
        self, context: Context, inputs: Inputs, demo: DemoStage | None, sentences: SentencesStage | None
    ) -> None:
        self.inputs, self._demo, self._sentences = inputs, demo, sentences
        recipe = {
            "table": "clips",
            "settings": {} if sentences else context.settings.data.model_dump(include={"limit", "seed"}),
            "videos": demo.output.key if demo else inputs.listing_digest,
        }
        super().__init__(context, [sentences] if sentences else [], recipe, "clips")

    @property
    def videos_present(self) -> bool:
        return bool(self._demo) or self.inputs.videos_present

    def check(self) -> list[str]:
        if self.videos_present:
            return super().check()
        self.inputs.check_videos()
        return [f"There are no videos in {self.inputs.videos}; going on with those that the cache remembers."]

    def failures(self) -> list[Failure]:
        clips = self.clips if self.complete() else []
        return [Failure(clip.clip_id, MISSING_VIDEO, False) for clip in clips if not clip.digest]

    def ingredients(self) -> dict[str, Any]:
        return self.recipe | {"named clips": self._sentences.notes()["clips"] if self._sentences else None}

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
        self.notes()
        return [Clip(*row) for row in read_json(self.output.folder / "clips.json")["rows"]]
