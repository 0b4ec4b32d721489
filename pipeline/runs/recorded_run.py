"""A recorded run's blanks, answers and pictures, read from the cache without its settings or its annotations."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from manifests.manifest import Clip
from manifests.text.blanks import BlankSentence
from pipeline.caching.atomic_files import read_json
from pipeline.caching.outputs import Stored, whole_folder
from pipeline.errors import PipelineError
from pipeline.features.extractors import FEATURES_FILE, FRAMES_FILE
from pipeline.runs.record import AuditRecord, ClipsRecord, RunRecord, find_runs
from pipeline.scoring.audit_table import read_audit
from pipeline.stages.build_blanks import read_blanks
from pipeline.stages.build_sentences import read_named_clips
from pipeline.stages.sharded import failures_in, left_out_of


class RecordedEvaluation(NamedTuple):
    label: str
    folder: Path
    metrics: dict[str, Any]

    def columns(self, split: str) -> dict[str, list[Any]]:
        """Each has a row for each blank of the split."""
        return read_json(self.folder / f"{split}.json")["columns"]


class RecordedClips:
    def __init__(self, run: RunRecord, data: ClipsRecord, cachedir: Path) -> None:
        self.record, self._clips, self._cachedir = run, data, cachedir
        self.name, self.videos = run.label, Path(data.videos)

    @cached_property
    def clips(self) -> dict[str, Clip]:
        """By id, with each video's name as the annotations have it."""
        return {clip.clip_id: clip for clip in read_named_clips(whole_folder(self._cachedir, self._clips.sentences))}

    def picture_files(self, kind: str) -> dict[str, Path]:
        """By clip, the store with its `key frames` or its `shots`, unless that has been deleted."""
        stores = (Stored(self._cachedir, name) for name in self._clips.pictures.get(kind, ()))
        return {
            clip_id: stored.folder / FRAMES_FILE
            for stored in stores
            if (record := stored.record()) and (stored.folder / FRAMES_FILE).exists()
            for clip_id in record.ingredients["clips"].keys()
            - {failure.clip_id for failure in failures_in(record)}
            - left_out_of(stored)
        }

    def feature_files(self, stream: str) -> list[Path]:
        return [self._cachedir / name / FEATURES_FILE for name in self.record.features[stream].shards]


class RecordedAudit(RecordedClips):
    def __init__(self, run: RunRecord, audit: AuditRecord, cachedir: Path) -> None:
        super().__init__(run, audit, cachedir)
        self.rows = read_audit(whole_folder(cachedir, audit.output))


class RecordedRun(RecordedClips):
    def __init__(self, workdir: Path, name: str | None = None, cachedir: Path | None = None) -> None:
        """The run with this name or id, or else the one last asked for that has blanks."""
        run = next((run for run in find_runs(workdir, name) if run.data), None)
        if not (run and run.data):
            raise PipelineError(
                f"{f'the run {name}' if name else workdir} has no blanks on record; run BuildBlanks or RunAll with "
                "its settings, or check --run-workdir"
            )
        super().__init__(run, run.data, run.cache_in(workdir, cachedir))
        self._data, self.mode, self.is_evaluated = run.data, run.data.mode, bool(run.data.evaluations)

    @cached_property
    def rows(self) -> list[BlankSentence]:
        return read_blanks(whole_folder(self._cachedir, self._data.blanks))

    @cached_property
    def evaluations(self) -> list[RecordedEvaluation]:
        """Those of its own blanks, the main one first. Raises if there is none."""
        folders = {label: whole_folder(self._cachedir, name) for label, name in self._data.evaluations.items()}
        found = [
            RecordedEvaluation(label, folder, read_json(folder / "metrics.json")) for label, folder in folders.items()
        ]
        if not (found := [each for each in found if each.metrics["mode"] == self.mode]):
            raise PipelineError(f"the run {self.name} has not been evaluated; run RunAll with its settings")
        return found

    def control_of(self, evaluation: RecordedEvaluation) -> RecordedEvaluation | None:
        """Its text-only control, if that is in the run."""
        by_variant = {each.metrics["variant"]: each for each in self.evaluations}
        verdicts = (evaluation.metrics.get(split, {}).get("verdict") or {} for split in ("test", "val"))
        judged_by = {verdict.get("control") for verdict in verdicts}
        fair = by_variant.get(evaluation.metrics.get("combined_control") or evaluation.metrics.get("control"))
        return next((each for each in self.evaluations if each.label in judged_by), fair)
