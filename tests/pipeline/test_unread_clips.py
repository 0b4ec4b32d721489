"""A run decodes and extracts only the clips that it reads. A later one adds the others, and keeps the rest."""

import numpy as np
import pytest

from extractors.stores.feature_store import FeatureStore
from pipeline import PipelineError, open_features

pytestmark = pytest.mark.slow


def clips_in(project, split):
    lines = (project.data / f"annotations/demo_{split}_FIB.csv").read_text().splitlines()
    return {line.partition("\t")[0] for line in lines}


def stored(project):
    return FeatureStore(project.stored("ExtractSpatial", "features.h5"))


def test_a_method_that_learns_nothing_leaves_the_training_clips_to_a_later_run(models, fresh, tmp_path):
    training, validation, test = (clips_in(fresh, split) for split in ("training", "val", "test"))
    whole = fresh.copy(tmp_path / "whole")
    fresh.run("Evaluate", **models, evaluate_splits="val")
    assert set(stored(fresh).clip_ids) == validation
    fresh.run(**models)
    assert (set(stored(fresh).clip_ids), fresh.metrics()["clips"]["failed"]) == (validation | test, 0)
    with pytest.raises(PipelineError, match=f"{len(training)} clips have no spatial features.* run ExtractSpatial"):
        open_features(fresh.work)

    predictions = fresh.predictions()
    assert fresh.run("ExtractSpatial", **models).keys() == {"DecodeClips", "ExtractSpatial"}
    assert (fresh.run(**models), fresh.predictions()) == ({}, predictions)
    whole.run("ExtractSpatial", **models)
    assert len(open_features(fresh.work)) == len(training | validation | test)
    for clip_id in stored(whole).clip_ids:
        np.testing.assert_allclose(stored(fresh).vectors(clip_id), stored(whole).vectors(clip_id), atol=0.02)


def test_tuning_on_validation_leaves_the_test_clips_to_a_later_run_that_trains_nothing_again(fresh, reference):
    fresh.run(evaluate_splits="val")
    assert set(stored(fresh).clip_ids) == clips_in(fresh, "training") | clips_in(fresh, "val")
    assert "Train" not in fresh.run()
    assert fresh.metrics()["clips"] == reference.metrics()["clips"]


def test_without_the_videos_a_training_is_refused_and_never_reads_zeros(models, fresh, capsys):
    fresh.run("Evaluate", **models)
    (fresh.data / "videos").rename(fresh.data / "archive")
    assert fresh.run("Evaluate", **models) == {}
    assert not fresh.tries("Train", **models | {"model_variant": "grounded"})
    assert "clips must be decoded" in capsys.readouterr().err
