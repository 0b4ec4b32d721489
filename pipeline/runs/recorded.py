"""The runs that a work folder has recorded, and their models, read without their settings or their data."""

from pathlib import Path
from typing import Any, NamedTuple

from extractors.streams import all_streams
from pipeline.caching.atomic_files import read_json, read_json_if_whole
from pipeline.caching.outputs import whole_folder
from pipeline.errors import PipelineError
from pipeline.stages.backbone_key import LOCAL_MODEL
from pipeline.stages.train_model import MODEL_FILE

RUN_FILE = "run.json"


class RecordedModel(NamedTuple):
    member_files: list[Path]
    metadata: dict[str, Any]
    """What an exported file holds besides its members."""
    names: list[str]
    """The variants and backbones that the run's own settings name."""

    def export(self, path: Path) -> None:
        from models.methods.model_file import join_models

        join_models(self.member_files, path, **self.metadata)


def recorded_runs(workdir: Path) -> list[dict[str, Any]]:
    """The run.json of each run of a work folder, the one last asked for first."""
    runs = filter(None, map(read_json_if_whole, workdir.glob(f"runs/*/{RUN_FILE}")))
    return sorted(runs, key=lambda run: -run["asked"])


def run_named(workdir: Path, name: str) -> dict[str, Any] | None:
    """The run that was last given this name, or else the one with this id."""
    runs = recorded_runs(workdir)
    named = [run for run in runs if run.get("name") == name]
    return max(named, key=lambda run: run["named"]) if named else next((run for run in runs if run["id"] == name), None)


def find_run(workdir: Path, name: str) -> dict[str, Any]:
    if run := run_named(workdir, name):
        return run
    raise PipelineError(f"{workdir} has no finished run {name}; `vfib runs` lists them")


def latest_model(workdir: Path, run_name: str | None = None) -> RecordedModel:
    """That of the last run that has one, or of the run with this name or id."""
    if not workdir.is_dir():
        raise PipelineError(f"{workdir} does not exist; pass --run-workdir DIR")
    run = (
        find_run(workdir, run_name) if run_name else next((run for run in recorded_runs(workdir) if run["model"]), None)
    )
    if run and not run["model"]:
        raise PipelineError(f"the run {run_name} has no model; run Evaluate with its settings, or choose another")
    if run is None:
        raise PipelineError(
            f"{workdir} has no trained model; run RunAll there first, "
            "or ask `vfib predict` with --zero-shot or --model FILE"
        )
    return model_of(run, workdir)


def model_of(run: dict[str, Any], workdir: Path) -> RecordedModel:
    """`run` is the content of a run.json."""
    model, settings, cachedir = run["model"], run["settings"], workdir / run["cachedir"]
    files = [whole_folder(cachedir, name) / MODEL_FILE for name in model["members"]]
    is_ensemble = model.get("is_ensemble", len(files) > 1)
    metrics = read_json(whole_folder(cachedir, model["evaluation"]) / "metrics.json") if is_ensemble else {}
    made_by = {stream: features["settings"] for stream, features in run["features"].items()}
    extracted = {stream: made for stream, made in made_by.items() if not made.get("ready")}
    metadata = {
        "mode": model["mode"],
        "temperature": metrics.get("temperature", 1.0),
        "weights": metrics.get("weights"),
        "decode": {key: value for key in ("fps", "frames", "folder_fps") if (value := settings["decode"].get(key))},
        "extractors": made_by,
        "weights_files": {
            stream: settings[stream]["weights"]
            for stream, made in extracted.items()
            if made["weights"].startswith("file ")
        },
        "backbone_folders": {
            stream: settings[stream]["backbone"].removeprefix("hf/")
            for stream, made in extracted.items()
            if made["backbone"] == LOCAL_MODEL
        },
        "user_code": model.get("user_code", {}),
    }
    return RecordedModel(files, metadata, names_in(settings))


def names_in(settings: dict[str, Any]) -> list[str]:
    """The variants and backbones that dumped settings name."""
    backbones = (settings.get(stream, {}).get("backbone") for stream in all_streams())
    return [settings["model"]["variant"], *settings["model"]["members"], *filter(None, backbones)]
