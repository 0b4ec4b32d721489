"""Choices for each row, predictions made elsewhere, exported blanks, and asking many rows."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pipeline import Predictor
from pipeline.cli import main
from tests.helpers.project import vfib
from tests.helpers.text_project import TextProject


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def printed_despite_errors(capsys, match, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit, match=match):
        main(list(map(str, arguments)))
    return rows_of(capsys.readouterr().out)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """With ids and a column's name that a spreadsheet would take for formulas."""
    project = TextProject(tmp_path_factory.mktemp("scored") / "project")
    project.manifest.write_text(
        project.manifest.read_text().replace("\nclip", "\n-clip").replace("Kind of", "=Kind of")
    )
    project.run("Evaluate", run_name="ours")
    return project


def theirs(scored, change=lambda rows: rows, name="theirs.jsonl"):
    """The test predictions of the run, as someone else's file."""
    own = map(json.loads, (scored.results / "predictions.jsonl").read_text().splitlines())
    rows = [{key: row[key] for key in ("clip_id", "sentence", "prediction")} for row in own if row["split"] == "test"]
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in change(rows)))
    return [name, "--run-workdir", scored.work, "--json"]


def test_a_file_scores_as_the_run_does_however_it_is_worded(scored):
    def wordy(rows):
        return [row | {"prediction": row["sentence"].replace("_____", row["prediction"].upper())} for row in rows]

    own = [scored.results / "predictions.csv", "--run-workdir", scored.work, "--json"]
    for arguments in (own, theirs(scored, wordy)):
        found = json.loads(vfib("score", *arguments))
        assert (found["accuracy"], found["blanks"], found["missing"]) == (scored.metrics()["test"]["accuracy"], 40, [])
    assert json.loads(vfib("score", *own, "--split", "val"))["accuracy"] == scored.metrics()["val"]["accuracy"]


def test_missing_rows_count_as_wrong_and_are_named_also_in_a_comparison(scored, capsys):
    arguments = theirs(scored, lambda rows: [row for row in rows if row["clip_id"] != "-clip80"])
    lost = sum(int(row["correct"]) for row in scored.table("predictions.csv") if row["clip_id"] == "'-clip80")
    found = json.loads(vfib("score", *arguments))
    assert found["accuracy"] == pytest.approx(scored.metrics()["test"]["accuracy"] - lost / 40)
    assert ([each["clip_id"] for each in found["missing"]], "of -clip80" in capsys.readouterr().err) == (
        ["-clip80"] * 2,
        True,
    )
    compared = json.loads(vfib("compare", "ours", *arguments))
    assert (compared["difference"], lost > 0) == (pytest.approx(lost / 40), True)
    assert {each["clip_id"] for each in compared["disagreements"]} == {"-clip80"}
    assert json.loads(vfib("compare", arguments[0], *arguments))["difference"] == 0
    assert "'=Kind of thing" in scored.table("predictions.csv")[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [*rows, rows[0], rows[0]], "line 42 is for the same blank as theirs.jsonl line 1"),
        (lambda rows: [rows[0] | {"clip_id": "nowhere"}], "line 1: run ours has no clip nowhere"),
        (lambda rows: [rows[0] | {"sentence": "A _____."}], "has no such blank as 'A _____.' of -clip80"),
        (lambda rows: [{"clip_id": "-clip80", "sentence": "The sky is _____."}], "line 1 has no prediction"),
        (lambda rows: [{"id": 1}], "needs the columns clip_id"),
        (lambda rows: [], "has no row for a test or val blank"),
    ],
)
def test_rows_that_match_nothing_or_twice_are_refused(change, message, scored):
    with pytest.raises(SystemExit, match=message):
        vfib("score", *theirs(scored, change))


def test_exported_blanks_are_a_manifest_with_one_row_for_a_question(scored, tmp_path):
    vfib("export", "blanks", "all.csv", "--run-workdir", scored.work)
    rows, asked = rows_of(Path("all.csv").read_text()), {}
    for row in rows_of(scored.manifest.read_text()):
        asked.setdefault((row["video"], row["sentence"]), set()).add(row["answer"])
    found = {(row["video"][1:], row["sentence"]): {row["answer"], row["accepted"]} - {""} for row in rows}
    assert (found, len(rows), any(row["accepted"] for row in rows)) == (asked, len(asked), True)
    again = TextProject(tmp_path / "again")
    again.run("BuildBlanks", data_annotations="all.csv")
    vfib("export", "blanks", "again.csv", "--run-workdir", again.work)
    assert Path("again.csv").read_text() == Path("all.csv").read_text()
    with pytest.raises(SystemExit, match="has not been evaluated"):
        vfib("export", "blanks", "hard.csv", "--hard", "--run-workdir", again.work)


def test_hard_blanks_are_those_that_the_control_gets_wrong(reference, capsys):
    project = reference.copy("project")
    with pytest.raises(SystemExit, match="run it with --evaluate-compare text"):
        vfib("export", "blanks", "hard.jsonl", "--hard", "--run-workdir", project.work)
    project.run(evaluate_compare="text")
    vfib("export", "blanks", "hard.jsonl", "--hard", "--run-workdir", project.work)
    control, said = project.table("predictions/text.csv"), capsys.readouterr().err
    wrong = {(row["clip_id"], row["sentence"], row["answer"]) for row in control if row["correct"] == "0"}
    rows = map(json.loads, Path("hard.jsonl").read_text().splitlines())
    assert {(row["clip_id"], row["sentence"], row["answer"]) for row in rows} == wrong
    assert f"{len(control) - len(wrong)} are dropped since text gets them right" in said
    assert "biased against text" in said


@pytest.mark.parametrize("variant", ["text", "lm-zero-shot", "cascade(text,lm-zero-shot)"])
def test_choices_limit_every_methods_answer_in_evaluate_and_predict(variant, language_model, tmp_path):
    project = TextProject(tmp_path / "project")
    header, *rows = project.manifest.read_text().splitlines()
    own = [f"{row},{row.split(',')[3]}|Zebra|left" if at % 2 else f"{row}," for at, row in enumerate(rows)]
    project.manifest.write_text("\n".join([f"{header},choices", *own]))
    project.run("Evaluate", model_variant=variant, lm_model=language_model)
    table, test = project.table("predictions.csv"), project.metrics()["test"]
    assert all(set(row["top5"].split()) == {row["answer"], "zebra", "left"} for row in table if row["choices"])
    assert not any("zebra" in row["top5"] for row in table if not row["choices"])
    assert (test["chance"], test["blanks_with_choices"]) == (pytest.approx(1 / 3), 20)
    Path("asked.csv").write_text(
        "video,sentence,choices\nc,The sky is _____.,\"['red', 'gru\u0308n']\"\nc,The sky is _____.,\n"
    )
    limited, free = rows_of(vfib("predict", "asked.csv", "--run-workdir", project.work))
    assert (set(limited["top5"].split()), len(free["top5"].split())) == ({"red", "grün"}, 4)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("A _____.,dog,cat|cow", "'dog' is not among the choices"),
        ('A _____.,dog,"dog,cat"', "only one choice"),
        ("A dog.,,dog|cat", "exactly one blank"),
    ],
)
def test_choices_that_cannot_be_meant_are_refused(row, message, tmp_path, capsys):
    project = TextProject(tmp_path / "project")
    project.manifest.write_text(f"video,sentence,answer,choices\nc,{row}\n")
    assert not project.tries("BuildBlanks")
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_folder_gets_a_row_for_each_video_as_it_goes(reference, monkeypatch, capsys):
    monkeypatch.setattr("pipeline.inference.predictor._VIDEOS_AT_ONCE", 2)
    Path("clips/more").mkdir(parents=True)
    asked = ["predict", "clips", "The _____ moves.", "--run-workdir", reference.work]
    with pytest.raises(SystemExit, match="holds no videos and no frames"):
        vfib(*asked[:3], "--run-workdir", "none")  # before any model is loaded
    for video, name in zip(reference.videos(), ("a.avi", "more/c.avi"), strict=False):
        shutil.copy(video, Path("clips", name))
    Path("clips/b.mp4").write_text("damaged")
    so_far, fill = [], Predictor._fill
    monkeypatch.setattr(Predictor, "_fill", lambda *given: so_far.append(capsys.readouterr().out) or fill(*given))
    with pytest.raises(SystemExit, match="1 of 3 rows have no answer"):
        main(list(map(str, asked)))
    rows = rows_of("".join([*so_far, capsys.readouterr().out]))
    assert [(row["video"], bool(row["error"])) for row in rows] == [
        ("a.avi", False),
        ("b.mp4", True),
        ("more/c.avi", False),
    ]
    assert "a.avi" in so_far[1]
    assert rows[2]["top5"].split() == Predictor.load(reference.work).fill("clips/more/c.avi", asked[2])[0].words


def test_one_bad_row_costs_one_row(language_model, tmp_path, capsys):
    project = TextProject(tmp_path / "project")
    Path("features").mkdir()
    for at in range(100):
        np.save(f"features/clip{at}.npy", np.full((2, 4), at % 7 + 1.0))
    ready = {"spatial_features": "features", "temporal_features": "features"}
    project.run("Train", **ready, model_variant="lm", lm_model=language_model, train_epochs=0)
    np.save("features/clip1.npy", np.full((2, 4), np.nan))
    sentences = ["The sky is _____."] * 2 + [
        "_____" + " a" * 999,
        "_____" + " a" * 900,
        "No blank.",
        "The _____ is red.",
    ]
    Path("asked.csv").write_text(
        "video,sentence\n" + "".join(f"clip{at},{text}\n" for at, text in enumerate(sentences))
    )
    asked = [
        "predict",
        "asked.csv",
        "--run-workdir",
        project.work,
        "--spatial-features=features",
        "--temporal-features=features",
    ]
    rows = printed_despite_errors(capsys, "4 of 6 rows have no answer, such as asked.csv line 3", *asked)
    assert [bool(row["prediction"]) for row in rows] == [True, False, False, False, False, True]
    for row, cause in zip(rows[1:], ("NaN", "characters", "tokens", "no blank"), strict=False):
        assert cause in row["error"]
