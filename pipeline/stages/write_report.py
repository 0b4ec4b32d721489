"""Report: gathers what a set of evaluations left in the cache, and hands it to `pipeline.report`."""

from collections import defaultdict
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

from pipeline.caching.atomic_files import file_digest, read_json
from pipeline.caching.outputs import Draft, Output, Record
from pipeline.errors import PipelineError
from pipeline.report.paper import PaperRow
from pipeline.stages.base import Stage, closure
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import FRAMES_FILE, DecodeStage
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.import_features import ImportStage
from pipeline.stages.sharded import FeaturesStage, failures_in
from pipeline.stages.train_model import TrainStage

if TYPE_CHECKING:
    from extractors.video.messages import Failure
    from pipeline.report.contents import Contents, Result

_TEMPLATE = Path(__file__).parents[1] / "report" / "page.html"
_LSMDC_BLANKS = {"train": 296_960, "val": 21_689, "test": 30_349}
_LIBRARIES = (
    *("vfib", "torch", "torchvision", "timm", "decord", "decord2"),
    *("av", "luigi", "h5py", "transformers", "peft"),
)


class ReportStage(Stage):
    name = "Report"
    code_roots = (
        *("pipeline.report", __name__, "pipeline.caching.atomic_files"),
        *("extractors.stores.frame_store", "extractors.video.images"),
    )
    published_files = ("report.html", "table1.csv", "table1.tex", "table2.csv", "table2.tex")

    def __init__(
        self, context: Context, rows: list[tuple[PaperRow, EvaluateStage | None]], main: EvaluateStage
    ) -> None:
        self.rows, self.main = rows, main
        self.evaluations = [evaluation for _, evaluation in rows if evaluation]
        settings = {"rows": [list(row) for row, _ in rows], "main": main.label}
        super().__init__(context, self.evaluations, {"settings": settings, "template": file_digest(_TEMPLATE)})

    def ingredients(self) -> dict[str, Any]:
        return self.recipe | {"inputs": {"the results": [evaluation.output.key for evaluation in self.evaluations]}}

    def sources(self, index: int) -> list[Output]:
        return [evaluation.output for evaluation in self.evaluations]

    def make(self, draft: Draft) -> None:
        from pipeline.report.controls import verdict
        from pipeline.report.page import write_report

        contents = gather(self)
        write_report(contents, draft.folder)
        draft.notes["verdict"] = verdict(contents)
        if file_digest(_TEMPLATE) != self.recipe["template"]:
            raise PipelineError(f"{_TEMPLATE} has changed since this run was set up; start it again")


def gather(report: ReportStage) -> "Contents":
    from pipeline.report.contents import Contents

    split = report.main.settings.evaluate.splits[-1]
    results = {evaluation.id: _result(evaluation, split) for evaluation in report.evaluations}
    stages = closure(*report.upstream)
    blanks = {stage.detail: stage.output.notes for stage in stages if isinstance(stage, BlanksStage)}
    frames: dict[str, Path] = {}
    failures: dict[str, Failure] = {}
    times: dict[str, float] = defaultdict(float)
    for stage in stages:
        records = [record for output in stage.outputs if (record := output.record())]
        times[stage.label if isinstance(stage, TrainStage) else stage.name] += _busy_seconds(records)
        if isinstance(stage, FeaturesStage):
            failures |= {failure.clip_id: failure for record in records for failure in failures_in(record)}
        if isinstance(stage, DecodeStage):
            for shard, output in zip(stage.shards, stage.outputs, strict=True):
                frames |= {} if output.damage() else {clip.clip_id: output.folder / FRAMES_FILE for clip in shard}
    main_stages = (stage for stage in closure(report.main) if stage.recipe.get("settings"))
    return Contents(
        split=split,
        rows=[(row, results[evaluation.id] if evaluation else None) for row, evaluation in report.rows],
        main=results[report.main.id],
        is_lsmdc=report.main.blanks.manifest.output.notes["counts"] == _LSMDC_BLANKS,
        blanks_per_sentence=blanks.get("multiple", {}).get("blanks_per_sentence", []),
        frames={clip_id: path for clip_id, path in frames.items() if clip_id not in failures},
        failures=sorted(failures.values()),
        settings={stage.label: stage.recipe["settings"] for stage in main_stages},
        times=times,
        versions={"python": python_version()} | _versions(),
        ready_views=frozenset(
            view for stage in stages if isinstance(stage, ImportStage) for view in stage.stream.views
        ),
    )


def _result(evaluation: EvaluateStage, split: str) -> "Result":
    import pandas as pd

    from pipeline.report.contents import Result

    folder = evaluation.output.folder
    blanks = pd.DataFrame(read_json(folder / f"{split}.json")["columns"])
    history = evaluation.members[0].output.notes["history"] if len(evaluation.members) == 1 else []
    return Result(
        evaluation.detail, read_json(folder / "metrics.json"), blanks, history, folder / f"{split}.safetensors"
    )


def _busy_seconds(records: list[Record]) -> float:
    """The time during which at least one of the outputs was being built: shards overlap."""
    total = end = 0.0
    for start, stop in sorted((record.finished - record.seconds, record.finished) for record in records):
        total, end = total + max(0.0, stop - max(start, end)), max(end, stop)
    return total


def _versions() -> dict[str, str]:
    installed = {distribution.name.lower(): distribution.version for distribution in metadata.distributions()}
    return {name: installed[name] for name in _LIBRARIES if name in installed}
