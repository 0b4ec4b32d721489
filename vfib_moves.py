"""Keeps programs that were written against release 0.1.0 working: where each module went, and what each name is now.

This stands beside the four packages because each of them needs it, and the lower three may not import each other.
vfib's own code uses only the new paths and names. `tests/released/` holds the release to its promise.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar, Self, TypeVar

_Renamed = TypeVar("_Renamed", bound=Callable[..., Any])


class Move:
    def __init__(self, *modules: str, **names: str) -> None:
        """The modules that now hold the old one's contents, and `OldName="NewName"` or `OldName="module:NewName"`."""
        self.modules, self.names = modules, names


MOVES = {
    "extractors.classes": Move("extractors.backbones.class_names"),
    "extractors.clips": Move("extractors.video.single_clip"),
    "extractors.decoding": Move("extractors.video.decoder"),
    "extractors.decord_reader": Move("extractors.video.decord_reader"),
    "extractors.feature_store": Move(
        "extractors.stores.feature_store",
        "extractors.stores.views",
        "extractors.streams",
        StreamView="ViewReader",
    ),
    "extractors.frame_store": Move("extractors.stores.frame_store"),
    "extractors.hdf5": Move("extractors.stores.hdf5"),
    "extractors.images": Move("extractors.video.images"),
    "extractors.messages": Move("extractors.video.messages"),
    "extractors.nv12": Move("extractors.video.nv12"),
    "extractors.nvdec": Move("extractors.video.nvdec_reader"),
    "extractors.pool": Move("extractors.video.pool"),
    "extractors.probe": Move("extractors.video.probe", "extractors.video.container"),
    "extractors.pyav_reader": Move("extractors.video.pyav_reader"),
    "extractors.repair": Move("extractors.video.repair"),
    "extractors.runner": Move("extractors.backbones.batch_runner", Runner="BatchRunner", Result="BatchFeatures"),
    "extractors.sampling": Move("extractors.video.sampling"),
    "extractors.sizes": Move("extractors.video.disk_estimate"),
    "extractors.worker": Move("extractors.video.worker"),
    "manifests.blanks": Move("manifests.text.blanks"),
    "manifests.files": Move("manifests.formats.discovery", "manifests.video_files.tree"),
    "manifests.lsmdc": Move("manifests.formats.lsmdc"),
    "manifests.plain": Move("manifests.formats.plain", timed_records="timed_rows"),
    "manifests.rows": Move("manifests.formats.rows"),
    "manifests.subtitles": Move("manifests.formats.subtitles"),
    "manifests.tables": Move("manifests.formats.tables", Record="TableRow"),
    "manifests.times": Move("manifests.formats.times"),
    "manifests.videos": Move(
        "manifests.video_files.finder", "manifests.video_files.listing", "manifests.video_files.names"
    ),
    "manifests.words": Move("manifests.text.words"),
    "models.attention": Move("models.networks.attention"),
    "models.baselines": Move("models.networks.baselines"),
    "models.batches": Move("models.learning.batches"),
    "models.devices": Move("models.learning.devices", threads_for="models.released:threads_for"),
    "models.evaluation": Move("models.metrics.evaluation", "models.released"),
    "models.features": Move("models.learning.feature_bank"),
    "models.heads": Move("models.networks.heads"),
    "models.hub": Move("models.pretrained.hub"),
    "models.language": Move("models.networks.language"),
    "models.network": Move("models.networks.network", Output="Scores"),
    "models.parts": Move("models.networks.components", Stream="Steps", Video="Views"),
    "models.pooling": Move("models.networks.pooling"),
    "models.prompts": Move("models.pretrained.prompts"),
    "models.scoring": Move(
        "models.learning.scoring",
        "models.examples",
        "models.metrics.calibration",
        "models.released",
    ),
    "models.sentence": Move("models.networks.sentence"),
    "models.step": Move("models.learning.step", "models.learning.gradients"),
    "models.storage": Move("models.learning.tensor_files", "models.released"),
    "models.training": Move("models.learning.training"),
    "models.variants": Move("models.methods.variants", STREAM_OF="VIEW_OF"),
    "models.vocabulary": Move("models.networks.vocabulary"),
    "pipeline.cache": Move("pipeline.caching.outputs", "pipeline.caching.locks"),
    "pipeline.cleaning": Move("pipeline.runs.cleaning"),
    "pipeline.code_digest": Move("pipeline.caching.code_key", "pipeline.released"),
    "pipeline.command_line": Move("pipeline.launch.luigi_command"),
    "pipeline.context": Move("pipeline.stages.context"),
    "pipeline.execution": Move("pipeline.runs.building"),
    "pipeline.features": Move(
        "pipeline.inference.feature_set",
        "pipeline.inference.feature_export",
        Features="FeatureSet",
    ),
    "pipeline.files": Move("pipeline.caching.atomic_files"),
    "pipeline.flags": Move("pipeline.config.flags"),
    "pipeline.inputs": Move("pipeline.stages.inputs", "pipeline.caching.known_videos"),
    "pipeline.learning": Move(
        "pipeline.stages.learning",
        "pipeline.stages.scoring",
        "models.released",
        train_network="train_method",
        evaluate_networks="evaluate_methods",
    ),
    "pipeline.machine": Move("pipeline.launch.machine"),
    "pipeline.paper": Move("pipeline.report.paper"),
    "pipeline.planning": Move("pipeline.runs.planning"),
    "pipeline.predictor": Move("pipeline.inference.predictor"),
    "pipeline.presets": Move("pipeline.config.presets"),
    "pipeline.registry": Move("pipeline.runs.cache_usage", "pipeline.released"),
    "pipeline.report.material": Move("pipeline.report.contents", "pipeline.stages.write_report", Material="Contents"),
    "pipeline.results": Move("pipeline.runs.results", "pipeline.runs.summary", "pipeline.runs.recorded"),
    "pipeline.run": Move("pipeline.runs.run", "pipeline.runs.stage_graph"),
    "pipeline.settings": Move("pipeline.config.settings", "pipeline.released"),
    "pipeline.shards": Move("pipeline.stages.shards"),
    "pipeline.slurm": Move("pipeline.launch.slurm", "pipeline.released"),
    "pipeline.stages.blanks": Move("pipeline.stages.build_blanks", Blanks="BlanksStage"),
    "pipeline.stages.decode": Move("pipeline.stages.decode_clips", Decode="DecodeStage", VideoStage="ShardedStage"),
    "pipeline.stages.evaluate": Move("pipeline.stages.evaluate_model", Evaluate="EvaluateStage"),
    "pipeline.stages.extract": Move("pipeline.stages.extract_features", "pipeline.released", Extract="ExtractStage"),
    "pipeline.stages.manifest": Move(
        "pipeline.stages.build_manifest",
        Demo="DemoStage",
        Sentences="SentencesStage",
        Clips="ClipsStage",
    ),
    "pipeline.stages.report": Move("pipeline.stages.write_report", Report="ReportStage"),
    "pipeline.stages.train": Move("pipeline.stages.train_model", Train="TrainStage"),
    "pipeline.submissions": Move("pipeline.launch.submissions"),
}


def renamed(**new_names: str) -> Callable[[_Renamed], _Renamed]:
    """`@renamed(old="new")` lets a function take the old keyword, and gives a class the old attribute as well."""

    def with_old_keywords(function: Any) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **{new_names.get(name, name): value for name, value in keywords.items()})

        vars(call)["old_keywords"] = new_names
        return call

    def decorate(target: Any) -> Any:
        if not isinstance(target, type):
            return with_old_keywords(target)
        for method in ("__new__", "_replace") if issubclass(target, tuple) else ("__init__",):
            setattr(target, method, with_old_keywords(getattr(target, method)))
        for old, new in new_names.items():
            setattr(target, old, _alias(new))
        return target

    return decorate


def _alias(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class LaterFields:
    """Gives a released named tuple further fields. They go by name only, so that it unpacks as it always did.

    Write `class Row(LaterFields, _ReleasedRow)`, with a default for each further field.
    """

    _later_names: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        cls._later_names |= set(cls.__annotations__)

    def __new__(cls, *values: Any, **named: Any) -> Self:
        later = {name: named.pop(name) for name in cls._later_names.intersection(named)}
        return super().__new__(cls, *values, **named)._with_later(later)

    def _with_later(self, later: dict[str, Any]) -> Self:
        for name, value in later.items():
            if value != getattr(self, name):
                setattr(self, name, value)
        return self

    def later_fields(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        return dict(vars(self))

    def _replace(self, /, **changes: Any) -> Self:
        later = vars(self) | {name: changes.pop(name) for name in self._later_names.intersection(changes)}
        return super()._replace(**changes)._with_later(later)  # type: ignore[misc]

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and vars(self) == getattr(other, "__dict__", {})

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()


class _MovedModule(ModuleType):
    """Reads and writes the names of the new modules, so that patching an old path still takes effect."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return dir(self)
        return getattr(*_home(self.__name__, name))

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            setattr(*_home(self.__name__, name), value)
        except AttributeError:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        delattr(*_home(self.__name__, name))

    def __dir__(self) -> list[str]:
        move = MOVES[self.__name__]
        names = {name for module in move.modules for name in vars(importlib.import_module(module))}
        return sorted(name for name in {*names, *move.names} if not name.startswith("_"))


@functools.cache
def _home(old_module: str, old_name: str) -> tuple[ModuleType, str]:
    move = MOVES[old_module]
    own_module, _, name = move.names.get(old_name, old_name).rpartition(":")
    if not name.startswith("__"):
        for module in map(importlib.import_module, [own_module] if own_module else move.modules):
            if hasattr(module, name):
                return module, name
    raise AttributeError(f"module {old_module!r} has no attribute {old_name!r}")


class _MovedModuleImporter:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.insert(0, _MovedModuleImporter())


def keep_old_paths(package_name: str) -> None:
    """Each package calls this. `import pipeline` was enough to use `pipeline.run.Run`, and still is."""
    package = sys.modules[package_name]
    own_lookup = vars(package).get("__getattr__")

    def look_up(name: str) -> Any:
        if f"{package_name}.{name}" in MOVES:
            return importlib.import_module(f"{package_name}.{name}")
        if own_lookup:
            return own_lookup(name)
        raise AttributeError(f"module {package_name!r} has no attribute {name!r}")

    vars(package)["__getattr__"] = look_up
