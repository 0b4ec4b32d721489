"""Killed jobs, full disks, damaged files and races."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import uuid

import psutil
import pytest

from pipeline import PipelineError
from pipeline.runs import building
from pipeline.runs.run import Run
from tests.helpers.programs import ROOT, obeying_permissions, wait_until
from tests.helpers.project import run_command

pytestmark = pytest.mark.slow

STEPS_PER_EPOCH = 4


def interrupt(project, function, call, signal_name, *more):
    """Run until that call has returned, and see that no process outlives the signal."""
    mark = uuid.uuid4().hex
    command = [sys.executable, "-m", "tests.helpers.interrupted", function, call, signal_name]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "VFIB_TEST_MARK": mark}
    done = run_command([*command, *project.command("RunAll", *more)[1:]], env=environment, start_new_session=True)

    def survivors():
        return [found for found in psutil.process_iter(["environ"]) if mark in (found.info["environ"] or {}).values()]

    wait_until(lambda: not survivors(), "the workers to end", 20)
    return done


def test_sigkill_in_each_stage_loses_only_the_work_in_hand(fresh, reference):
    for stage, function, call in [
        ("BuildManifest", "manifests.manifest:locate", 1),
        ("BuildBlanks", "manifests.text.blanks:_single_blanks", 1),
        ("DecodeClips", "extractors.stores.frame_store:_Writer.add", 50),
        ("ExtractSpatial", "extractors.extraction:extract_shard", 2),
        (
            "ExtractTemporal",
            "extractors.extraction:extract_shard",
            len(reference.stored("DecodeClips", "frames.h5")) + 1,
        ),
        ("Train", "models.learning.step:TrainingStep.__call__", STEPS_PER_EPOCH + 2),
        ("Answer", "models.methods.asking:ask", 2),
        ("Evaluate", "models.metrics.evaluation:score", 1),
        ("Report", "matplotlib.figure:Figure.savefig", 1),
    ]:
        before = fresh.records()
        done = interrupt(fresh, function, call, "SIGKILL")
        assert done.returncode == -signal.SIGKILL, done.stderr
        assert list(fresh.cache.glob(f"{stage}/*/.draft-*")), f"not killed inside {stage}"
        assert before.items() <= fresh.records().items()
        assert ("resuming from its checkpoint" in done.stderr) == (stage == "Answer")
    assert fresh.run() == {"Report": 1}
    assert fresh.predictions() == reference.predictions()
    assert not [*fresh.cache.glob("*/*/.draft-*"), *fresh.cache.glob("*/*/.checkpoint-*")]


@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_leaves_no_worker_and_no_traceback(workers, fresh):
    done = interrupt(fresh, "extractors.stores.frame_store:_Writer.add", 3, "SIGINT", "--workers", workers)
    assert done.returncode == 130, done.stderr
    assert "Interrupted" in done.stderr
    assert "Traceback" not in done.stderr


def test_killing_the_main_process_ends_its_workers(finished):
    command = finished.command("Train", "--workers=2", train_epochs=100_000)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as main:
        wait_until(lambda: finished.stored("Train", ".checkpoint-*"), "a first epoch")
        workers = psutil.Process(main.pid).children()
        main.kill()
    try:
        assert workers
        wait_until(lambda: not any(map(is_alive, workers)), "the workers to end", 20)
    finally:
        for worker in filter(is_alive, workers):
            worker.kill()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_read_only_cache_serves_what_it_has_and_gives_advice_for_the_rest(finished, tmp_path):
    for path in [finished.cache, *finished.cache.rglob("*")]:
        path.chmod(0o555)
    elsewhere = {"run_workdir": tmp_path / "mine", "run_cachedir": finished.cache}
    cached = run_command(obeying_permissions(finished.command(**elsewhere)))
    assert cached.returncode == 0, cached.stderr
    assert (tmp_path / "mine/results/predictions.csv").read_text() == finished.predictions()
    for top in (0o555, 0o755):  # the second is a folder that is open to all, in which another user has run before
        finished.cache.chmod(top)
        refused = run_command(obeying_permissions(finished.command(train_seed=1, **elsewhere)))
        assert refused.returncode == 1
        assert "--run-cachedir" in refused.stderr and "umask 002" in refused.stderr
        assert "Traceback" not in refused.stderr


def test_a_file_system_without_locks_gets_advice(finished, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", refuse)
    run = Run(finished.settings(train_seed=1), "Train")
    with pytest.raises(PipelineError, match=r"has no file locks .* --run-cachedir"):
        building.execute(run, run.target)


def test_a_disk_that_fills_up_gets_one_message_and_loses_nothing(fresh, reference):
    def no_file_over_20_kilobytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = run_command(fresh.command(), preexec_fn=no_file_over_20_kilobytes)
    assert done.returncode == 1
    assert "make room" in done.stderr
    assert "Traceback" not in done.stderr
    assert not fresh.stored("DecodeClips", "frames.h5")
    assert fresh.run().keys().isdisjoint({"BuildManifest", "BuildBlanks"})
    assert fresh.predictions() == reference.predictions()


@pytest.mark.parametrize(
    ("change", "what"), [({"decode_fps": 3}, "decoded frames"), ({"spatial_size": 96}, "features")]
)
def test_a_stage_that_will_not_fit_stops_before_it_starts(change, what, finished, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: psutil.disk_usage(str(path))._replace(free=1000))
    run, before = Run(finished.settings(**change), "ExtractSpatial"), finished.records()
    with pytest.raises(PipelineError, match=f"{what} need about .* --run-cachedir"):
        for stage in run.stages:
            building.execute(run, stage)
    assert finished.records() == before


def overwrite_the_end(path):
    path.write_bytes(path.read_bytes()[:-64] + bytes(range(64)))


@pytest.mark.parametrize(
    ("stage", "name", "harm", "word"),
    [
        ("ExtractSpatial", "features.h5", lambda path: os.truncate(path, 2000), "truncated"),
        ("ExtractTemporal", "features.h5", overwrite_the_end, "damaged"),
        ("Train", "model.safetensors", os.unlink, "missing"),
        ("BuildManifest", "clips.json", os.unlink, "missing"),
        ("Evaluate", "record.json", lambda path: os.truncate(path, 0), "damaged"),
    ],
)
def test_a_damaged_file_is_named_and_rebuilt(stage, name, harm, word, finished, reference, capsys):
    harm(path := finished.stored(stage, name)[0])
    assert finished.run("Evaluate")[stage] == 1
    assert f"{path} is {word}" in capsys.readouterr().err
    assert finished.predictions() == reference.predictions()


def test_a_record_from_a_newer_version_is_refused_and_left_alone(finished):
    (path,) = finished.stored("Train", "record.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    before, done = finished.records(), finished.luigi()
    assert (done.returncode, done.stderr) == (
        1,
        f"error: {path} has format 2, from a newer vfib than this (1); upgrade vfib\n",
    )
    assert finished.records() == before


def test_two_identical_runs_at_once_both_succeed_and_train_once(fresh, reference):
    runs = [
        subprocess.Popen(fresh.command(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for _ in "ab"
    ]
    printed = [run.communicate(timeout=300)[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], printed
    assert sum(line.startswith("Train") and "took" in line for line in "".join(printed).splitlines()) == 1
    assert fresh.predictions() == reference.predictions()


def test_read_only_inputs_are_left_as_they_were(fresh, reference):
    def state():
        return {path: path.stat().st_mtime_ns for path in [fresh.data, *fresh.data.rglob("*")]}

    before = state()  # root ignores the permissions, but a write would still change a time
    for path in before:
        path.chmod(0o555)
    try:
        fresh.run("Evaluate")
    finally:
        for path in before:
            path.chmod(0o755)
    assert state() == before
    assert fresh.predictions() == reference.predictions()
