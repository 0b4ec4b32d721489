"""Sharing out cores and GPUs. The GPUs here are only names."""

import importlib.util
import tempfile
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from pipeline.launch import machine
from pipeline.runs.run import Run


@pytest.fixture
def _two_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda gpu: SimpleNamespace(uuid=gpu))


def test_workers_each_get_a_free_gpu(_two_gpus):
    with machine.claim_device("auto", workers=3) as first:
        for _ in range(2):
            with machine.claim_device("auto", workers=3) as second:
                assert (first, second) == ("cuda:0", "cuda:1")


@pytest.mark.parametrize(("decoder", "workers"), [("nvdec", {0: 6, 1: 6, None: 4}), ("auto", {None: 16})])
def test_nvdec_uses_every_gpu_and_leaves_the_spare_cores_to_decord(decoder, workers, fresh, _two_gpus, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    run = Run(fresh.settings(decode_decoder=decoder, run_device="auto", run_cores=16), "DecodeClips")
    assert Counter(run.decode._workers(None)) == workers


def test_a_job_keeps_to_the_cores_that_slurm_gave_it(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert machine.available_cores() == 1
