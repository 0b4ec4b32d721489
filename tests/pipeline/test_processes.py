"""Training in several processes gives the weights of one."""

import signal
import subprocess
import warnings

import psutil
import pytest
import torch

from models.learning.feature_bank import FeatureBank
from models.learning.processes import SharedGradients
from models.learning.tensor_files import read_tensors
from pipeline.caching.outputs import CHECKPOINT_PREFIX
from pipeline.launch import slurm
from pipeline.runs.run import Run
from tests.helpers.pretend_gpu import pretend_gpu
from tests.helpers.programs import wait_until
from tests.helpers.text_project import TextProject

EXACT = {"model_dropout": 0, "train_batch_size": 25, "train_learning_rate": 0.002}
"""No process draws another's dropout. A batch does not divide evenly, and the last one is short."""


def weights(project):
    newest = max(project.stored("Train", "model.safetensors"), key=lambda path: path.stat().st_mtime_ns)
    return read_tensors(newest)[0]["0"]


def trainers_of(process):
    found = (each for each in psutil.Process(process.pid).children(recursive=True) if "-u" in each.cmdline())
    return sorted(found, key=lambda each: each.pid)


@pytest.mark.slow
def test_two_processes_end_with_the_weights_of_one_also_after_one_is_killed(tmp_path, capsys):
    alone, shared = TextProject(tmp_path / "alone"), TextProject(tmp_path / "shared")
    settings = EXACT | {"train_epochs": 12}
    alone.run("Train", **settings)
    command = shared.command("Train", **settings, run_processes=2)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        wait_until(lambda: shared.stored("Train", f"{CHECKPOINT_PREFIX}*"), "the first epoch")
        trainers_of(run)[1].send_signal(signal.SIGKILL)
        assert "a training process has stopped" in run.communicate()[1]
    assert (run.returncode > 0, shared.stored("Train", "record.json")) == (True, [])
    capsys.readouterr()
    shared.run("Train", **settings, run_processes=2)
    said = capsys.readouterr().err
    assert ("resuming" in said, "2 processes, on CPUs" in said, said.count("epoch 12/12")) == (True, True, 1)
    torch.testing.assert_close(weights(shared), weights(alone), atol=1e-4, rtol=1e-3)
    assert not shared.run("Train", **settings)


@pytest.mark.slow
def test_a_vision_language_model_trains_in_two_processes_as_in_one(smolvlm, fresh):
    settings = EXACT | {"model_variant": "vlm-lora", "vlm_model": smolvlm, "train_batch_size": 7, "train_epochs": 1}
    fresh.run("Train", **settings)
    expected = weights(fresh)
    assert any(value.any() for name, value in expected.items() if "lora_B" in name)
    fresh.run("Train", **settings, run_processes=2, run_force="Train")
    torch.testing.assert_close(weights(fresh), expected, atol=2e-4, rtol=1e-3)


def test_only_a_training_asks_slurm_for_nodes_and_for_a_gpu_for_each_process(fresh):
    settings = fresh.settings(run_device="auto", run_processes=4, slurm_nodes=3)
    options = {group.stage.name: group.options for group in slurm.groups(Run(settings, "Evaluate"))}
    assert (options["Train"]["nodes"], options["Train"]["gres"]) == (3, "gpu:4")
    assert {(each.get("nodes"), each.get("gres")) for name, each in options.items() if name != "Train"} == {
        (None, "gpu:1"),
        (None, None),
    }


def test_more_processes_than_gpus_are_refused_before_any_work(fresh, capsys):
    with pretend_gpu(count=2):
        assert not fresh.tries("Train", run_device="auto", run_processes=3)
    assert "--run-processes is 3, but --run-device auto has 2 GPU(s)" in capsys.readouterr().err
    assert not fresh.stored("DecodeClips", "record.json")


def test_mixed_precision_is_used_only_if_every_process_trusts_it(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("models.learning.step.trains_in_bfloat16", lambda *_: True)
    monkeypatch.setattr("models.learning.step.sample_gradients", lambda *_, **__: None)
    monkeypatch.setattr("models.learning.step.gradient_error", lambda *_: 0.0)
    monkeypatch.setattr("models.learning.processes.gathered", lambda own: [own, False])
    project, plain = TextProject(tmp_path / "project"), TextProject(tmp_path / "plain")
    project.run("Train")
    assert "not using bfloat16 training: another process refuses it" in capsys.readouterr().err
    plain.run("Train", run_fast_paths=False)
    torch.testing.assert_close(weights(project), weights(plain))


def test_sharing_gradients_prints_no_warning(monkeypatch):
    monkeypatch.setattr("models.learning.processes.count", lambda: 2)
    layer = torch.nn.Linear(1, 1)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        with warnings.catch_warnings(action="error"):
            shared = SharedGradients(layer, layer)
        shared.call(torch.ones(1)).backward()
    finally:
        torch.distributed.destroy_process_group()
    assert layer.weight.grad.item() == 1


@pytest.mark.slow
def test_features_leave_the_devices_memory_to_a_vision_language_model(smolvlm, fresh, monkeypatch):
    """The check of its memory counts on an empty GPU."""
    preloaded, batches = [], FeatureBank.batches
    monkeypatch.setattr(FeatureBank, "batches", lambda bank, of: preloaded.append(bank.resident) or batches(bank, of))
    little = {"train_epochs": 1, "vlm_training_clips": 1, "evaluate_splits": "val", "evaluate_text_control": False}
    fresh.run("Answer", model_variant="vlm-lora", vlm_model=smolvlm, **little)
    assert set(preloaded) == {False}
