"""Say which stages a run would redo, and why. Changes nothing."""

import argparse
import json
from dataclasses import asdict

from pipeline.cli.common import ALL_SETTINGS, add_goal, checked_run
from pipeline.config.settings import Settings
from pipeline.runs.planning import plan

USAGE = "[TASK] [--json] [the flags of the run]"
SETTINGS = ALL_SETTINGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_goal(parser)
    parser.add_argument("--json", action="store_true", help="print a list of {stage, action, reason, ...}")


def run(options: argparse.Namespace, settings: Settings) -> None:
    steps = plan(checked_run(settings, options.task))
    if options.json:
        print(json.dumps([asdict(step) for step in steps], indent=1))
        return
    for step in steps:
        detail = f" [{step.detail}]" if step.detail else ""
        print(f"{step.action if step.certain else 'run?':7}{step.stage}: {step.reason}{detail}")
    if counts := [step.requests for step in steps if step.requests is not None]:
        print(f"This makes up to {sum(counts):,} requests. Equal ones are sent once, and stored replies are used.")
