"""The one decision, shared by real runs, plans and submissions: does an output have to be built, and why."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

from pipeline.caching.atomic_files import digest
from pipeline.caching.outputs import RECORD, Draft, Output
from pipeline.config.settings import Part
from pipeline.errors import PipelineError
from pipeline.progress import say
from pipeline.stages.context import Context

NEW = "not built yet"
FORCED = "forced"


class ManifestPendingError(PipelineError):
    """Keys depend on the manifest, which has yet to be built."""

    def __init__(self) -> None:
        super().__init__("depends on the manifest, which is not built yet")


class Stage:
    name: ClassVar[str]
    sharded: ClassVar[bool] = False
    uses_gpu: bool = False

    def __init__(self, context: Context, upstream: Sequence["Stage"], recipe: dict[str, Any], detail: str = "") -> None:
        """`recipe` is the part of the key that is known before any stage has run: settings, code and raw inputs."""
        self.context, self.upstream, self.recipe, self.detail = context, list(upstream), recipe, detail
        self.identity: str = digest([self.name, recipe, [stage.identity for stage in upstream]])
        self.forced: bool = self.name in context.settings.run.force or any(stage.forced for stage in upstream)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.detail})" if self.detail else self.name

    def check(self) -> list[str]:
        """Raise for what is quick to see and would stop this stage. Returns notices."""
        return []

    def prepare(self) -> None:
        """Fetch and try the weights that this stage will need, before slow work or a submission."""

    def ingredients(self) -> dict[str, Any]:
        return self.recipe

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

    def staleness(self, index: int) -> str | None:
        """Why this output cannot be used as things are on disk now."""
        output = self.outputs[index]
        record = output.record()
        if record is None and not (output.folder / RECORD).exists():
            return NEW
        if record and self.forced and record.finished < self.context.as_of:
            return FORCED
        if (damage := output.damage()) or record is None:
            return damage
        for source in self.sources(index):
            theirs = source.record()
            if theirs and theirs.stamp and record.consumed.get(source.name, theirs.stamp) != theirs.stamp:
                return f"{source.stage} was redone"
        return None

    def reason(self, index: int) -> str | None:
        """Why a run would build this output, now or once the stages before it have run."""
        pending = (f"follows {stage.name}" for stage in self.upstream if not stage.complete())
        return self.staleness(index) or next(pending, None)

    def indices(self, part: Part | None) -> range:
        return range(part.number - 1, len(self.outputs), part.total) if part else range(len(self.outputs))

    def todo(self, part: Part | None = None) -> dict[int, str]:
        return {index: reason for index in self.indices(part) if (reason := self.reason(index))}

    def complete(self, part: Part | None = None) -> bool:
        try:
            return not any(map(self.reason, self.indices(part)))
        except ManifestPendingError:
            return False

    def build(self, part: Part | None = None) -> None:
        if self.staleness(0):
            with self.drafting(0) as draft:
                if draft:
                    self.make(draft)

    def make(self, draft: Draft) -> None:
        raise NotImplementedError

    @contextmanager
    def drafting(self, index: int) -> Iterator[Draft | None]:
        """A draft to fill, or None if another run built the output while we waited for its lock."""
        output = self.outputs[index]
        with output.locked():
            if not (reason := self.staleness(index)):
                yield None
                return
            if reason == output.damage() and reason != NEW and (output.folder / RECORD).exists():
                say(f"{self.label}: {reason}; rebuilding it")
            with output.building(self.stamps(index), self.context.as_of) as draft:
                yield draft

    def stamps(self, index: int) -> dict[str, str]:
        """Of the sources, which must all be whole: a damaged file is never read."""
        stamps = {}
        for source in self.sources(index):
            if (damage := source.damage()) or not (record := source.record()):
                raise PipelineError(f"{damage}; run again to rebuild it")
            stamps[source.name] = record.stamp
        return stamps


class Goal(Stage):
    """Has no output of its own: it stands for the stages before it."""

    name = "RunAll"

    @cached_property
    def outputs(self) -> list[Output]:
        return []

    def complete(self, part: Part | None = None) -> bool:
        return all(stage.complete() for stage in self.upstream)

    def build(self, part: Part | None = None) -> None:
        pass


def closure(*targets: Stage) -> list[Stage]:
    """The targets and all that they depend on, each after its upstream stages."""
    ordered: dict[str, Stage] = {}

    def visit(stage: Stage) -> None:
        if stage.identity not in ordered:
            for upstream in stage.upstream:
                visit(upstream)
            ordered[stage.identity] = stage

    for target in targets:
        visit(target)
    return list(ordered.values())
