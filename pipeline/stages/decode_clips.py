"""DecodeClips: a store of frames for each shard."""

import importlib.util
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from extractors.config import DECODE_VERSION
from extractors.video.disk_estimate import estimate_frames
from extractors.video.messages import Failure, Picture, Video
from extractors.video.pool import DecoderPool
from extractors.video.revisions import REVISION, misread_clips
from extractors.video.sampling import Sampling, SoundSampling, Span
from manifests.manifest import Clip
from manifests.video_files.listing import ENDS_BYTES, whole_digest
from pipeline.caching.atomic_files import digest
from pipeline.caching.known_videos import WHOLE_DIGESTS
from pipeline.caching.outputs import Output, Record, Stored
from pipeline.config.sections import Part
from pipeline.config.settings import names_of
from pipeline.context import Context
from pipeline.errors import PipelineError
from pipeline.features.extractors import FRAMES_FILE
from pipeline.features.nvdec_tally import NvdecTally
from pipeline.hardware import machine
from pipeline.progress import Progress
from pipeline.stages.base import FORCED, Resources, Stage, is_forced
from pipeline.stages.build_manifest import ClipsStage
from pipeline.stages.earlier_readers import READER, revision_of
from pipeline.stages.sharded import LEFT_OUT, ShardedStage, failures_in
from pipeline.stages.shards import ShardWriters, cut_into_shards

_WITHOUT_SHOTS = "key_frames_only"
_WITH_SHAPES = "true_shapes"
_MENDED = "mended"
_TEMPORARY = "temporary"
"""Notes in a record."""
_PLAIN = {"decoder": "decord"}
_NVDEC_WORKERS_PER_GPU = 8
_LEAST_BYTES_FOR_NVDEC = 1e9


class Needs(NamedTuple):
    """What a run's stages read of the decoded clips. It is not in the key."""

    shots: bool = True
    true_shapes: bool = False
    unread: Callable[[Stage], frozenset[str]] = lambda stage: frozenset()
    """Gives the clips that it does not read in a stage, once the manifest is built."""


class DecodeStage(ShardedStage):
    name = "DecodeClips"
    code_roots = ("extractors.video", "extractors.stores.frame_store")
    version_name = "DECODE_VERSION"
    deletable_files = "decoded frames"
    settings_read = names_of("decode") | names_of("run", "retry_failed")
    priority = 0  # extraction goes before more decoding, so that the two overlap

    def __init__(
        self, context: Context, manifest: ClipsStage, sampling: Sampling | None, needs: Callable[[], Needs]
    ) -> None:
        """With a `sampling` it stores only the sound, or only those shots. `needs` is asked once the run is set up."""
        self._needs = (lambda: Needs(unread=needs().unread)) if sampling else needs
        self.manifest, self._config, self.sampling = manifest, context.settings.decode, sampling
        settings, detail = self._config.model_dump(include={"fps", "frames"}), ""
        if isinstance(sampling, SoundSampling):
            settings, detail = {"sound": list(sampling)}, "sound"
        elif sampling:
            settings, detail = (
                {"frames": settings["frames"]} | {f"shot {key}": value for key, value in sampling._asdict().items()},
                "shots",
            )
        super().__init__(context, [manifest], {"version": DECODE_VERSION, "settings": settings}, detail)
        self.id = digest([self.id, self._config.shard_clips])
        self.forced = self.name in context.settings.run.force  # a forced manifest redoes only the clips that changed
        self._is_sound, self.folder_fps = (
            isinstance(sampling, SoundSampling),
            self._config.folder_fps or self._config.fps,
        )
        self._misread: dict[tuple[int, int], set[str]] = {}
        self.resources = Resources(gpu=self._config.decoder == "nvdec" and not self._is_sound)

    @property
    def _wants_shots(self) -> bool:
        """A shard with shots serves a run that reads none, and one without gets them when they are needed."""
        return self._needs().shots

    @cached_property
    def unread(self) -> frozenset[str]:
        return self.unread_in(self)

    def unread_in(self, stage: Stage) -> frozenset[str]:
        return self._needs().unread(stage)

    @property
    def description(self) -> str:
        return self.detail if self._wants_shots else "key frames"

    @property
    def holds(self) -> list[str]:
        """The kinds of picture that it stores."""
        return [
            *([] if self.sampling else ["key frames"]),
            *(["shots"] if self._wants_shots and not self._is_sound else []),
        ]

    def files_by_clip(self) -> dict[str, Path]:
        """For each clip, its store, unless that has been deleted."""
        whole = (
            (shard, output) for shard, output in zip(self.shards, self.outputs, strict=True) if not output.damage()
        )
        return {clip.clip_id: output.folder / FRAMES_FILE for shard, output in whole for clip in shard}

    @property
    def files(self) -> list[Path]:
        return [output.folder / FRAMES_FILE for output in self.outputs]

    def has_shots(self, index: int) -> bool:
        return not self.outputs[index].notes.get(_WITHOUT_SHOTS)

    @cached_property
    def shards(self) -> list[list[Clip]]:
        return cut_into_shards(self.manifest.clips, self._config.shard_clips)

    def sources(self, index: int) -> list[Output]:
        return []

    @property
    def videos_gone(self) -> bool:
        return not self.manifest.videos_present

    def can_copy_from(self, record: Record) -> bool:
        return not (self._wants_shots and record.notes.get(_WITHOUT_SHOTS))

    def notes_of_copy(self, holders: dict[Stored, set[str]]) -> dict[str, Any]:
        return {
            _WITHOUT_SHOTS: any(stored.notes.get(_WITHOUT_SHOTS) for stored in holders),
            _WITH_SHAPES: all(stored.notes.get(_WITH_SHAPES) for stored in holders),
        }

    def copy_clips(self, holders: dict[Stored, set[str]], folder: Path) -> None:
        from extractors.stores.frame_store import write_frames

        kept = (each for at, ids in holders.items() for each in self._stored_pictures(at) if each.slot.clip_id in ids)
        write_frames(folder / FRAMES_FILE, (), kept=kept)

    def to_retry(self, index: int, later_record: Record | None = None) -> list[Failure]:
        """The shard's failed clips that this run has yet to try again.

        Where the frames were deleted with their record, the `later_record` of their features lists the same clips.
        """
        record = self.outputs[index].record() or later_record
        if not record or record.built_since(self.context.as_of) or not self.manifest.videos_present:
            return []
        found = {clip.clip_id for clip in self.shards[index] if clip.digest} if record.notes["failed"] else set()
        every = self.context.settings.run.retry_failed or revision_of(record) < (REVISION if self._is_sound else 2)
        return [failure for failure in failures_in(record) if failure.clip_id in found and (failure.temporary or every)]

    def staleness(self, index: int) -> str | None:
        stale = self._why_all_is_redone(index)
        if stale != FORCED and self.to_retry(index):
            return "failed clips are tried again"
        return stale or self.why_some_are_redone(index)

    def find_outdated(self, index: int, record: Record) -> set[str]:
        return self.misread(index, revision_of(record)) - {failure.clip_id for failure in failures_in(record)}

    def misread(self, index: int, revision: int) -> set[str]:
        """The shard's clips that this revision of the readers got wrong."""
        if (index, revision) not in self._misread and revision < REVISION:
            found = (misread_clips(video, self.sampling, revision, self.folder_fps) for video in self.videos_of(index))
            self._misread[index, revision] = set().union(*found)
        return self._misread.get((index, revision), set())

    def mended(self, index: int) -> set[str]:
        """The clips that were misread in its stored frames, whether or not they have been decoded again since."""
        return {*self.outputs[index].notes.get(_MENDED, ()), *self.outdated(index)}

    def _why_all_is_redone(self, index: int) -> str | None:
        if stale := super().staleness(index):
            was_dropped = stale == self.outputs[index].damage() and self.outputs[index].notes.get(_TEMPORARY)
            return "its frames were not kept" if was_dropped else stale
        if self._wants_shots and not self.has_shots(index):
            return "shots are needed now"
        return "the frames' true shape is needed now" if self._lacks_shapes(index) and not self.videos_gone else None

    def _lacks_shapes(self, index: int) -> bool:
        return self._needs().true_shapes and not self.outputs[index].notes.get(_WITH_SHAPES)

    def check(self) -> list[str]:
        stay_square = self.is_intact() and any(map(self._lacks_shapes, range(len(self.outputs))))
        notice = "warning: some stored frames lack their true shape, and their videos are gone, so they stay square."
        return [*super().check(), *([notice] if stay_square else [])]

    def reason(self, index: int) -> str | None:
        return self.staleness(index)

    def make_shards(self, todo: list[int], wanted: list[int], part: Part | None) -> None:
        # Shards overlap, so that no worker idles at the end of one, or while another reads a long film.
        with ShardWriters(self.context.cores + 1) as writers, self.shard_maker(todo, wanted, part) as make:
            writers.write(make, todo)

    @contextmanager
    def shard_maker(
        self, todo: list[int], wanted: list[int], part: Part | None, *, temporary: bool = False
    ) -> Iterator[Callable[[int], None]]:
        """Yields what decodes one shard, in any thread. The disk must have room for the `wanted` ones."""
        if not self.manifest.videos_present:
            raise PipelineError(
                f"clips must be decoded, but {self.manifest.inputs.videos} has none; check --data-videos"
            )
        remaining = [video for index in {*todo, *wanted} for video in self._videos_to_decode(index)]
        workers, tally = self._workers(part, remaining), NvdecTally()
        config = self._config if self.context.settings.run.fast_paths else self._config.model_copy(update=_PLAIN)
        # A shard that has shots keeps them, since another run may be reading them.
        shots = self._wants_shots or any(not self.outputs[at].damage() and self.has_shots(at) for at in todo)
        with DecoderPool(config, workers, shots=shots, sampling=self.sampling) as pool:
            needed = estimate_frames(pool, [video for index in wanted for video in self._videos_to_decode(index)])
            machine.check_disk(self.context.cachedir, needed, "the decoded frames")
            with self.progress(todo, part) as progress:
                yield lambda index: self._decode_shard(index, pool, progress, tally, temporary=temporary)
                progress.skip(progress.remaining)  # what another run has decoded meanwhile
        tally.say_total(self.label)

    def is_left_behind(self, index: int) -> bool:
        """Whether a run was stopped before it had deleted these frames."""
        return bool(self.outputs[index].notes.get(_TEMPORARY)) and not self.outputs[index].damage()

    def drop_if_temporary(self, index: int) -> None:
        """Its record stays, with the failed clips. Frames that an earlier run has kept stay too."""
        with (output := self.outputs[index]).locked():
            if output.notes.get(_TEMPORARY):
                (output.folder / FRAMES_FILE).unlink(missing_ok=True)

    def _workers(self, part: Part | None, videos: list[Video]) -> list[int | None]:
        device, installed, gpus = self.context.settings.run.device, importlib.util.find_spec("PyNvVideoCodec"), []
        if self.resources.gpu:
            if not (installed and (gpus := machine.gpus(device))):
                raise PipelineError(
                    '--decode-decoder nvdec needs an NVIDIA GPU and `pip install ".[nvdec]"`; or use decord'
                )
        elif (
            self._config.decoder == "auto" and self.context.settings.run.fast_paths and installed and not self._is_sound
        ):
            gpus = machine.gpus_at_hand(device) if _are_worth_nvdec(videos) else []
        return share_out_workers(self.context.cores, gpus, self.context.workers, part.number if part else 0)

    def _clips_to_redo(self, index: int) -> set[str] | None:
        """The clips to decode if the shard's other frames can be kept, and None if all must be."""
        if self._why_all_is_redone(index):
            return None
        return self.outdated(index) | self.lacking(index) | {failure.clip_id for failure in self.to_retry(index)}

    def _videos_to_decode(self, index: int) -> list[Video]:
        if (wanted := self._clips_to_redo(index)) is None:
            wanted = {clip.clip_id for clip in self.shards[index]} - self.to_leave_out(index)
        return self.videos_of(index, wanted)

    def count_to_make(self, index: int) -> int:
        return sum(len(video.spans) for video in self._videos_to_decode(index))

    def videos_of(self, index: int, wanted: set[str] | None = None) -> list[Video]:
        spans = defaultdict(list)
        for clip in self.shards[index]:
            if clip.digest and (wanted is None or clip.clip_id in wanted):
                spans[clip.video].append(Span(clip.clip_id, clip.start_seconds, clip.end_seconds))
        return [Video(self.manifest.inputs.videos / name, spans[name]) for name in spans]

    def _decode_shard(
        self, index: int, pool: DecoderPool, progress: Progress, tally: NvdecTally, *, temporary: bool
    ) -> None:
        from extractors.stores.frame_store import write_frames

        shard, output = self.shards[index], self.outputs[index]
        with self.drafting(index) as draft:
            if draft is None:
                return
            old, wanted = output.record(), self._clips_to_redo(index)
            videos, mended = self._videos_to_decode(index), self.mended(index)
            kept = (
                ()
                if wanted is None
                else (each for each in self._stored_pictures(output) if each.slot.clip_id not in wanted)
            )
            messages = tally.count_while_passing_on(pool.decode(videos), draft.notes)
            failed = write_frames(draft.folder / FRAMES_FILE, messages, kept=kept, advance=progress.advance)
            if wanted is None:
                failed += self.manifest.missing(shard)
            else:
                failed += [failure for failure in failures_in(old) if failure.clip_id not in wanted]
            if not (
                self.forced or is_forced(self, output)
            ):  # frames made again after a deletion are the same frames: features stay valid
                draft.stamp = old.stamp if old else ""
            notes: dict[str, Any] = {
                "failed": sorted(failed),
                LEFT_OUT: sorted(self.to_leave_out(index)),
                **self.code_notes,
                READER: REVISION,
                _MENDED: sorted(mended),
                _TEMPORARY: temporary and bool(output.damage() or output.notes.get(_TEMPORARY)),
                _WITHOUT_SHOTS: not (pool.shots and (wanted is None or self.has_shots(index))),
                _WITH_SHAPES: wanted is None or bool(output.notes.get(_WITH_SHAPES)),
                WHOLE_DIGESTS: sorted(self._whole_digests(shard)),
            }
            draft.notes.update(notes)

    def _whole_digests(self, shard: list[Clip]) -> Iterator[tuple[str, str]]:
        """Hashes each video while it is in the page cache, so that later runs can tell an edit from a new time."""
        for name, known in {clip.video: clip.digest for clip in shard}.items():
            with suppress(OSError):
                if known and (path := self.manifest.inputs.videos / name).stat().st_size > ENDS_BYTES:
                    yield known, whole_digest(path)

    @staticmethod
    def _stored_pictures(output: Stored) -> Iterator[Picture]:
        from extractors.stores.frame_store import FrameStore

        with FrameStore(output.folder / FRAMES_FILE) as store:
            yield from store.pictures()


def share_out_workers(cores: int, gpus: list[int], tasks: int = 1, first: int = 0) -> list[int | None]:
    """A GPU or None for each core. Several `tasks` share the GPUs, and each starts with another one."""
    count = max(1, min(cores * 3 // 4, _NVDEC_WORKERS_PER_GPU * len(gpus) // tasks)) if gpus else 0
    return [*(gpus[(first + at) % len(gpus)] for at in range(count)), *[None] * (cores - count)]


def _are_worth_nvdec(videos: list[Video]) -> bool:
    """A worker with a GPU takes some seconds to start."""
    sizes = (video.path.stat().st_size for video in videos if video.path.is_file())
    return any(total >= _LEAST_BYTES_FOR_NVDEC for total in itertools.accumulate(sizes))
