"""Send a run's missing work to Slurm. The shell may close afterwards."""

import argparse

from pipeline.cli.common import ALL_SETTINGS, add_goal, checked_run, print_table
from pipeline.config.settings import Settings
from pipeline.errors import PipelineError
from pipeline.runs.summary import summary

USAGE = "[TASK] [--dry-run] [the flags of the run]"
SETTINGS = ALL_SETTINGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_goal(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the jobs and send nothing")


def run(options: argparse.Namespace, settings: Settings) -> None:
    from pipeline.launch import slurm

    if settings.run.part:
        raise PipelineError("`vfib submit` cuts the stages into parts itself; leave out --run-part")
    run = checked_run(settings, options.task)
    if options.dry_run:
        table = [["job", "elements", "after", "resources"]]
        for stage, parts, after, resources in slurm.groups(run):
            wanted = " ".join(f"{name}={value}" for name, value in resources.items() if name != "job_name")
            before = ", ".join(dict.fromkeys(earlier.name for earlier in after))
            table.append([stage.label, str(len(parts)), before or "-", wanted])
        if any(stage.quick and not stage.complete() for stage in run.stages):
            print("The manifest and the blanks would be built here first; then there may be fewer jobs.")
        print_table(table if len(table) > 1 else [["Nothing to submit: every stage is cached."]])
    elif jobs := slurm.submit(run):
        print_table([["job", "stage", "part"], *([job["id"], job["label"], job["part"]] for job in jobs)])
        print(f"Follow them with: vfib status --run-workdir {settings.run.workdir}")
    else:
        print("\n".join(["Nothing to submit: every stage is cached.", *summary(run)]))
