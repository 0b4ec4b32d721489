"""What the stages that work on clips share: an output for each shard, and a list of the clips that failed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from extractors.video.messages import Failure
from manifests.account import some_of
from manifests.manifest import Clip
from pipeline.caching.atomic_files import digest
from pipeline.caching.code_key import RELEASE, CodeKey
from pipeline.caching.known_videos import WHOLE_DIGESTS
from pipeline.caching.outputs import Output, Record, Stored, stored_outputs
from pipeline.config.sections import Part, shards_of
from pipeline.context import Context
from pipeline.progress import Progress
from pipeline.stages.base import NEW, ManifestPendingError, Stage
from pipeline.stages.earlier_readers import READER, Verdicts, revision_of

LEFT_OUT = "left_out"
"""The note in a record with the shard's clips that no run has needed so far."""
_UNCHECKED = "come from an earlier release, cannot be checked against the fixes in CHANGELOG.md"


class ChosenClips(NamedTuple):
    """Some of the clips, such as those of one split. They are known only once the manifest is built."""

    name: str
    ids: Callable[[], frozenset[str]]


def failures_in(record: Record | None) -> list[Failure]:
    return [Failure(*row) for row in record.notes["failed"]] if record else []


def left_out_of(stored: Stored) -> set[str]:
    return set(stored.notes.get(LEFT_OUT, ()))


class ShardedStage(Stage):
    """Has an output for each shard of the clips, which needs only the same shard of the stage before it.

    This is hours of work, so the key has a version number in place of vfib's code. A user's code does count.
    """

    sharded = True
    version_name: str
    """The constant in extractors/config.py that holds that number."""

    def __init__(
        self,
        context: Context,
        upstream: Sequence[Stage],
        definition: dict[str, Any],
        detail: str = "",
        user_modules: Sequence[str] = (),
    ) -> None:
        super().__init__(context, upstream, definition, detail, CodeKey(user=user_modules))
        self._keys: dict[frozenset[str], str] = {}
        self._verdicts = Verdicts()
        self.settings_read = {*self.settings_read, ("decode", "shard_clips"), ("data", "max_failed_fraction")}

    @property
    def shards(self) -> list[list[Clip]]:
        raise NotImplementedError

    @cached_property
    def outputs(self) -> list[Output]:
        return [Output(self.context.cachedir, self.name, self._ingredients_of(shard)) for shard in self.shards]

    def key_of(self, clip_ids: frozenset[str]) -> str:
        """The key that these clips would have as one shard. It does not change with their neighbours."""
        if clip_ids not in self._keys:
            clips = (clip for shard in self.shards for clip in shard if clip.clip_id in clip_ids)
            self._keys[clip_ids] = digest(self._ingredients_of(clips))
        return self._keys[clip_ids]

    def _ingredients_of(self, clips: Iterable[Clip]) -> dict[str, Any]:
        contents = {clip.clip_id: [clip.digest, clip.start_seconds, clip.end_seconds] for clip in clips}
        return self.definition | {"clips": contents}

    @property
    def videos_gone(self) -> bool:
        return False

    @property
    def unread(self) -> frozenset[str]:
        """The clips that this run does not read. They are in the keys, and a later run adds them to their shards."""
        return frozenset()

    def left_out(self, index: int) -> set[str]:
        return left_out_of(self.outputs[index])

    def lacking(self, index: int) -> set[str]:
        """The clips that were left out, and that this run reads."""
        return left_out - self.unread if (left_out := self.left_out(index)) else set()

    def to_leave_out(self, index: int) -> set[str]:
        """When the shard is built. What it has already stays, since another run may be reading it."""
        unread = {clip.clip_id for clip in self.shards[index] if clip.digest} & self.unread
        return unread if self.outputs[index].damage() else unread & self.left_out(index)

    def outdated(self, index: int) -> set[str]:
        """The stored clips that an earlier release got wrong, and that can be made again."""
        return (
            set()
            if self.videos_gone
            else self._verdicts.on(self.outputs[index], partial(self.find_outdated, index)) or set()
        )

    def find_outdated(self, index: int, record: Record) -> set[str]:
        """For a shard of an earlier revision of the readers. This may open its videos."""
        return set()

    def why_some_are_redone(self, index: int) -> str | None:
        if clips := self.outdated(index):
            return f"an earlier release misread clips such as {min(clips)}"
        return "more clips are needed now" if self.lacking(index) else None

    def note_outdated(self) -> None:
        """Look through the shards of earlier releases, and keep what is found."""
        earlier = [at for at, output in enumerate(self.outputs) if self._verdicts.is_unkept(output)]
        if earlier and not self.videos_gone:
            total = sum(len(self.shards[at]) for at in earlier)
            with self.context.progress(f"Checking an earlier release's {self.name}", total, "clips") as progress:
                for at in earlier:
                    self._verdicts.keep(self.outputs[at], self.outdated(at))
                    progress.advance(len(self.shards[at]))

    def unmended_notices(self) -> list[str]:
        verdicts = [self._verdicts.on(output, None) for output in self.outputs] if self.videos_gone else []
        wrong = sorted(clip_id for found in verdicts for clip_id in found or ())
        unknown = [
            clip.clip_id for found, shard in zip(verdicts, self.shards, strict=False) if found is None for clip in shard
        ]
        return [
            f"{len(clips):,} clips ({some_of(clips)}) {what}, and stay as they are, since their videos are gone."
            for clips, what in ((wrong, "were misread by an earlier release"), (unknown, _UNCHECKED))
            if clips
        ]

    def holders(self, index: int) -> dict[Stored, set[str]]:
        """With the videos gone, the earlier shards that a new one can be copied from, and the clips to take of each.

        Dropping a row changes its shard's key, though every clip of it is already stored. Empty if the run
        reads one that is not.
        """
        if not self.videos_gone or self.forced or self.staleness(index) != NEW:
            return {}
        clip_ids = {clip.clip_id for clip in self.shards[index]}
        found = self.stored_with(index, clip_ids)
        return {} if clip_ids.difference(self.unread, *found.values()) else found

    def stored_with(self, index: int, clip_ids: set[str]) -> dict[Stored, set[str]]:
        """For these clips of a shard, the latest stored shards that list them under the same settings."""
        found, contents = defaultdict(set), self.outputs[index].ingredients["clips"]
        for clip_id in sorted(clip_ids):
            if holder := self._holder_of.get((clip_id, *contents[clip_id])):
                found[holder].add(clip_id)
        return found

    def needs_upstream(self, index: int) -> bool:
        """Whether it is going to read this shard from the stage before it."""
        return bool(self.reason(index)) and not self.holders(index)

    @cached_property
    def _holder_of(self) -> dict[tuple[Any, ...], Stored]:
        holders: dict[tuple[Any, ...], Stored] = {}
        for stored, record in reversed(stored_outputs(self.context.cachedir, self.name)):
            definition = {key: value for key, value in record.ingredients.items() if key != "clips"}
            if digest(definition) == digest(self.definition) and self.can_copy_from(record) and not stored.damage():
                left_out = left_out_of(stored)
                for clip_id, content in record.ingredients["clips"].items():
                    if clip_id not in left_out or (clip_id, *content) not in holders:
                        holders[clip_id, *content] = stored
        return holders

    def can_copy_from(self, record: Record) -> bool:
        """Whether an earlier shard with the same settings has all that is needed of its clips."""
        return True

    def notes_of_copy(self, holders: dict[Stored, set[str]]) -> dict[str, Any]:
        """What the record of a copied shard says besides the notes of its first source."""
        return {}

    def copy_clips(self, holders: dict[Stored, set[str]], folder: Path) -> None:
        """Write the files of a shard with these clips into the folder."""
        raise NotImplementedError

    def _copy_shard(self, index: int, holders: dict[Stored, set[str]]) -> None:
        with self.drafting(index, reads_sources=False) as draft:
            if draft:
                self.copy_clips(holders, draft.folder)
                failed = (
                    each for at, ids in holders.items() for each in failures_in(at.record()) if each.clip_id in ids
                )
                wholes = (pair for stored in holders for pair in stored.notes.get(WHOLE_DIGESTS, ()))
                draft.notes = next(iter(holders)).notes | draft.notes | self.notes_of_copy(holders)
                held = (ids - left_out_of(at) for at, ids in holders.items())
                left_out = {clip.clip_id for clip in self.shards[index]}.difference(*held)
                draft.notes |= {"failed": sorted(failed), LEFT_OUT: sorted(left_out), WHOLE_DIGESTS: list(wholes)}
                if READER in draft.notes:
                    draft.notes[READER] = min(revision_of(record) for stored in holders if (record := stored.record()))

    def failed_ids(self) -> set[str]:
        """The clips that its stored shards lack."""
        return {failure.clip_id for output in self.outputs for failure in failures_in(output.record())}

    @cached_property
    def code(self) -> str:
        """A digest of vfib's code, only for the warning below. Here `code_key` has just the user's code."""
        return CodeKey(self.code_roots).digest

    @property
    def code_notes(self) -> dict[str, str]:
        return {"code_digest": self.code, "release": RELEASE}

    def check(self) -> list[str]:
        """Another release's code differs anyway, and that release has kept the version numbers right."""
        try:
            of_this_release = (output.notes for output in self.outputs if output.notes.get("release") == RELEASE)
            changed = any(notes["code_digest"] != self.code for notes in of_this_release)
        except ManifestPendingError:
            changed = False
        notice = (
            f"warning: the code of {self.name} has changed since its cached shards were made, but {self.version_name} "
            f"has not. If the results differ, raise it in extractors/config.py, or pass --run-force {self.name}."
        )
        return [*super().check(), *([notice] if changed else [])]

    def failures(self) -> list[Failure]:
        """Clips that failed and will not be retried."""
        try:
            failed = {index: failures_in(output.record()) for index, output in enumerate(self.outputs)}
        except ManifestPendingError:
            return []
        return [failure for index, found in failed.items() if found and not self.reason(index) for failure in found]

    def build(self, part: Part | None = None, wanted: Sequence[int] | None = None) -> None:
        """Build those of the `wanted` shards that belong to the part. The others only count toward the disk space."""
        wanted, own = list(self.todo() if wanted is None else wanted), shards_of(part, len(self.outputs))
        for index in wanted:
            if index in own and (holders := self.holders(index)):
                self._copy_shard(index, holders)
        if todo := [index for index in wanted if index in own and self.staleness(index)]:
            self.make_shards(todo, wanted, part)

    def make_shards(self, todo: list[int], wanted: list[int], part: Part | None) -> None:
        raise NotImplementedError

    def count_to_make(self, index: int) -> int:
        """How many of the shard's clips are neither stored already nor to be left out."""
        return len(self.shards[index])

    def progress(self, todo: list[int], part: Part | None) -> Progress:
        total = sum(map(self.count_to_make, todo))
        label = self.label if self.detail else self.name
        return self.context.progress(f"{label} {part}" if part else label, total, "clips")
