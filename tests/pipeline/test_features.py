"""Features for other programs."""

import csv
import json
from urllib.parse import unquote

import h5py
import numpy as np
import pytest
import torch

import pipeline
from pipeline.inference.feature_export import file_name
from tests.helpers.project import NUM_CLIPS


def test_features_serve_a_data_loader_with_workers(reference):
    features = pipeline.open_features(reference.work)
    clip = features[reference.videos()[0].stem]
    assert (clip.spatial.shape[0], clip.temporal.shape[0], clip.num_shots) == (4, 10, 2)
    assert clip.temporal.any(axis=1).tolist() == [True] * 2 + [False] * 8
    batches = list(torch.utils.data.DataLoader(features, batch_size=4, num_workers=2))
    assert [clip_id for batch in batches for clip_id in batch.clip_id] == [path.stem for path in reference.videos()]
    np.testing.assert_array_equal(batches[0].spatial[0], clip.spatial)
    with pytest.raises(KeyError, match="has no features"):
        features["absent"]


def test_both_exports_hold_the_features_their_times_and_what_made_them(reference, tmp_path):
    reference.vfib("export", "features", "all.h5")
    reference.vfib("export", "features", "arrays")
    clip = pipeline.open_features(reference.work)[3]
    with h5py.File(tmp_path / "all.h5") as file:
        assert len(file) == NUM_CLIPS
        np.testing.assert_array_equal(file[clip.clip_id]["spatial"], clip.spatial)
        assert file[clip.clip_id]["frames_times"][:].tolist() == [0, 0.5, 1]
        assert json.loads(file.attrs["made_by"])["spatial"]["weights"] == "random"
    np.testing.assert_array_equal(np.load(tmp_path / f"arrays/temporal/{clip.clip_id}.npy"), clip.temporal[:2])
    rows = csv.DictReader((tmp_path / "arrays/times.csv").read_text().splitlines())
    assert [row["seconds"] for row in rows if row["file"] == f"temporal/{clip.clip_id}.npy"] == ["0.0", "0.667"]
    with pytest.raises(SystemExit, match="--overwrite"):
        reference.vfib("export", "features", "all.h5")


@pytest.mark.parametrize("clip_id", ["../up", "a/b", "..", "50%2F", "café 1@0.000-2.000"])
def test_an_id_becomes_one_harmless_name(clip_id):
    name = file_name(clip_id)
    assert "/" not in name
    assert not name.startswith(".")
    assert unquote(name) == clip_id


def test_a_folder_without_annotations_can_be_extracted_but_not_trained_on(fresh):
    fresh.run("ExtractTemporal", data_annotations=None, data_limit=3)
    features = pipeline.open_features(fresh.work)
    assert (len(features), features[0].num_shots, features[0].spatial.size) == (3, 2, 0)
    with pytest.raises(pipeline.PipelineError, match="needs sentences"):
        fresh.run(data_annotations=None)


def test_overwriting_an_export_leaves_none_of_its_files_and_all_of_the_users(finished, tmp_path):
    def listed(folder):
        return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}

    finished.vfib("export", "features", "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    finished.run("ExtractTemporal", data_limit=6)
    finished.vfib("export", "features", "clean")
    finished.vfib("export", "features", "out", "--overwrite")
    assert listed(tmp_path / "out") == listed(tmp_path / "clean") | {"notes.txt"}
    (tmp_path / "out/temporal/mine.npy").write_text("mine")
    with pytest.raises(SystemExit, match=r"mine\.npy is not part of a finished export"):
        finished.vfib("export", "features", "out", "--overwrite")
