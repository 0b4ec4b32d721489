"""The step of BuildManifest that reads the annotations into a table of sentences."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from extractors.stores.ready_features import ReadyFeatures
from extractors.streams import SPATIAL, TEMPORAL, all_streams
from manifests.account import Account, some_of
from manifests.array_names import film_of
from manifests.formats.rows import SPLITS, shared_range
from manifests.manifest import Clip, Sentence, read_annotations
from manifests.video_files.finder import VideoFinder
from pipeline.caching.atomic_files import digest, read_json, write_json
from pipeline.caching.outputs import Draft
from pipeline.config.settings import names_of
from pipeline.context import Context
from pipeline.data.inputs import Inputs
from pipeline.data.stored_rows import cells_of, digest_of_rows, read_rows, write_rows
from pipeline.progress import say
from pipeline.stages.base import ManifestPendingError
from pipeline.stages.manifest_steps import DemoStage, TableStage

_LEARNT_FILE = "learnt_clips.json"
_UNUSED_FILES = "files not used"
_SENTENCE_COLUMNS = ("split", "clip_id", "text", "blanked", "span")  # format 1 calls the character range a span


class SentencesStage(TableStage):
    code_roots = (
        "manifests",
        "vfib_common.text",
        __name__,
        "pipeline.stages.manifest_steps",
        "pipeline.data.inputs",
        "pipeline.data.stored_rows",
    )

    def __init__(self, context: Context, inputs: Inputs, demo: DemoStage | None) -> None:
        self._inputs = inputs
        definition: dict[str, Any] = {
            "table": "sentences",
            "settings": context.settings.data.model_dump(exclude={"annotations", "videos", "max_failed_fraction"}),
            "annotations": {"demo": demo.output.key} if demo else inputs.annotation_digests(),
        }
        definition |= {"copies": digest(inputs.copies)} if not demo and inputs.copies else {}
        self._only_present = context.settings.data.only_present and not demo
        self.settings_read = names_of("data", "annotations", *definition["settings"].keys() - {"transcribe"})
        if self._only_present or not context.settings.data.annotations:
            self.settings_read |= names_of("data", "videos")
        if self._only_present:
            definition["videos"] = digest(
                [list(inputs.listing), inputs.other_names, *self._array_names(context).values()]
            )
        super().__init__(context, [demo] if demo else [], definition, "sentences")

    def check(self) -> list[str]:
        """A file that came after the table was built, and is not read, would otherwise never be named."""
        late = []
        if not self.upstream and self.complete():
            late = sorted(set(self._inputs.unused_annotations) - set(self.output.notes["unused_files"]))
        return super().check() + ([f"BuildManifest: {_UNUSED_FILES}: {len(late):,} ({some_of(late)})"] if late else [])

    def make(self, draft: Draft) -> None:
        inputs, account = self._inputs, Account()
        sentences, clips = self._read(account)
        account.count(_UNUSED_FILES, *inputs.unused_annotations)
        self.give_account(account, draft)
        content = write_rows(draft.folder / "sentences.json", _SENTENCE_COLUMNS, sentences)
        write_json(draft.folder / "named_clips.json", {"columns": Clip._fields, "rows": clips})
        draft.notes.update(sentences=content, clips=digest(clips), counts=Counter(row.split for row in sentences))
        draft.notes.update(
            learnt_from=digest_of_rows(
                [*cells_of(row), row.context, *row.other_blanks] for row in sentences if row.split != "test"
            ),
            unused_files=inputs.unused_annotations,
            other_columns=list(dict.fromkeys(name for row in sentences for name, _ in row.other_columns)),
            unanswered=any(row.unanswered for row in sentences),
        )
        write_json(
            draft.folder / _LEARNT_FILE, {"clips": sorted({row.clip_id for row in sentences if row.split != "test"})}
        )
        say(f"BuildManifest: {len(sentences):,} annotations of {len(clips):,} clips")

    def _read(self, account: Account) -> tuple[list[Sentence], list[Clip]]:
        inputs = self._inputs
        present = self._present if self._only_present else None
        return read_annotations(
            inputs.annotation_files,
            inputs.annotation_root,
            self.context.settings.data,
            account,
            present,
            inputs.content_of,
        )

    @staticmethod
    def _array_names(context: Context) -> dict[str, list[str]]:
        """By stream with ready features, the videos that it has. A clip without an array of sound is only silent."""
        names = {}
        for name, stream in all_streams().items():
            if (path := context.settings.of_stream(name).features) and not stream.is_sound:
                with ReadyFeatures(path, stream) as features:
                    names[name] = sorted({*map(film_of, features.clip_names)})
        return names

    def _present(self, references: set[str]) -> set[str]:
        """Those that all the ready features have and, unless these take the videos' place, that have a video."""
        inputs, arrays = self._inputs, self._array_names(self.context)
        for names in arrays.values():
            finder = VideoFinder(names, digest=str, any_extension=False)
            references = set(filter(finder.find, references))
        needs_no_videos = arrays and (not inputs.listing or arrays.keys() >= {SPATIAL.name, TEMPORAL.name})
        return references if needs_no_videos else inputs.present(references)

    def preview(self) -> list[Sentence]:
        """Its sentences, also before it is built, unless they are the demo's. This writes nothing."""
        if self.complete():
            return self.sentences()
        if not all(demo.complete() for demo in self.upstream):
            raise ManifestPendingError
        return self._read(Account())[0]

    def sentences(self) -> list[Sentence]:
        return list(self.each_sentence())

    def each_sentence(self) -> Iterator[Sentence]:
        """Read as they are asked for. Raises while the table is not built."""
        self.notes()
        return read_rows(self.output.folder / "sentences.json", _sentence)

    def clips_of(self, split: str) -> frozenset[str]:
        return self._clips_by_split[split]

    @cached_property
    def _clips_by_split(self) -> dict[str, frozenset[str]]:
        pairs = {(row.split, row.clip_id) for row in self.each_sentence()}
        return {split: frozenset(clip_id for own, clip_id in pairs if own == split) for split in SPLITS}

    def clips_kept(self, training_clips: int) -> frozenset[str]:
        """All held-out clips and this many training clips, drawn by name so that a larger number only adds clips."""
        drawn = sorted(self.clips_of("train"), key=lambda clip_id: sha256(clip_id.encode(errors="replace")).digest())
        return self.clips_of("val").union(self.clips_of("test"), drawn[:training_clips])

    @cached_property
    def learnt_clips(self) -> frozenset[str]:
        """Those of the training and validation splits."""
        self.notes()
        return frozenset(read_json(self.output.folder / _LEARNT_FILE)["clips"])

    def named_clips(self) -> list[Clip]:
        return read_named_clips(self.output.folder)


def _sentence(
    split: str, clip_id: str, text: str, blanked: str | None, at: list[int] | None, **extras: Any
) -> Sentence:
    return Sentence(
        split, clip_id, text, text if blanked == text else blanked, shared_range(*at) if at else None, **extras
    )


def read_named_clips(folder: Path) -> list[Clip]:
    return [Clip(*row) for row in read_json(folder / "named_clips.json")["rows"]]
