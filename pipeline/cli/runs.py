"""List a work folder's runs side by side, with the settings in which they differ."""

import argparse
import json
import time
from typing import Any

from pipeline.caching.atomic_files import read_json_if_whole
from pipeline.cli.common import FOLDERS, print_table
from pipeline.config.settings import Settings
from pipeline.errors import PipelineError
from pipeline.runs.cache_usage import registered_runs
from pipeline.runs.planning import show
from pipeline.runs.recorded import recorded_runs

USAGE = "[--json] [--run-workdir DIR]"
SETTINGS = FOLDERS
_NO_EFFECT = ("run.", "slurm.", "decode.timeout_seconds", "data.max_failed_fraction")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list of {id, goal, asked, val, test, settings}")


def run(options: argparse.Namespace, settings: Settings) -> None:
    workdir = settings.run.workdir
    runs = recorded_runs(workdir)[::-1]
    unfinished = sorted(registered_runs(settings.cachedir, workdir) - {run["id"] for run in runs})
    if not runs and not unfinished:
        raise PipelineError(f"{workdir} has no runs; check --run-workdir")
    flat = [
        {f"{section}.{key}": value for section, keys in run["settings"].items() for key, value in keys.items()}
        for run in runs
    ]
    differing = [
        name
        for name in (flat[-1] if flat else ())
        if not name.startswith(_NO_EFFECT) and any(other.get(name) != flat[-1][name] for other in flat)
    ]
    rows: list[dict[str, Any]] = []
    for run, values in zip(runs, flat, strict=True):
        metrics = read_json_if_whole(workdir / "runs" / run["id"] / "metrics.json") or {}
        scores = {split: metrics.get(split, {}).get("accuracy") for split in ("val", "test")}
        asked = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["asked"]))
        rows.append(
            {
                "id": run["id"],
                "goal": run["goal"],
                "asked": asked,
                **scores,
                "settings": {name: values.get(name) for name in differing},
            }
        )
    for run_id in unfinished:
        empty = {"asked": "-", "val": None, "test": None, "settings": dict.fromkeys(differing, "-")}
        rows.append({"id": run_id, "goal": "unfinished", **empty})
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    table = [["run", "asked", "task", "val", "test", *differing]]
    for row in rows:
        figures = ["-" if row[split] is None else f"{row[split]:.3f}" for split in ("val", "test")]
        table.append([row["id"], row["asked"], row["goal"], *figures, *map(show, row["settings"].values())])
    print_table(table)
