"""All that the report shows, read from the cache."""

from collections import defaultdict
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from extractors.video.messages import Failure
from pipeline.caching.atomic_files import read_json
from pipeline.caching.outputs import Record
from pipeline.report.paper import PaperRow
from pipeline.stages.base import closure
from pipeline.stages.build_blanks import Blanks
from pipeline.stages.decode_clips import FRAMES_FILE, Decode, failures_in
from pipeline.stages.evaluate_model import Evaluate
from pipeline.stages.extract_features import Extract
from pipeline.stages.write_report import Report

_LSMDC_BLANKS = {"train": 296_960, "val": 21_689, "test": 30_349}
_LIBRARIES = (
    *("vfib", "torch", "torchvision", "timm", "decord", "decord2"),
    *("av", "luigi", "h5py", "transformers", "peft"),
)


@dataclass(frozen=True)
class Result:
    """One evaluated row of a table."""

    label: str
    metrics: dict[str, Any]
    blanks: pd.DataFrame
    """A row for each blank of the reported split."""
    history: list[dict[str, Any]]
    attention_file: Path

    def attention(self) -> dict[str, np.ndarray]:
        return safetensors.numpy.load_file(self.attention_file)


@dataclass(frozen=True)
class Material:
    split: str
    rows: list[tuple[PaperRow, Result | None]]
    main: Result
    is_lsmdc: bool
    blanks_per_sentence: list[list[int]]
    frames: dict[str, Path]
    """The store that holds each clip's frames, where it has not been deleted."""
    failures: list[Failure]
    settings: dict[str, dict[str, Any]]
    times: dict[str, float]
    versions: dict[str, str]

    @property
    def results(self) -> list[Result]:
        return [result for _, result in self.rows if result]


def gather(report: Report) -> Material:
    split = report.main.settings.evaluate.splits[-1]
    results = {evaluation.identity: _result(evaluation, split) for evaluation in report.evaluations}
    stages = closure(*report.upstream)
    blanks = {stage.detail: stage.output.notes for stage in stages if isinstance(stage, Blanks)}
    frames: dict[str, Path] = {}
    failures: dict[str, Failure] = {}
    times: dict[str, float] = defaultdict(float)
    for stage in stages:
        records = [record for output in stage.outputs if (record := output.record())]
        times[stage.label if stage.name == "Train" else stage.name] += _busy_seconds(records)
        if isinstance(stage, Extract):
            failures |= {failure.clip_id: failure for record in records for failure in failures_in(record)}
        if isinstance(stage, Decode):
            for shard, output in zip(stage.shards, stage.outputs, strict=True):
                frames |= {} if output.damage() else {clip.clip_id: output.folder / FRAMES_FILE for clip in shard}
    main_stages = (stage for stage in closure(report.main) if stage.recipe.get("settings"))
    return Material(
        split=split,
        rows=[(row, results[evaluation.identity] if evaluation else None) for row, evaluation in report.rows],
        main=results[report.main.identity],
        is_lsmdc=report.main.blanks.manifest.output.notes["counts"] == _LSMDC_BLANKS,
        blanks_per_sentence=blanks.get("multiple", {}).get("blanks_per_sentence", []),
        frames={clip_id: path for clip_id, path in frames.items() if clip_id not in failures},
        failures=sorted(failures.values()),
        settings={stage.label: stage.recipe["settings"] for stage in main_stages},
        times=times,
        versions={"python": python_version()} | _versions(),
    )


def _result(evaluation: Evaluate, split: str) -> Result:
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
