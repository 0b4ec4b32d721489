"""A run decodes and extracts only the clips that it reads. A later one adds the others, and keeps the rest."""

from collections import defaultdict

import numpy as np
import pytest

from extractors.stores.feature_store import FeatureStore
from pipeline import PipelineError, open_features
from pipeline.features.extractors import PictureExtractor
from pipeline.stages.extract_features import ExtractStage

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


def test_progress_counts_only_the_clips_that_are_worked_on(fresh, capsys):
    later = len(clips_in(fresh, "test"))
    for splits, count in (("val", len(fresh.videos()) - later), ("val,test", later)):
        fresh.run("Evaluate", evaluate_splits=splits)
        said = capsys.readouterr().err
        for stage in ("DecodeClips", "ExtractSpatial", "ExtractTemporal"):
            assert f"{stage}: {count}/{count} clips" in said


def test_without_the_videos_a_training_is_refused_and_never_reads_zeros(models, fresh, capsys):
    fresh.run("Evaluate", **models)
    (fresh.data / "videos").rename(fresh.data / "archive")
    assert fresh.run("Evaluate", **models) == {}
    assert not fresh.tries("Train", **models | {"model_variant": "grounded"})
    assert "clips must be decoded" in capsys.readouterr().err


@pytest.fixture
def extracted(monkeypatch):
    """By what each extractor makes, the clips that it is given from now on."""
    given, write = defaultdict(list), PictureExtractor.write

    def note(extractor, shard):
        given[extractor.recipe.stream.name] += shard.clip_ids
        return write(extractor, shard)

    monkeypatch.setattr(PictureExtractor, "write", note)
    return given


def test_each_stream_has_only_the_clips_that_its_own_methods_read(models, smolvlm, fresh, extracted):
    training, validation = clips_in(fresh, "training"), clips_in(fresh, "val")
    both = {"model_variant": "cascade(grounded,vlm)", "vlm_model": smolvlm, "vision_store": True, "train_epochs": 0}
    fresh.run("Evaluate", **models | both, evaluate_splits="val", evaluate_text_control=False)
    assert (set(extracted["spatial"]), set(extracted["vision"])) == (training | validation, validation)


def test_more_training_clips_for_a_vision_language_model_are_added_to_those_it_had(smolvlm, fresh, extracted):
    lora = {"model_variant": "vlm-lora", "vlm_model": smolvlm, "train_epochs": 0, "evaluate_splits": "val"}
    for goal, count in (("Train", 2), ("Train", 3)):
        fresh.run(goal, **lora, vlm_training_clips=count)
        assert len(extracted["vision"]) == len(clips_in(fresh, "val")) + count
    fresh.run("ExtractVision", **lora, vlm_training_clips=3)
    assert len(extracted["vision"]) == len(clips_in(fresh, "val") | clips_in(fresh, "test")) + 3


@pytest.mark.parametrize("videos", ["there", "gone"])
def test_a_shard_that_lists_only_the_chosen_training_clips_is_copied(videos, smolvlm, fresh, extracted, monkeypatch):
    """Release 0.2.0 stored such shards."""

    def chosen(stage):
        return [[clip for clip in shard if clip.clip_id not in stage.unread] for shard in stage.decode.shards]

    lora = {"model_variant": "vlm-lora", "vlm_model": smolvlm, "vlm_training_clips": 2}
    with monkeypatch.context() as patch:
        patch.setattr(ExtractStage, "shards", property(chosen))
        fresh.run("ExtractVision", **lora)
    earlier, clip_ids = fresh.stored("ExtractVision", "features.h5"), sorted(extracted.pop("vision"))
    if videos == "gone":
        (fresh.data / "videos").rename(fresh.data / "archive")
    fresh.run("ExtractVision", **lora)
    assert len(fresh.stored("ExtractVision", "features.h5")) > len(earlier)
    found = open_features(fresh.work)
    assert (found.clip_ids, extracted["vision"]) == (clip_ids, [])
    for clip_id in clip_ids:
        ((_, tokens, _),) = found.arrays(clip_id)
        np.testing.assert_array_equal(tokens, FeatureStore(earlier).vectors(clip_id))


def test_no_clip_is_extracted_twice_when_the_shards_change_unless_that_is_forced(fresh, reference, extracted):
    fresh.run("ExtractSpatial", data_limit=3)
    assert 0 < len(extracted["spatial"]) < len(fresh.videos())
    fresh.run("ExtractSpatial")
    fresh.run("ExtractSpatial", decode_shard_clips=1000)
    found, expected = open_features(fresh.work), open_features(reference.work)
    assert sorted(extracted["spatial"]) == found.clip_ids == expected.clip_ids
    for clip_id in found.clip_ids:
        np.testing.assert_allclose(found[clip_id].spatial, expected[clip_id].spatial, atol=0.02)
    fresh.run("ExtractSpatial", decode_shard_clips=1, run_force="ExtractSpatial")
    assert len(extracted["spatial"]) == 2 * len(found)
