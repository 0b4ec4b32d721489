import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
import torch

from models.learning.tensor_files import read_tensors
from pipeline.launch import slurm as slurm_jobs
from tests.helpers.pretend_gpu import pretend_gpu
from tests.helpers.programs import BIN, ROOT, wait_until
from tests.helpers.project import copy_code, replace_in, run_command
from tests.helpers.slurm import cluster, slurm
from tests.helpers.text_project import TextProject
from tests.helpers.user_package import write_example
from tests.helpers.videos import write_numbered

pytestmark = pytest.mark.slow

SMALL_JOBS = {"slurm_gpus": 0, "slurm_cores": 1, "slurm_memory_gb": 1, "slurm_array_width": 2}


@pytest.fixture(scope="module")
def _cluster():
    with pytest.MonkeyPatch.context() as monkeypatch, cluster(monkeypatch):
        yield


@pytest.fixture
def paused(_cluster):
    """Jobs wait until `drain`."""
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")


def resume():
    slurm("scontrol", "update", "PartitionName=main", "State=UP")


def drain():
    resume()
    wait_until(lambda: not slurm("squeue", "--noheader"), "the jobs", 400)


def restart_soon(job):
    """Slurm would wait two minutes. It often fails to start a job again right after the requeue."""
    slurm("scontrol", "update", f"JobId={job['id']}", "StartTime=now+2")


def status(project, *more):
    return run_command([BIN / "vfib", "status", "--run-workdir", project.work, *more])


def jobs(project):
    return json.loads(status(project, "--json").stdout)


def test_after_a_cancelled_array_element_a_second_submission_sends_only_what_is_missing(
    paused, fresh, reference, tmp_path
):
    fresh.vfib("submit", **SMALL_JOBS, evaluate_shard_sentences=6)
    sent = jobs(fresh)
    assert [(job["stage"], job["part"]) for job in sent] == [
        *((stage, part) for stage in ("DecodeClips", "ExtractSpatial", "ExtractTemporal") for part in ("1/2", "2/2")),
        *(("Train (full)", ""), ("Answer (full)", "1/2"), ("Answer (full)", "2/2")),
        *(("Evaluate (full)", ""), ("Report", "")),
    ]
    assert "running or submitted" in fresh.vfib("clean", "--frames", "--yes")
    (tmp_path / "luigi.cfg").write_text("[train]\nseed = 5\n")  # too late for the jobs
    slurm("scancel", sent[5]["id"])
    drain()
    (tmp_path / "luigi.cfg").unlink()
    assert [job["state"] for job in jobs(fresh)] == ["done"] * 5 + ["cancelled", "failed", *["cancelled"] * 4]
    shown = status(fresh)
    assert shown.returncode == 1
    assert "error: ExtractTemporal is unfinished" in shown.stdout

    before = fresh.records()
    fresh.vfib("submit", **SMALL_JOBS, evaluate_shard_sentences=6)
    drain()
    assert [(job["stage"], job["part"], job["state"]) for job in jobs(fresh)] == [
        (job["stage"], job["part"], "done") for job in sent[5:]
    ]
    assert before.items() <= fresh.records().items()
    assert fresh.predictions() == reference.predictions()
    assert (fresh.results / "report.html").exists()
    assert fresh.vfib("submit", **SMALL_JOBS, evaluate_shard_sentences=6).startswith("Nothing to submit")


def test_a_job_refuses_code_that_changed_after_the_submission(paused, finished, tmp_path):
    command = [BIN / "vfib", "submit", "Train", *finished.flags(train_seed=1, **SMALL_JOBS)]
    run_command(command, env=copy_code(tmp_path / "code"), check=True)
    replace_in(tmp_path / "code/models/networks/attention.py", "torch.tanh", "torch.relu")
    drain()
    shown = status(finished)
    assert shown.returncode == 1
    assert "error: models/networks/attention.py changed since the submission" in shown.stdout


def test_jobs_run_a_users_own_code_and_refuse_it_once_it_has_changed(paused, finished, tmp_path):
    write_example(tmp_path)
    ours = {"model_variant": "mylab.methods:NearestMean", "spatial_backbone": "mylab.backbones:colour_patches"}
    command = [BIN / "vfib", "submit", "Train", *finished.flags(**ours, **SMALL_JOBS | {"slurm_array_width": 1})]
    run_command(command, check=True)
    replace_in(tmp_path / "mylab/backbones.py", "2d(4)", "2d((2, 2))")
    drain()
    assert "error: mylab/backbones.py changed since the submission" in status(finished).stdout
    run_command(command, check=True)
    drain()
    assert [job["state"] for job in jobs(finished)] == ["done", "done"]
    assert (finished.results / "model.safetensors").exists()


def test_a_preempted_job_is_requeued_resumes_and_does_not_force_again(_cluster, finished):
    resume()
    finished.vfib("submit", "Train", run_force="Train", train_epochs=300, **SMALL_JOBS)
    (job,) = jobs(finished)
    wait_until(lambda: finished.stored("Train", ".checkpoint-*"), "a first epoch")
    slurm("scancel", "--signal=USR2", job["id"])  # what Slurm sends before the time limit
    wait_until(lambda: slurm("squeue", "--noheader", "--format=%T") == "PENDING", "the requeue")
    restart_soon(job)
    drain()
    assert [job["state"] for job in jobs(finished)] == ["done"]
    assert "resuming from its checkpoint" in Path(job["log"]).read_text()


def test_a_job_that_is_preempted_while_it_decodes_loses_no_clip(_cluster, fresh):
    def workers():
        return [each for each in psutil.process_iter(["cmdline", "environ"]) if is_our_worker(each.info)]

    def is_our_worker(process):
        is_worker = "extractors.video.worker" in (process["cmdline"] or ())
        return is_worker and (process["environ"] or {}).get("SLURM_CONF") == os.environ["SLURM_CONF"]

    resume()
    long = write_numbered(fresh.videos()[0], 4000)
    for video in fresh.videos()[1:4]:
        shutil.copyfile(long, video)
    fresh.vfib("submit", "DecodeClips", **SMALL_JOBS | {"slurm_array_width": 1})
    job = jobs(fresh)[0]
    wait_until(lambda: fresh.stored("DecodeClips", ".draft-*/frames.h5"), "decoding")
    (first,) = workers()
    slurm("scontrol", "requeue", job["id"])  # as in a preemption: SIGTERM to every process, and SIGKILL much later
    wait_until(lambda: not first.is_running() or first.status() == psutil.STATUS_ZOMBIE, "the signal")
    wait_until(lambda: f"{job['id']} PENDING" in slurm("squeue", "--noheader", "--array", "--format=%i %T"), "requeue")
    restart_soon(job)
    drain()
    assert {job["state"] for job in jobs(fresh)} == {"done"}
    assert not fresh.table("failed_clips.csv")
    assert fresh.run("DecodeClips") == {}


def test_a_sweep_chooses_its_winner_in_a_job(_cluster, tmp_path):
    texts = TextProject(tmp_path / "project")
    grid = {"sweep_grid": "train.learning_rate=1e-6,0.05", "train_learning_rate": None}
    texts.vfib("submit", "Sweep", **grid, **SMALL_JOBS)
    drain()
    assert [job["state"] for job in jobs(texts)] == ["done"] * 7
    assert (texts.results / "winner.txt").read_text().strip() == "--train-learning-rate=0.05"
    assert not texts.run("Sweep", **grid)


def test_slurms_refusal_is_passed_on(_cluster, finished):
    with pytest.raises(SystemExit, match=r"(?s)Slurm refused vfib-Train.*partition.*\[slurm\]"):
        finished.vfib("submit", train_seed=1, slurm_partition="nowhere", **SMALL_JOBS)


def test_a_dry_run_shows_the_variants_side_by_side_and_writes_nothing(fresh):
    resources = {"slurm_partition": "slow", "slurm_gpu_partition": "fast", "slurm_account": "lab"}
    lines = fresh.vfib("submit", "Reproduce", "--dry-run", run_device="auto", **resources).splitlines()[2:]
    trainings = [line for line in lines if line.startswith("Train")]
    assert len(trainings) == 34
    assert not [line for line in trainings if "Train" in line[1:]]
    assert all("partition=fast account=lab gres=gpu:1" in line for line in trainings)
    (decoding,) = [line for line in lines if line.startswith("DecodeClips")]
    assert decoding.split()[1:5] == ["16", "-", "partition=slow", "account=lab"]
    assert not fresh.work.exists()


def test_the_example_script_for_other_schedulers(fresh, reference):
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    script = ["sh", ROOT / "scripts/run_part.sh", "DecodeClips"]
    parts = [subprocess.Popen([*script, str(number), "3", *fresh.flags()], env=environment) for number in (1, 2, 3)]
    assert [part.wait(300) for part in parts] == [0, 0, 0]
    assert "DecodeClips" not in fresh.run("Evaluate")
    assert fresh.predictions() == reference.predictions()


def test_a_job_that_was_given_no_gpu_leaves_those_of_its_node_alone(finished, monkeypatch):
    monkeypatch.setattr(slurm_jobs.shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm_jobs, "_take_over", lambda run: {})
    monkeypatch.setattr(
        slurm_jobs, "_sbatch", lambda _, options, calls, after: sent.extend(calls) or ["1"] * len(calls)
    )
    sent, before = [], finished.records()
    finished.vfib("submit", "Train", run_device="auto", train_seed=3, slurm_gpus=0)
    with pretend_gpu():
        sent[0]()
    (record,) = (json.loads(new) for key, new in finished.records().items() if key not in before)
    assert record["notes"]["device"] == "cpu"


def test_only_a_vision_language_model_gets_several_gpus(fresh, models, smolvlm):
    options = models | {"model_variant": "vlm", "vlm_model": smolvlm, "run_device": "auto", "slurm_gpus": 3}
    lines = fresh.vfib("submit", "--dry-run", **options).splitlines()
    asked = {line.split()[0]: line.partition("gres=")[2][:5] for line in lines if "gres=" in line}
    assert asked == {"Check": "gpu:3", "ExtractSpatial": "gpu:1", "Train": "gpu:1", "Answer": "gpu:3"}


def test_a_training_on_two_nodes_ends_with_the_weights_of_one_process(paused, tmp_path):
    alone, shared = TextProject(tmp_path / "alone"), TextProject(tmp_path / "shared")
    alone.run("Train", model_dropout=0)
    shared.vfib("submit", "Train", **SMALL_JOBS, model_dropout=0, slurm_nodes=2)
    drain()
    assert [job["state"] for job in jobs(shared)] == ["done"], status(shared).stdout
    (record,) = shared.stored("Train", "record.json")
    assert json.loads(record.read_text())["notes"]["processes"] == 2
    found, expected = (read_tensors(*each.stored("Train", "model.safetensors"))[0] for each in (shared, alone))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
