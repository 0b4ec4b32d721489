"""What a run says at its end."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Any

from models.methods.combination import Combination
from pipeline.caching.atomic_files import read_json
from pipeline.caching.one_look import one_look
from pipeline.features.recipe import random_weights_of
from pipeline.runs.cache_usage import leases, registered_runs
from pipeline.runs.record import recorded_runs
from pipeline.runs.results import FAILED_FILE, RESULT_FILES, shown_in
from pipeline.runs.results_link import folder_of, is_linked, link_of
from pipeline.runs.run import Run
from pipeline.scoring.prediction_table import scored_splits
from pipeline.stages.base import Stage
from pipeline.stages.choose_settings import FLAGS_FILE, SweepStage
from pipeline.stages.evaluate_model import EvaluateStage

_GROUPS_SHOWN = 20


@one_look()
def summary(run: Run) -> list[str]:
    """The last lines of a run."""
    if run.settings.run.part:
        return [f"{run.goal} part {run.settings.run.part} is done."]
    link = folder_of(run) if _overlaps_another_run(run) else shown_in(run)
    lines = _sweep_lines(run.sweep) if run.sweep else _accuracy_lines(run)
    lines += [run.audit.output.notes["summary"]] if run.audit and run.uses(run.audit) else []
    if run.settings.evaluate.by and run.goal in ("RunAll", "Reproduce", "Report"):
        lines += _breakdown_lines(link / "breakdown.csv", run.main.detail)
    if main := run.sweep.winner.in_full if run.sweep else run.main if run.evaluations and run.uses(run.main) else None:
        lines += _judgement_lines(main)
    if said := random_weights_of(
        {each.recipe.stream.name: each.recipe.key for each in run.all_features if run.uses(each)}
    ):
        lines.append(f"{said}: this shows that the pipeline works, not how good the method is.")
    if failures := run.failures():
        lines.append(f"{len(failures):,} of {len(run.all_clips()):,} clips failed: see {link / FAILED_FILE}")
    lines += _where_the_report_is(run)
    if run.goal not in ("RunAll", "Reproduce") and not run.target.published_files:
        own = [stage for stage in run.stages if stage.name == run.goal]
        return [*lines, f"{run.goal} is done, in run {run.id}. Its files:", *(f"  {_files_of(each)}" for each in own)]
    files = [name for name in RESULT_FILES[1:] if (link / name).exists() and not name.endswith(".jsonl")]
    lines.append(f"Results in {link}: {', '.join(files)} (run {run.settings.run.name or run.id})")
    return [*lines, f"Report: {link / 'report.html'}"] if "report.html" in files else lines


def _overlaps_another_run(run: Run) -> bool:
    """Whether another run has been at work at the same time, so that either may end up with the link."""
    others = (each for each in recorded_runs(run.settings.run.workdir) if each.id != run.id)
    is_running = {*leases(run.settings.cachedir).values()} - {None, run.id}
    in_this_folder = is_running & registered_runs(run.settings.cachedir, run.settings.run.workdir)
    return bool(in_this_folder) or any(each.asked > run.context.as_of for each in others)


def _where_the_report_is(run: Run) -> list[str]:
    link = link_of(run)
    if not is_linked(run):
        return [f"{link} still shows run {link.resolve().name}."]
    reported = (each.id for each in recorded_runs(link.parent) if "report.html" in each.copies)
    if not (link / "report.html").exists() and (last := next(reported, None)):
        return [f"The last report is that of another run: {link.parent / 'runs' / last / 'report.html'}"]
    return []


def _files_of(stage: Stage) -> str:
    if not stage.outputs:
        return f"{stage.label} has none"
    first = stage.outputs[0]
    names = sorted({name.partition("/")[0] for name in record.files}) if (record := first.record()) else []
    more = f" and {len(stage.outputs) - 1:,} more shards beside it" if len(stage.outputs) > 1 else ""
    return f"{first.folder}{more}: {', '.join(names)}"


def _accuracy_lines(run: Run) -> list[str]:
    evaluations = list({each.id: each for each in run.evaluations if run.uses(each)}.values())
    width = max((len(stage.detail) for stage in evaluations), default=0)
    lines: list[str] = []
    for stage in evaluations:
        metrics = read_json(stage.output.folder / "metrics.json")
        splits = [split for split in ("val", "test") if split in metrics]
        if run.goal == "Reproduce":
            splits = [split for split in splits if metrics[split]["accuracy"] is not None][-1:]
        lines += (f"{stage.detail:{width}}  {split:4}  {describe_scores(metrics[split])}" for split in splits)
        for split in splits:
            controls = metrics[split].get("controls", {})
            lines += (f"{stage.detail:{width}}  {split:4}  {name}: {_control(controls[name])}" for name in controls)
            idle = metrics[split].get("idle_controls", ())
            lines += (f"{stage.detail:{width}}  {split:4}  {name}: changes nothing that it reads" for name in idle)
        lines += (
            f"No epoch of {model.detail} was better on validation than the untrained start, which is what was scored."
            for model in stage.all_models
            if (history := model.output.notes["history"])[1:] and history[0].get("kept")
        )
        if isinstance(stage.tree, Combination) and len(set(metrics["weights"])) > 1:
            shares = zip(stage.tree.parts, metrics["weights"], strict=True)
            lines.append("Weights: " + ", ".join(f"{part.name} {weight:.2f}" for part, weight in shares) + ".")
        if not metrics["calibrated"] and stage.gives_probabilities:
            lines.append(
                f"The probabilities of {stage.detail} were not fitted to this data, since it has no validation split."
            )
    return lines


def _judgement_lines(main: EvaluateStage) -> list[str]:
    """What the accuracy rests on, and the verdict."""
    from pipeline.scoring.verdict import Verdict

    metrics, lines = read_json(main.output.folder / "metrics.json"), []
    if share := main.blanks.output.notes.get("share_of_words"):
        lines.append(
            f"The blanks are {share:.0%} of the test captions' words. The others are function words, or rare in "
            "training (--blanks-min-count)."
        )
    scored = scored_splits(metrics)
    for split in (split for split in scored if "seen_clips" in metrics[split]):
        seen, unseen = metrics[split]["seen_clips"], metrics[split]["unseen"]
        named = "; ".join(f"{clip_id} {how}" for clip_id, how in list(seen.items())[:3])
        rest = (
            f"On the other {unseen['blanks']:,} blanks the accuracy is {unseen['accuracy']:.3f}"
            if unseen["blanks"]
            else "No other clip is left"
        )
        found = f"{len(seen):,} {split} clips are in an earlier split too ({named}; all are in metrics.json)"
        lines.append(f"warning: {found}. {rest}.")
    return [*lines, *(verdict.text for split in scored[-1:] if (verdict := Verdict.of(metrics[split])))]


def describe_scores(scores: dict[str, Any]) -> str:
    if scores["accuracy"] is None:
        return f"{scores['blanks']:,} predictions, and no accuracy: it has no answers"
    spread = f" ± {scores['accuracy_std']:.3f} ({len(scores['accuracies'])} seeds)" if "accuracy_std" in scores else ""
    text = f"accuracy {scores['accuracy']:.3f}{spread}" + (f"  top-5 {scores['top5']:.3f}" if "top5" in scores else "")
    if "token_f1" in scores:
        text += f"  exact match {scores['exact_match']:.3f}  token F1 {scores['token_f1']:.3f}"
    if scores.get("shuffled_accuracy") is not None:
        text += f"  with shuffled videos {scores['shuffled_accuracy']:.3f}"
    if "chance" in scores:
        count = scores["blanks_with_choices"]
        text += f"  chance {scores['chance']:.3f}" + (f" on the {count:,} with choices" * (count < scores["blanks"]))
    return text + _replies(scores, "replies") + _replies(scores, "shuffled_replies")


def _replies(scores: dict[str, Any], name: str) -> str:
    counts = ", ".join(f"{count:,} {problem}" for problem, count in scores.get(name, {}).items())
    return f"  {name.replace('_', ' ')}: {counts}" if counts else ""


def _control(scores: dict[str, Any]) -> str:
    from pipeline.scoring.paired import describe_control

    return describe_control(scores) + _replies(scores, "replies")


def _sweep_lines(sweep: SweepStage) -> list[str]:
    labels, folder = [each.point.label for each in sweep.candidates], sweep.output.folder
    width = max(map(len, labels))
    lines = [
        f"{label:{width}}  val   {val.get('problem') or describe_scores(val)}"
        for label, val in zip(labels, sweep.output.notes["scores"], strict=True)
    ]
    lines.append(f"The best on validation: {(folder / FLAGS_FILE).read_text(encoding='utf-8').strip()}")
    if test := read_json(folder / "metrics.json").get("test"):
        lines.append(f"{sweep.winner.point.label:{width}}  test  {describe_scores(test)}")
    return lines


def _breakdown_lines(path: Path, variant: str) -> list[str]:
    by_column = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in (row for row in csv.DictReader(file) if row["variant"] == variant):
            by_column[row["column"]].append(
                f"{row['value'] or '(empty)'} {float(row['accuracy']):.3f} ({row['blanks']})"
            )
    return [
        f"{variant} by {column}: {', '.join(groups[:_GROUPS_SHOWN])}{', ...' if len(groups) > _GROUPS_SHOWN else ''}"
        for column, groups in by_column.items()
    ]
