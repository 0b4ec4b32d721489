"""A stage: its key, its status, its resources and how to build it. Runs, plans and jobs all ask it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from pipeline.caching.atomic_files import digest, read_json_if_whole
from pipeline.caching.code_key import CodeKey
from pipeline.caching.one_look import looked_up_once
from pipeline.caching.outputs import FORCED_FILE, RECORD, Draft, Output
from pipeline.config.sections import Part, shards_of
from pipeline.config.settings import Name, names_of
from pipeline.context import Context
from pipeline.errors import PipelineError
from pipeline.progress import say

NEW = "not built yet"
FORCED = "forced"


class ManifestPendingError(PipelineError):
    """Keys depend on the manifest, which has yet to be built."""

    def __init__(self) -> None:
        super().__init__("depends on the manifest, which is not built yet")


class Resources(NamedTuple):
    """What a stage can use, which is what its Slurm jobs ask for."""

    gpu: bool = False
    several_gpus: bool = False
    processes: bool = False
    """Whether --run-processes and --slurm-nodes apply to it."""
    outputs_per_job: int = 1
    """How many of its shards are worth a job of their own."""


class Stage:
    """A subclass gives its `definition` and writes `make`. If its key has earlier outputs, it adds `ingredients`."""

    name: str
    """Of its task, and of its folder in the cache."""
    code_roots: tuple[str, ...] = ()
    """The packages and modules of vfib that do its work."""
    resources = Resources()
    priority: int = 1
    """Luigi starts the highest first."""
    sharded: bool = False
    """Whether it has an output for each shard, and so can be built in parts."""
    quick: ClassVar[bool] = False
    """A quick stage finds bad input and decides which jobs there are, so it runs before any is submitted."""
    deletable_files: ClassVar[str] = ""
    """What its files are called, if later outputs stay valid without them. They are then built only when needed."""
    published_files: ClassVar[tuple[str, ...]] = ()
    """The files that are copied to the run's results. A name that ends in / is a folder."""
    settings_read: Collection[Name] = ()
    """A run reports each flag that none of its stages reads."""
    point = ""
    """In a sweep, the point that it belongs to. Empty for a stage that all points could share."""

    def __init__(
        self,
        context: Context,
        upstream: Sequence["Stage"],
        definition: dict[str, Any],
        detail: str = "",
        code_key: CodeKey | None = None,
    ) -> None:
        """`definition` has the settings and raw inputs. With the code, that is the key as far as it is known now."""
        self.code_key = CodeKey(self.code_roots) if code_key is None else code_key
        self.definition = definition | ({"code": self.code_key.ingredient} if self.code_key else {})
        self.context, self.upstream, self.detail = context, list(upstream), detail
        self.id: str = digest([self.name, self.definition, [stage.id for stage in upstream]])
        """Tells the stages of a run apart. Unlike a key, it is known before any stage has run."""
        self.forced: bool = self.name in context.settings.run.force or any(stage.forced for stage in upstream)

    @property
    def description(self) -> str:
        """Which one it is, where a run has several stages of this name."""
        return ", ".join(filter(None, (self.detail, self.point)))

    @property
    def label(self) -> str:
        return f"{self.name} ({self.description})" if self.description else self.name

    # Its key

    def ingredients(self) -> dict[str, Any]:
        """All that the key is made from."""
        return self.definition

    @cached_property
    def outputs(self) -> list[Output]:
        """Raises `ManifestPendingError` while the keys are not known."""
        return [Output(self.context.cachedir, self.name, self.ingredients())]

    @property
    def output(self) -> Output:
        (only,) = self.outputs
        return only

    def sources(self, index: int) -> list[Output]:
        """The outputs that output number `index` is built from."""
        return [output for stage in self.upstream for output in stage.outputs]

    # Its status

    def staleness(self, index: int) -> str | None:
        """Why this output cannot be used as things are on disk now."""
        return own_staleness(self, index) or redone_source(self.outputs[index], stamps_of(self.sources(index)))

    def reason(self, index: int) -> str | None:
        """Why a run would build this output, now or once the stages before it have run."""
        return self.staleness(index) or unfinished_upstream(self)

    def todo(self, part: Part | None = None) -> dict[int, str]:
        """The outputs to build, each with its reason."""
        return {index: reason for index in shards_of(part, len(self.outputs)) if (reason := self.reason(index))}

    @looked_up_once
    def complete(self, part: Part | None = None) -> bool:
        try:
            return not self.todo(part)
        except ManifestPendingError:
            return False

    @looked_up_once
    def is_intact(self) -> bool:
        """Whether all its outputs hold as they are, even if a failed clip is yet to be tried again."""
        try:
            return not any(map(self.staleness, range(len(self.outputs))))
        except ManifestPendingError:
            return False

    # Checks, from the cheapest

    def check(self) -> list[str]:
        """Raise if the settings show that the stage would fail. Returns notices to print."""
        return self.code_key.notices()

    def check_data(self) -> None:
        """Raise if the manifest, as far as it is built, shows that the stage would fail."""

    def prepare(self, device: str | None = None) -> None:
        """Fetch and try its weights before slow work. With a `device`, also raise if its work will not fit there."""

    # Building

    def build(self, part: Part | None = None) -> None:
        if self.staleness(0):
            with self.drafting(0) as draft:
                if draft:
                    self.make(draft)

    def make(self, draft: Draft) -> None:
        raise NotImplementedError

    @contextmanager
    def drafting(self, index: int, *, reads_sources: bool = True) -> Iterator[Draft | None]:
        """A draft to fill, or None if another run built the output while we waited for its lock."""
        output = self.outputs[index]
        self.code_key.check_unchanged()
        with output.locked():
            if not (reason := self.staleness(index)):
                if self.resources.gpu and not self.sharded:
                    say(f"{self.label}: another run has done this meanwhile")
                yield None
                return
            if reason == output.damage() and reason != NEW and (output.folder / RECORD).exists():
                say(f"{self.label}: {reason}; rebuilding it")
            consumed = stamps_if_whole(self.sources(index)) if reads_sources else {}
            with output.building(consumed, self.context.as_of) as draft:
                yield draft


def own_staleness(stage: Stage, index: int) -> str | None:
    """Why an output cannot be used, whatever has become of its sources."""
    output = stage.outputs[index]
    record = output.record()
    if record is None and not (output.folder / RECORD).exists():
        return NEW
    return FORCED if is_forced(stage, output) else output.damage()


def is_forced(stage: Stage, output: Output) -> bool:
    """Whether this run is to build the output again, or an earlier one was, and was stopped before it had."""
    if not (record := output.record()):
        return False
    if stage.forced:
        return not record.built_since(stage.context.as_of)
    earlier = read_json_if_whole(output.folder / FORCED_FILE) if stage.sharded else None
    return bool(earlier and not record.built_since(earlier["as_of"]))


def stamps_of(sources: Sequence[Output]) -> dict[Output, str]:
    """The present stamp of each source that is built."""
    return {source: record.stamp for source in sources if (record := source.record()) and record.stamp}


def redone_source(output: Output, stamps: Mapping[Output, str]) -> str | None:
    consumed = record.consumed if (record := output.record()) else {}
    redone = (source for source, stamp in stamps.items() if consumed.get(source.name, stamp) != stamp)
    return next((f"{source.stage} was redone" for source in redone), None)


def unfinished_upstream(stage: Stage) -> str | None:
    lasting = (each for each in stage.upstream if not each.deletable_files)
    return next((f"follows {each.name}" for each in lasting if not each.complete()), None)


def stamps_if_whole(sources: Sequence[Output]) -> dict[str, str]:
    """The stamp of each source by its name. Raises unless all are whole, so that a damaged file is never read."""
    stamps = {}
    for source in sources:
        if (damage := source.damage()) or not (record := source.record()):
            raise PipelineError(f"{damage}; run again to rebuild it")
        stamps[source.name] = record.stamp
    return stamps


class Goal(Stage):
    """Has no output of its own: it stands for the stages before it."""

    name = "RunAll"

    def __init__(self, context: Context, stages: Sequence[Stage], detail: str = "", *, sharded: bool = False) -> None:
        self.sharded = sharded
        super().__init__(context, stages, {}, detail)

    @cached_property
    def outputs(self) -> list[Output]:
        return []

    def complete(self, part: Part | None = None) -> bool:
        return all(stage.complete(part if self.sharded else None) for stage in self.upstream)

    def build(self, part: Part | None = None) -> None:
        pass


def closure(*targets: Stage) -> list[Stage]:
    """The targets and all that they depend on, each after its upstream stages."""
    ordered: dict[str, Stage] = {}

    def visit(stage: Stage) -> None:
        if stage.id not in ordered:
            for upstream in stage.upstream:
                visit(upstream)
            ordered[stage.id] = stage

    for target in targets:
        visit(target)
    return list(ordered.values())


def all_of(context: Context, stages: Sequence[Stage]) -> Stage:
    """One stage that stands for these. It can be done in parts if they all can."""
    return stages[0] if len(stages) == 1 else Goal(context, stages, sharded=all(each.sharded for each in stages))


def settings_read_by(stages: Iterable[Stage]) -> set[Name]:
    """With those of `[run]` that every run reads."""
    of_any_run = names_of("run") - names_of("run", "processes", "retry_failed")
    return of_any_run.union(*(stage.settings_read for stage in stages))
