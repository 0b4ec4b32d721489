"""A project as release 0.1.0 left it: seven clips, its work folder, its exported model and its predictions."""

import csv
import shutil
import tarfile

import pytest

from pipeline import Predictor, open_features
from tests.helpers.programs import ROOT
from tests.helpers.project import Project


class Released(Project):
    def given(self, **changes):
        return super().given(spatial_backbone="timm/test_byobnet", **changes)  # its card says bicubic


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ROOT / "tests/stored/1/project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Released(tmp_path / "project")


def interpolation(project):
    return open_features(project.work).made_by["spatial"].get("interpolation")


@pytest.mark.parametrize("source", ["model.safetensors", "work"])
def test_its_model_gives_the_same_answers(source, released):
    predictor = Predictor.load(released.root / source, device="cpu")
    rows = list(csv.DictReader((released.root / "predictions.csv").read_text().splitlines()))[::6]
    for row in rows:
        video = next(path for path in released.videos() if path.stem == row["clip_id"])
        (answer,) = predictor.fill(video, row["sentence"])
        assert answer.words == row["top5"].split()
        assert answer.probabilities[0] == pytest.approx(float(row["probability"]), abs=1e-4)


@pytest.mark.parametrize("videos", ["there", "gone"])
def test_nothing_is_decoded_or_extracted_again(videos, released, capsys):
    changes = {}
    if videos == "gone":
        shutil.rmtree(released.data / "videos")
        changes = {"data_videos": None}
    assert set(released.run(**changes)) == {"BuildManifest", "BuildBlanks", "Train", "Evaluate", "Report"}
    assert "warning" not in capsys.readouterr().err
    assert released.run(**changes) == {}


def test_its_features_stay_bilinear_and_only_new_keys_follow_the_card(released):
    assert set(released.run("ExtractSpatial", run_force="ExtractSpatial")) == {"BuildManifest", "ExtractSpatial"}
    assert released.run("ExtractSpatial") == {}
    assert interpolation(released) is None
    bilinear = open_features(released.work)[0].spatial
    assert set(released.run("ExtractSpatial", spatial_interpolation="card")) == {"ExtractSpatial"}
    assert (open_features(released.work)[0].spatial != bilinear).any()
    released.run("ExtractSpatial", spatial_size=32)
    assert interpolation(released) == "card"


def test_asking_for_bilinear_once_does_not_change_a_new_folders_default(finished):
    finished.run("ExtractSpatial", spatial_interpolation="bilinear")
    assert finished.run("ExtractSpatial") == {}
    assert interpolation(finished) == "card"
