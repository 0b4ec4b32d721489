"""--decode-keep-frames false."""

import numpy as np
import pytest

from pipeline import open_features
from pipeline.launch import slurm
from pipeline.runs.run import Run
from pipeline.stages.decode_clips import DecodeStage

pytestmark = pytest.mark.slow
DROP = {"decode_keep_frames": False}


def test_keys_features_and_answers_are_those_of_kept_frames(fresh, reference):
    fresh.run(**DROP)
    assert not fresh.stored("DecodeClips", "frames.h5")
    for stage in ("ExtractSpatial", "ExtractTemporal", "Train"):
        assert [path.parent.name for path in fresh.stored(stage, "record.json")] == [
            path.parent.name for path in reference.stored(stage, "record.json")
        ]
    ours, theirs = open_features(fresh.work), open_features(reference.work)
    for clip_id in theirs.clip_ids:
        np.testing.assert_allclose(ours[clip_id].spatial, theirs[clip_id].spatial, atol=0.02)
        np.testing.assert_allclose(ours[clip_id].temporal, theirs[clip_id].temporal, atol=0.02)
    assert fresh.run(**DROP) == fresh.run() == {}


def test_only_a_few_shards_are_on_the_disk_and_a_stopped_run_leaves_none_behind(fresh, monkeypatch):
    on_disk, drop, flags = [], DecodeStage.drop_if_temporary, DROP | {"decode_shard_clips": 1}

    def counting(stage, index):
        on_disk.append(len(fresh.stored("DecodeClips", "frames.h5")))
        if len(on_disk) == 5:
            raise OSError("the job was stopped")
        drop(stage, index)

    monkeypatch.setattr(DecodeStage, "drop_if_temporary", counting)
    assert not fresh.tries("Train", **flags)
    fresh.run("Train", **flags)
    assert (max(on_disk) <= 4 < len(fresh.videos()), fresh.stored("DecodeClips", "frames.h5")) == (True, [])


def test_frames_that_were_kept_before_stay(finished):
    kept = finished.stored("DecodeClips", "frames.h5")
    assert finished.run("ExtractSpatial", **DROP, spatial_size=32).keys() == {"ExtractSpatial"}
    assert finished.stored("DecodeClips", "frames.h5") == kept != []


def test_frames_stay_for_a_method_that_reads_them_and_the_run_says_so(fresh, capsys):
    fresh.run("Train", **DROP, model_tuned_stages=1, train_epochs=0)
    assert (
        "Not using --decode-keep-frames false: the frames of DecodeClips stay, since Train" in capsys.readouterr().err
    )
    assert fresh.stored("DecodeClips", "frames.h5")


def test_on_slurm_one_array_with_a_gpu_decodes_and_extracts(fresh):
    fresh.run("BuildBlanks")
    decoding, training, *_ = slurm.groups(Run(fresh.settings(**DROP, run_device="auto"), "RunAll"))
    assert (decoding.stage.name, decoding.options["gres"], training.stage.name) == ("DecodeClips", "gpu:1", "Train")
    assert training.after == [decoding.stage]


def test_on_slurm_a_first_job_checks_that_a_large_model_fits(fresh, smolvlm):
    settings = fresh.settings(model_variant="vlm-lora", vlm_model=smolvlm, run_device="auto", slurm_gpus=4)
    check, decoding, *_ = slurm.groups(Run(settings, "RunAll"))
    assert (check.stage.name, check.options["gres"], decoding.after) == ("Check", "gpu:4", [check.stage])
