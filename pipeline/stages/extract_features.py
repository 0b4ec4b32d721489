"""ExtractSpatial, ExtractTemporal, Transcribe and their like: an extractor over the decoded clips of each shard."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from extractors.config import DECODE_VERSION, EXTRACT_VERSION
from extractors.controls import SHUFFLED_ORDER
from extractors.stores.feature_store import ClipArrays, FeatureStore, write_features
from extractors.video.messages import SMALL_SHOT_FRAMES
from extractors.video.revisions import FIRST_WITH_SAMPLINGS, REVISION, clips_with_other_flow
from extractors.video.sampling import PictureKind, ShotSampling
from manifests.manifest import Clip
from pipeline.caching.atomic_files import digest, replacing, write_json
from pipeline.caching.known_videos import WHOLE_DIGESTS
from pipeline.caching.outputs import Output, Record, Stored
from pipeline.config.sections import Part
from pipeline.config.settings import names_of
from pipeline.context import Context
from pipeline.errors import PipelineError
from pipeline.features.extractors import FEATURES_FILE, FRAMES_FILE, Extractor, Shard, SpeechExtractor, extractor_for
from pipeline.features.recipe import Recipe
from pipeline.features.resolving import user_modules
from pipeline.features.speech import SPEECH_FILE, SpeechModel, read_speech
from pipeline.hardware import machine
from pipeline.progress import Progress, say
from pipeline.stages.base import NEW, Resources
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.earlier_readers import READER, revision_of
from pipeline.stages.sharded import LEFT_OUT, ChosenClips, ShardedStage, failures_in, left_out_of
from pipeline.stages.shards import ShardWriters

_VERSION = [DECODE_VERSION, EXTRACT_VERSION]
_CONTROL_VERSION = 2
"""Of the controls that choose frames or draw an order."""
_FAST_SHOTS = "fast_shots"
"""A note in a record."""
_PICTURE_CODE = ("extractors.backbones", "extractors.extraction", "extractors.stores.clip_pictures")
_SOUND_CODE = ("extractors.backbones.sound", "extractors.sound_extraction")


class FeaturesStage(ShardedStage):
    """Stores one stream's features, wherever they come from."""

    version_name = "EXTRACT_VERSION"
    recipe: Recipe

    @property
    def files(self) -> list[Path]:
        return [output.folder / FEATURES_FILE for output in self.outputs]

    @property
    def stored_recipe(self) -> Recipe:
        """With what its shards say of how they were made."""
        is_fast = self.recipe.fast_shots or any(output.notes.get(_FAST_SHOTS) for output in self.outputs)
        return replace(self.recipe, fast_shots=is_fast)

    def under(self, control: str, views: Collection[str], clips: ChosenClips) -> "FeaturesStage":
        """The stage with these clips' features under a control. Itself, if that changes none of these views."""
        if not self.recipe.is_changed_by(control, views):
            return self
        if not isinstance(self, ExtractStage):
            raise PipelineError(
                f"the control {control} needs the videos, and the {self.recipe.stream.name} features come ready-made; "
                "leave it out of --evaluate-controls"
            )
        return ExtractStage(self.context, self.recipe, self.decode, clips, control)

    def silent_ids(self) -> set[str]:
        """The clips without sound, if its stream is sound: those that have neither features nor a failure."""
        stored = {*FeatureStore(self.files).clip_ids, *self.failed_ids(), *self.unread}
        return {clip.clip_id for shard in self.shards for clip in shard} - stored


class ExtractorStage(ShardedStage):
    """Runs an extractor over each shard of a DecodeClips stage."""

    resources = Resources(gpu=True)
    decode: DecodeStage
    extractor: Extractor
    control: str | None = None

    @property
    def shards(self) -> list[list[Clip]]:
        return self.decode.shards

    def sources(self, index: int) -> list[Output]:
        return [self.decode.outputs[index]]

    @property
    def videos_gone(self) -> bool:
        return self.decode.videos_gone

    @cached_property
    def unread(self) -> frozenset[str]:
        return self.decode.unread_in(self)

    def staleness(self, index: int) -> str | None:
        return self._why_all_is_redone(index) or self.why_some_are_redone(index)

    def find_outdated(self, index: int, record: Record) -> set[str]:
        """Without its frames' record, they may have been as old as any."""
        oldest = FIRST_WITH_SAMPLINGS if self.decode.sampling else 0
        revision = max(oldest, revision_of(record)) if self.decode.outputs[index].record() else oldest
        found = self.decode.misread(index, revision) | self.decode.mended(index)
        found |= set() if READER in record.notes else self.made_otherwise_now(index)
        return found & {clip.clip_id for clip in self.shards[index]} - {each.clip_id for each in failures_in(record)}

    def made_otherwise_now(self, index: int) -> set[str]:
        """The clips that the extractor of revision 2 got wrong, though they were decoded rightly."""
        return set()

    def _why_all_is_redone(self, index: int) -> str | None:
        if stale := super().staleness(index):
            return stale
        lacking = {failure.clip_id for failure in failures_in(self.outputs[index].record())}
        frames = self.decode.outputs[index].record()
        if frames and (recovered := lacking - {failure.clip_id for failure in failures_in(frames)}):
            return f"clip {min(recovered)} has decoded since"
        return None

    def reason(self, index: int) -> str | None:
        if stale := self.staleness(index):
            return stale
        return "if a failed clip decodes now" if self.decode.to_retry(index, self.outputs[index].record()) else None

    def prepare(self, device: str | None = None) -> None:
        is_copied = self.decode.manifest.complete() and self.videos_gone and all(map(self.holders, self.todo()))
        if not (self.control or is_copied):
            self.extractor.network  # noqa: B018 - loading it is the test, and `build` then finds it loaded

    def make_shards(self, todo: list[int], wanted: list[int], part: Part | None) -> None:
        with (
            self.context.device() as device,
            ShardWriters(self.extractor.shards_at_once) as writers,
            self.shard_maker(todo, part, device) as make,
        ):
            writers.write(make, todo)

    @contextmanager
    def shard_maker(self, todo: list[int], part: Part | None, device: str) -> Iterator[Callable[[int], None]]:
        """Yields what makes one shard, in any thread."""
        with self.context.guarding(), self.extractor.running(device, self.context.cores, unload=True):
            decoded = (self.decode.outputs[index] for index in todo)
            needed = self.extractor.bytes_needed([each.folder / FRAMES_FILE for each in decoded if not each.damage()])
            machine.check_disk(self.context.cachedir, needed, self.extractor.makes)
            with self.progress(todo, part) as progress:
                yield lambda index: self._fill_shard(index, progress)
                progress.skip(progress.remaining)  # the clips that failed, that are silent, or that another run did

    def count_to_make(self, index: int) -> int:
        if self._why_all_is_redone(index):
            return len(self.shards[index]) - len(self.to_leave_out(index))
        return len(self.outdated(index) | self.lacking(index))

    def _fill_shard(self, index: int, progress: Progress) -> None:
        with self.drafting(index) as draft:
            if draft:
                decoded, own = self.decode.outputs[index], {clip.clip_id for clip in self.shards[index]}
                failed = [failure for failure in failures_in(decoded.record()) if failure.clip_id in own]
                own -= {failure.clip_id for failure in failed}
                old, outdated = self.outputs[index].record(), self.outdated(index)
                is_all_redone = bool(self._why_all_is_redone(index))
                kept = set() if is_all_redone else own - outdated - self.left_out(index)
                if self.decode.lacking(index):
                    raise PipelineError("another run has decoded fewer of these clips meanwhile; run again")
                left_out = (own - kept) & (self.to_leave_out(index) | self.decode.left_out(index))
                if old and not (outdated or is_all_redone):
                    draft.stamp = old.stamp  # clips are only added, so what was made from the others still holds
                draft.notes |= self._notes_on_decoding(index) | self.code_notes
                draft.notes |= {"failed": failed, LEFT_OUT: sorted(left_out)}
                copied = self._held_elsewhere(index, own - kept - left_out)
                progress.skip(sum(map(len, copied.values())))
                new = own.difference(kept, left_out, *copied.values())
                shard = Shard(new, decoded.folder / FRAMES_FILE, draft.folder, progress.advance, self.control)
                draft.notes |= self.extractor.write(shard)
                draft.notes |= {_FAST_SHOTS: True} if any(each.notes.get(_FAST_SHOTS) for each in copied) else {}
                if holders := copied | ({self.outputs[index]: kept} if kept else {}):
                    self.add_clips(holders, draft.folder)

    def _held_elsewhere(self, index: int, clip_ids: set[str]) -> dict[Stored, set[str]]:
        """The other shards that have some of these clips, as after a video was added or --data-limit was raised."""
        if self.forced or self.videos_gone or self._why_all_is_redone(index) not in (None, NEW):
            return {}
        found = {}
        for stored, held in self.stored_with(index, clip_ids).items():
            if stored.name != self.outputs[index].name and (record := stored.record()):
                held -= left_out_of(stored) | {failure.clip_id for failure in failures_in(record)}
                found[stored] = held - (self.find_outdated(index, record) if revision_of(record) < REVISION else set())
        return {stored: held for stored, held in found.items() if held}

    def add_clips(self, holders: dict[Stored, set[str]], folder: Path) -> None:
        """Add these clips of earlier shards to the files in the folder."""
        raise NotImplementedError

    def _notes_on_decoding(self, index: int) -> dict[str, Any]:
        record = self.decode.outputs[index].record()
        assert record is not None
        revision = revision_of(record) if self.videos_gone else REVISION  # or its frames were checked, and mended
        return {WHOLE_DIGESTS: record.notes.get(WHOLE_DIGESTS, []), READER: revision}


class ExtractStage(ExtractorStage, FeaturesStage):
    def __init__(
        self,
        context: Context,
        recipe: Recipe,
        decode: DecodeStage,
        only: ChosenClips | None = None,
        control: str | None = None,
    ) -> None:
        assert recipe.backbone is not None
        self.recipe, self.decode, self._only, self.control = recipe, decode, only, control
        self.name, self.extractor = recipe.stream.stage_name, extractor_for(recipe)
        self.code_roots = ("extractors.controls", *(_SOUND_CODE if recipe.stream.is_sound else _PICTURE_CODE))
        self.settings_read = recipe.settings_read
        self.priority = 1 if recipe.reads_shots or recipe.sampling else 2  # key frames are slower, so they go first
        definition: dict[str, Any] = {
            "version": _VERSION,
            "settings": {**recipe.key, **({"condition": control} if control else {})},
        }
        if control and (control == SHUFFLED_ORDER or recipe.stream.source == PictureKind.KEY_FRAME):
            definition["version"] = [*_VERSION, _CONTROL_VERSION]
        super().__init__(context, [decode], definition, control or "", user_modules(recipe.backbone))
        self.id = digest([self.id, only.name]) if only else self.id

    @cached_property
    def shards(self) -> list[list[Clip]]:
        if not self._only:
            return self.decode.shards
        wanted = self._only.ids()
        return [[clip for clip in shard if clip.clip_id in wanted] for shard in self.decode.shards]

    @property
    def stored_recipe(self) -> Recipe:
        """Flow of revision 2 that could not be made again is motion per frame."""
        is_per_frame = (
            self.recipe.is_flow and self.videos_gone and any(READER not in each.notes for each in self.outputs)
        )
        return super().stored_recipe.with_flow_per_frame() if is_per_frame else super().stored_recipe

    def made_otherwise_now(self, index: int) -> set[str]:
        if not (self.recipe.is_flow and isinstance(sampling := self.recipe.sampling, ShotSampling)):
            return set()
        videos = self.decode.videos_of(index, {clip.clip_id for clip in self.shards[index]})
        return set().union(*(clips_with_other_flow(video, sampling, self.decode.folder_fps) for video in videos))

    def copy_clips(self, holders: dict[Stored, set[str]], folder: Path) -> None:
        _join_features([(stored.folder, clip_ids) for stored, clip_ids in holders.items()], folder)

    def add_clips(self, holders: dict[Stored, set[str]], folder: Path) -> None:
        _join_features([(folder, None), *((stored.folder, clip_ids) for stored, clip_ids in holders.items())], folder)

    @contextmanager
    def shard_maker(self, todo: list[int], part: Part | None, device: str) -> Iterator[Callable[[int], None]]:
        with super().shard_maker(todo, part, device) as make:
            yield make
        if self.recipe.stream.is_sound and not (self.control or part) and (silent := self.silent_ids()):
            say(f"{self.label}: {len(silent):,} clips have no sound, such as {min(silent)}")

    def _notes_on_decoding(self, index: int) -> dict[str, Any]:
        if self.recipe.reads_shots and not self.decode.has_shots(index):
            raise PipelineError("another run has decoded these clips again without their shots; run again")
        fast_paths = self.decode.outputs[index].notes.get("fast_paths", {})
        is_fast = self.recipe.reads_shots and SMALL_SHOT_FRAMES.name in fast_paths
        return super()._notes_on_decoding(index) | {**self.recipe.asked, _FAST_SHOTS: is_fast}


def _join_features(sources: list[tuple[Path, set[str] | None]], folder: Path) -> None:
    """Write one store with the named clips, or all, of the store in each of these folders."""
    arrays: dict[str, ClipArrays] = {}
    for source, clip_ids in sources:
        store = FeatureStore([source / FEATURES_FILE])
        max_steps, width = store.max_steps, store.row_shapes.get("vectors", (0,))[0]
        arrays |= {
            clip_id: store.arrays(clip_id) for clip_id in store.clip_ids if clip_ids is None or clip_id in clip_ids
        }
    with replacing(folder / FEATURES_FILE) as temporary:
        write_features(temporary, dict(sorted(arrays.items())), max_steps=max_steps, width=width)


class TranscribeStage(ExtractorStage):
    name = "Transcribe"
    code_roots = _SOUND_CODE
    version_name = "EXTRACT_VERSION"
    settings_read = names_of("data", "transcribe")

    def __init__(self, context: Context, model: SpeechModel, decode: DecodeStage) -> None:
        self.model, self.decode, self.extractor = model, decode, SpeechExtractor(model)
        super().__init__(context, [decode], {"version": _VERSION, "settings": {"speech model": model.identity}})

    def made_otherwise_now(self, index: int) -> set[str]:
        """Words were written for sound that has no speech. Without the stored sound, any words may be such."""
        from extractors.sound_extraction import clips_with_speechless_sound

        sound, output = self.decode.outputs[index], self.outputs[index]
        written = {clip_id for clip_id, text in read_speech([] if output.damage() else [output.folder]).items() if text}
        return written if sound.damage() else clips_with_speechless_sound(sound.folder / FRAMES_FILE, written)

    def add_clips(self, holders: dict[Stored, set[str]], folder: Path) -> None:
        texts = ((each, ids) for stored, ids in holders.items() for each in read_speech([stored.folder]).items())
        kept = {clip_id: text for (clip_id, text), ids in texts if clip_id in ids}
        write_json(folder / SPEECH_FILE, {"speech": kept | read_speech([folder])}, indent=1)

    def can_copy_from(self, record: Record) -> bool:
        return False

    def speech(self) -> dict[str, str]:
        """By clip."""
        return read_speech(output.folder for output in self.outputs)
