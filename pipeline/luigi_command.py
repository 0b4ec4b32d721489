"""How `luigi --module pipeline` behaves, with or without a luigi.cfg. Without that command, none of this acts.

Left alone, Luigi exits 0 after a failure, logs at debug level, wants a central scheduler, prints a traceback for
every error, and lets `local_scheduler = true` override `--scheduler-url` without a word.
"""

import importlib
import inspect
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import Register

from pipeline import luigi_internals
from pipeline.caching.one_look import one_look
from pipeline.config.flags import learn_flags_of_user_methods
from pipeline.errors import EXPECTED_ERRORS, PipelineError, describe
from pipeline.garbage import skip_full_searches
from pipeline.launch.luigi_build import Build, opened
from pipeline.progress import say
from pipeline.runs import cache_usage
from pipeline.runs.checks import check_flags
from pipeline.runs.summary import summary
from pipeline.tasks import PipelineTask

_DEFAULTS = {
    # The cache has its own locks, so two identical commands may run at once.
    "core": {"log_level": "WARNING", "no_lock": "true"},
    "retcode": dict.fromkeys(("missing_data", "task_failed", "already_running", "scheduling_error", "not_run"), "1"),
}
_SCHEDULER_OPTIONS = ("scheduler_url", "scheduler_host", "scheduler_port")
_LONGEST_WAIT_SECONDS = 30
# Imported before Luigi forks, or each task would spend seconds on them. None of them starts CUDA.
_SLOW_IMPORTS = (
    "pipeline.training.fitting",
    "pipeline.scoring.scores",
    "models.methods.network_method",
    "extractors.extraction",
    "extractors.backbones.timm_models",
)


def install_under_luigi_command() -> None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != CmdlineParser.__module__:
        frame = frame.f_back
    if frame is None:
        return
    config = luigi.configuration.get_config()
    for section, values in _DEFAULTS.items():
        for key, value in values.items():
            if not config.has_option(section, key):
                config.set(section, key, value)
    logging.getLogger("luigi-interface").addFilter(_is_not_about_the_scheduler)
    PipelineTask.event_handler(luigi.Event.FAILURE)(partial(_stop, os.getpid()))
    luigi_internals.wrap_command(_run)
    skip_full_searches()
    try:
        learn_flags_of_user_methods(frame.f_locals.get("cmdline_args", sys.argv[1:]))
    except EXPECTED_ERRORS as error:
        sys.exit(f"error: {describe(error)}")


def _is_not_about_the_scheduler(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], luigi.rpc.RPCError))


def _stop(main_process: int, task: PipelineTask, error: BaseException) -> None:
    os.kill(main_process, signal.SIGUSR1)  # Luigi's way to finish what is running and start nothing new


def _run(luigi_run: Callable[..., Any], arguments: list[str], *more: Any, **options: Any) -> Any:
    try:
        with CmdlineParser.global_instance(arguments) as parser:
            central = _choose_scheduler(parser.known_args)
            if issubclass(Register.get_task_cls(parser.known_args.root_task), PipelineTask):
                with opened(Build(int(luigi.interface.core().workers), central)) as build:
                    build.asked_for.append(task := parser.get_task_obj())
                    return _run_task(task, central)
        return luigi_run(arguments, *more, **options)  # a user's own task, which may require ours
    except EXPECTED_ERRORS as error:
        sys.exit(f"error: {describe(error)}")
    except KeyboardInterrupt:
        say("Interrupted. Finished work is kept: run the same command to resume.")
        sys.exit(130)


def _run_task(task: PipelineTask, central: bool) -> Any:
    run = task.pipeline_run
    check_flags(run)
    with cache_usage.lease(run):
        with one_look():
            if task.complete():
                say("Nothing to run: every stage is cached.")
                return _with_summary(task, _work(task, central))
        if task.workers > 1 and any(stage.resources.gpu for stage in run.stages):
            for module in _SLOW_IMPORTS:
                importlib.import_module(module)
        result = _work(task, central)
    return _with_summary(task, result)


@one_look()
def _with_summary(task: PipelineTask, result: Any) -> Any:
    if not _failed(result) and task.complete():
        print("\n".join(summary(task.pipeline_run)))
    return result


def _work(task: PipelineTask, central: bool) -> Any:
    """Under a central scheduler, stay while other workers hold all that is left, and take over if they fail."""
    wait_seconds = 1.0
    while True:
        # The last round starts from a complete task: Luigi counts what another worker finished as not run.
        last_round = not central or task.complete()
        try:
            result = luigi_internals.schedule_and_run([task])
        except luigi.rpc.RPCError as error:
            raise PipelineError(f"the central scheduler cannot be reached ({error}); start luigid") from None
        if last_round or _failed(result):
            return result
        if not task.complete():
            time.sleep(wait_seconds)
            wait_seconds = min(1.3 * wait_seconds, _LONGEST_WAIT_SECONDS)


def _failed(result: Any) -> bool:
    return bool(result.status.name.startswith(("FAILED", "SCHEDULING")))


def _choose_scheduler(flags: Any) -> bool:
    """The local scheduler unless a central one is named. Returns whether it is."""
    config = luigi.configuration.get_config()
    named = any(getattr(flags, f"core_{key}") or config.has_option("core", key) for key in _SCHEDULER_OPTIONS)
    central = named and not flags.core_local_scheduler
    config.set("core", "local_scheduler", str(not central))
    return bool(central)
