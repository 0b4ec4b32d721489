"""ExtractSpatial and ExtractTemporal: a store of features for each shard."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from extractors.config import DECODE_VERSION, EXTRACT_VERSION, BackboneConfig
from manifests.manifest import Clip
from pipeline.caching.atomic_files import file_digest
from pipeline.caching.outputs import Output, stored_outputs
from pipeline.config.settings import Part
from pipeline.errors import PipelineError
from pipeline.launch import machine
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import FRAMES_FILE, Decode, VideoStage, failures_in

if TYPE_CHECKING:
    from extractors.backbones import Backbone
    from extractors.backbones.batch_runner import Runner

FEATURES_FILE = "features.h5"


def section_of(stream: str) -> str:
    """Which backbone a model's stream comes from."""
    return "temporal" if stream == "shots" else "spatial"


class Extract(VideoStage):
    section: ClassVar[str]
    decode_settings: ClassVar[set[str]]
    code_roots = ("extractors.extraction:extract_shard", "extractors.backbones:load_backbone")
    version_name = "EXTRACT_VERSION"
    uses_gpu = True

    def __init__(self, context: Context, decode: Decode) -> None:
        self.decode = decode
        self.config: BackboneConfig = getattr(context.settings, self.section)
        settings = self.config.model_dump(mode="json", exclude_none=True)
        settings |= context.settings.decode.model_dump(include=self.decode_settings)
        if self.config.weights_file:
            settings["weights"] = self._file_identity(context, Path(self.config.weights_file))
        super().__init__(context, [decode], {"version": [DECODE_VERSION, EXTRACT_VERSION], "settings": settings})

    def _file_identity(self, context: Context, path: Path) -> str:
        """The file's digest or, if it is gone, the one that it had: features are enough to train on."""
        if path.is_file():
            return f"file {file_digest(path)}"
        for _, record in stored_outputs(context.cachedir, self.name):
            if record.notes["weights"] == str(path):
                return record.ingredients["settings"]["weights"]
        raise PipelineError(f"{path} does not exist; set --{self.section}-weights to a file, pretrained or random")

    @property
    def shards(self) -> list[list[Clip]]:  # type: ignore[override]
        return self.decode.shards

    @property
    def files(self) -> list[Path]:
        return [output.folder / FEATURES_FILE for output in self.outputs]

    @cached_property
    def _backbone(self) -> "Backbone":
        from extractors.backbones import load_backbone

        return load_backbone(self.config)

    def prepare(self) -> None:
        self._backbone  # noqa: B018 - loading it is the test, and `build` then finds it loaded

    def sources(self, index: int) -> list[Output]:
        return [self.decode.outputs[index]]

    def staleness(self, index: int) -> str | None:
        if stale := super().staleness(index):
            return stale
        lacking = {failure.clip_id for failure in failures_in(self.outputs[index].record())}
        frames = self.decode.outputs[index].record()
        if frames and (recovered := lacking - {failure.clip_id for failure in failures_in(frames)}):
            return f"clip {min(recovered)} has decoded since"
        return None

    def reason(self, index: int) -> str | None:
        return self.staleness(index) or ("if a failed clip decodes now" if self.decode.to_retry(index) else None)

    def build(self, part: Part | None = None) -> None:
        todo = [index for index in self.indices(part) if self.staleness(index)]
        if not todo:
            return
        from extractors.backbones.batch_runner import Runner
        from extractors.extraction import extract_shard

        label, total = f"{self.name} {part}" if part else self.name, sum(len(self.shards[index]) for index in todo)
        with self.context.device() as device, Runner(self._backbone, device, self.context.cores) as runner:
            del self._backbone
            self._check_disk(runner, todo)
            with self.context.progress(label, total, "clips") as progress:
                for index in todo:
                    with self.drafting(index) as draft:
                        if draft is None:
                            progress.skip(len(self.shards[index]))
                            continue
                        frames = self.decode.outputs[index]
                        target, failed = draft.folder / FEATURES_FILE, frames.notes["failed"]
                        progress.skip(len(failed))
                        extract_shard(
                            runner, frames.folder / FRAMES_FILE, target, shots=self._shots, advance=progress.advance
                        )
                        draft.notes.update(failed=failed, code=self.code, device=device, weights=self.config.weights)

    @property
    def _shots(self) -> bool:
        return self.section == "temporal"

    def _check_disk(self, runner: "Runner", todo: list[int]) -> None:
        from extractors.extraction import estimate_features

        frames = [self.decode.outputs[index] for index in todo]
        whole = [output.folder / FRAMES_FILE for output in frames if not output.damage()]
        needed = estimate_features(runner, whole, shots=self._shots)
        machine.check_disk(self.context.cachedir, needed, f"the {self.section} features")


class ExtractSpatial(Extract):
    name, section, decode_settings = "ExtractSpatial", "spatial", {"fps", "frames"}


class ExtractTemporal(Extract):
    name, section, decode_settings = "ExtractTemporal", "temporal", {"frames"}
