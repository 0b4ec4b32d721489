"""A method says what it needs, and the pipeline knows it by nothing else."""

import json
from unittest.mock import ANY

import pytest

from pipeline import PipelineError, Predictor, Settings
from pipeline.config.presets import PRESETS
from pipeline.launch import slurm
from pipeline.runs.run import Run
from tests.helpers.programs import BIN, ROOT
from tests.helpers.project import copy_code, replace_in, run_command, vfib
from tests.helpers.text_project import TextProject

COPY = "mylab.rescoring:Rescoring"
OWN_SETTINGS = """
class JudgeSettings(VisionLanguageConfig, frozen=True):
    section = "judge"

    sharpness: float = 1.0
    "Multiplies the scores."


class Rescoring("""


@pytest.fixture
def copy_of_vlm(user_code):
    """vfib's own file, but for a section of its own with one more setting."""
    source = (ROOT / "models/methods/rescoring.py").read_text()
    head, body = source.split("\nclass Rescoring(")
    body = body.replace("VisionLanguageConfig", "JudgeSettings")
    assert "/ self._config.temperature" in body
    body = body.replace("/ self._config.temperature", "* self._config.sharpness / self._config.temperature")
    user_code({"mylab/__init__.py": "", "mylab/rescoring.py": head + OWN_SETTINGS + body})


@pytest.mark.slow
def test_a_copy_of_vlm_in_a_users_package_works_as_the_built_in_one(copy_of_vlm, models, smolvlm, fresh, tmp_path):
    fresh.run(**models | {"model_variant": "vlm", "vlm_model": smolvlm})
    expected = fresh.predictions(), fresh.metrics()
    expected[1]["val"]["verdict"] = expected[1]["test"]["verdict"] = ANY  # it names the variant
    own = models | {"model_variant": COPY, "judge_model": smolvlm}
    assert fresh.run(**own, train_seeds="3,4")["Train"] == 1
    assert fresh.predictions() == expected[0]
    assert fresh.metrics() == expected[1] | {"variant": COPY, "method": COPY}
    jobs = slurm.groups(Run(fresh.settings(**own, judge_frames=2, slurm_gpus=2, run_device="auto"), "Answer"))
    assert jobs[-2].options["gres"] == "gpu:2"

    done = fresh.luigi("Evaluate", "--judge-weight", "40", **own)
    assert done.returncode == 0, done.stderr
    assert "judge.weight 1 -> 40" in done.stderr
    assert fresh.predictions() != expected[0]

    row, moved = fresh.table("predictions.csv")[-1], tmp_path / "moved"
    moved.symlink_to(smolvlm)
    asked = ["predict", next(path for path in fresh.videos() if path.stem == row["clip_id"]), row["sentence"], "--json"]
    exported = ["--model", fresh.results / "model.safetensors", "--model-variant", COPY, "--judge-model", moved]
    (guesses,) = json.loads(vfib(*asked, *exported))["blanks"]
    assert [guess["word"] for guess in guesses] == row["top5"].split()
    assert guesses[0]["probability"] == pytest.approx(float(row["probability"]), abs=1e-3)

    asked += ["--zero-shot", "--spatial-backbone", models["spatial_backbone"], "--lm-model", models["lm_model"]]
    built_in = vfib(*asked, "--model-variant=vlm", "--vlm-model", smolvlm)
    asked += [f"--judge-{key}={value}" for key, value in PRESETS["untrained"]["vlm"].items()]
    assert vfib(*asked, "--model-variant", COPY, "--judge-model", smolvlm) == built_in
    assert vfib(*asked, "--model-variant", COPY, "--judge-model", smolvlm, "--judge-sharpness=40") != built_in


def test_its_pretrained_model_is_checked_before_any_slow_work(copy_of_vlm, models, fresh, capsys):
    assert not fresh.tries(**models | {"model_variant": COPY, "judge_model": models["lm_model"]})
    assert "--judge-model must be a generative vision-language model" in capsys.readouterr().err
    assert not fresh.stored("DecodeClips", "record.json")


FAVOURITE = """
from models import Method, MethodSettings, Rankings

class Taste(MethodSettings):
    section = "{section}"
    word: str
    "What it always says."
    sureness: float = 0.5

class Favourite(Method):
    learns = False
    settings_classes = {classes}

    def answer(self, questions, bank):
        taste = self.blueprint.settings_of(Taste)
        return Rankings.from_probabilities([{{taste.word: taste.sureness}}] * len(questions))
"""


@pytest.mark.slow
def test_a_methods_settings_come_from_luigi_cfg_a_flag_or_a_grid(user_code, tmp_path):
    user_code({"favourite.py": FAVOURITE.format(section="taste", classes="(Taste,)")})
    project, own = TextProject(tmp_path / "project"), {"model_variant": None}
    (tmp_path / "luigi.cfg").write_text("[model]\nvariant = favourite:Favourite\n[taste]\nword = red\n")
    assert project.luigi("Evaluate", "--taste-sureness=0.9", **own).returncode == 0
    assert {row["prediction"] for row in project.table("predictions.csv")} == {"red"}
    assert "What it always says." in project.luigi("Evaluate", "--help", **own).stdout
    project.run("Sweep", model_variant="favourite:Favourite", sweep_grid="taste.word=purple,blue")
    assert (project.results / "winner.txt").read_text() == "--taste-word=blue\n"
    with pytest.raises(PipelineError, match=r"--taste-word .* has no default; set it"):
        project.run(model_variant="favourite:Favourite")
    with pytest.raises(PipelineError, match=r"--taste-sureness .* is 'very'"):
        project.settings(model_variant="favourite:Favourite", taste_word="red", taste_sureness="very")


@pytest.mark.parametrize(
    ("section", "classes", "message"),
    [
        ("train", "(Taste,)", r"cannot have the section \[train\]"),
        ("core", "(Taste,)", r"cannot have the section \[core\]"),
        ("my_taste", "(Taste,)", "lower-case letters and digits"),
        ("taste", "Taste", "must be a tuple"),
    ],
)
def test_a_wrong_declaration_is_explained(section, classes, message, user_code):
    user_code({"favourite.py": FAVOURITE.format(section=section, classes=classes)})
    with pytest.raises(Exception, match=message):
        Settings.resolve(model={"variant": "favourite:Favourite"})


@pytest.mark.slow
def test_an_edit_to_one_method_retrains_only_that_method(models, smolvlm, fresh, tmp_path):
    own = models | {"vlm_model": smolvlm, "evaluate_compare": "text,bilstm,vlm", "evaluate_splits": "val"}
    fresh.run(**own)
    environment = copy_code(code := tmp_path / "code")

    def retrained():
        done = run_command([BIN / "vfib", "plan", "--json", *fresh.flags(**own)], env=environment, check=True)
        return {
            step["detail"] for step in json.loads(done.stdout) if (step["stage"], step["action"]) == ("Train", "run")
        }

    replace_in(code / "models/methods/variants.py", '    "random":', '    "new": Variant("New", None),\n    "random":')
    replace_in(code / "models/methods/rescoring.py", "_SPARE_WORDS = 2", "_SPARE_WORDS = 3")
    assert retrained() == {"vlm"}
    replace_in(code / "models/networks/baselines.py", "import torch\n", "import torch\nEDITED = 1\n")
    replace_in(code / "models/pretrained/text_tower.py", "a video of", "a photo of")
    assert retrained() == {"vlm", "bilstm", "grounded-zero-shot"}


@pytest.mark.slow
def test_a_first_member_that_does_not_learn_leaves_the_seeds_apart(language_model, tmp_path, capsys):
    project = TextProject(tmp_path / "project")
    own = {"lm_model": language_model, "model_variant": "ensemble", "model_members": "lm-zero-shot,text"}
    built = project.run(**own, train_seeds="0,1,2", evaluate_compare="lm-zero-shot,text")
    assert (project.metrics()["seeds"], built["Train"], built["BuildBlanks"]) == ([0, 1, 2], 4, 1)
    assert capsys.readouterr().err.count("BuildBlanks: ") == 1
    assert {row["train_seed"] for row in project.table("predictions.csv")} == {"0", "1", "2"}
    assert json.loads(project.vfib("compare", "ensemble", "text", "--json"))["blanks"] == 40


def test_lm_zero_shot_needs_no_training_split(language_model, tmp_path):
    project = TextProject(tmp_path / "project")
    project.run(model_variant="lm-zero-shot", lm_model=language_model, data_all_test=True)
    assert (project.metrics()["test"]["blanks"], project.metrics()["calibrated"]) == (200, False)
    row = project.table("predictions.csv")[0]
    (answer,) = Predictor.load(project.work).fill("no video is read", row["sentence"])
    assert answer.words == row["top5"].split()


def test_blanks_that_were_built_for_no_training_still_stop_a_training(language_model, tmp_path, capsys):
    project = TextProject(tmp_path / "project")
    project.run(model_variant="lm-zero-shot", lm_model=language_model, data_all_test=True)
    assert not project.tries(data_all_test=True)
    assert "the train split has no blanks" in capsys.readouterr().err


@pytest.mark.slow
def test_vlm_rescores_a_trained_method(models, smolvlm, fresh):
    fresh.run(**models | {"model_variant": "cascade(text,vlm)", "vlm_model": smolvlm}, evaluate_compare="text")
    rows = fresh.table("predictions.csv")
    video = next(path for path in fresh.videos() if path.stem == rows[-1]["clip_id"])
    (answer,) = Predictor.load(fresh.results / "model.safetensors").fill(video, rows[-1]["sentence"])
    assert answer.words == rows[-1]["top5"].split()
    assert [row["top5"] for row in rows] != [row["top5"] for row in fresh.table("predictions/text.csv")]
