"""What a run would do and why, down to the changed setting. Read-only: the stages themselves decide what runs."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.caching.atomic_files import read_json_if_whole
from pipeline.caching.code_key import CodeKey
from pipeline.caching.one_look import one_look
from pipeline.caching.outputs import Output, Stored, stored_outputs
from pipeline.config.sections import shards_of
from pipeline.runs.cache_usage import entry_path
from pipeline.runs.record import recorded_runs
from pipeline.runs.run import Run
from pipeline.stages.answer_blanks import AnswerStage
from pipeline.stages.base import NEW, Goal, ManifestPendingError, Stage
from pipeline.stages.manifest_steps import TableStage
from pipeline.stages.sharded import ShardedStage

_REASONS_SHOWN = 3
# What to call a changed digest or list, whose value would tell a reader nothing.
_OPAQUE = {
    "videos": "the video files",
    "copies": "the set of videos that are copies of each other",
    "named clips": "the list of clips",
    "rows": "the table's rows",
    "components": "its components",
    "arrays": "the ready features",
    "the model file": "the model file",
    "grid": "the grid",
    "shard": "the size of its shards",
    "views": "the views that it reads",
    "template": "pipeline/report/page.html",
    "version": "its version number",
}


@dataclass(frozen=True)
class Step:
    stage: str
    action: str
    """`run` or `cached`."""
    reason: str
    detail: str = ""
    """Tells apart several stages of the same name. For Train, it is the variant."""
    shards: int | None = None
    """How many shards are to be built; None while the manifest is not known."""
    certain: bool = True
    """False if the stage may turn out to be cached once the manifest is built, or a failed clip has failed again."""
    _: KW_ONLY
    requests: int | None = None
    """The most that it will send to a server."""


@one_look()
def plan(run: Run) -> list[Step]:
    explainer = _Explainer(run)
    groups: dict[str, list[Step]] = defaultdict(list)
    for stage in (stage for stage in run.stages if not isinstance(stage, Goal)):
        step = explainer.step(stage)
        if step.action == "run" and isinstance(stage, AnswerStage):
            step = replace(step, requests=stage.count_requests())
        if isinstance(stage, TableStage):  # the steps of BuildManifest are shown as one
            groups[stage.name].append(replace(step, detail=""))
        else:
            groups[stage.id].append(step)
    return [next((step for step in steps if step.action == "run"), steps[0]) for steps in groups.values()]


@one_look()
def why_it_runs(run: Run, stage: Stage) -> str:
    """Why a stage that is about to start has to run. Outputs of this same run, such as another seed's, are ignored."""
    return _Explainer(run, built_before=run.context.as_of).step(stage).reason


class _Explainer:
    def __init__(self, run: Run, built_before: float = math.inf) -> None:
        self._built_before = built_before
        self._run, self._cachedir, self._part = run, run.settings.cachedir, run.settings.run.part
        self._last_used = _last_used(self._cachedir, run.settings.run.workdir)
        self._earlier: dict[str, list[tuple[Stored, dict[str, Any]]]] = {}
        self._doubtful: set[str] = set()
        """The ids of the stages that may turn out to be cached."""

    def step(self, stage: Stage) -> Step:
        part = self._part if stage.sharded else None
        try:
            todo, total = self._run.todo(stage, part), len(shards_of(part, len(stage.outputs)))
        except ManifestPendingError as error:
            first = not self._candidates(stage.name)
            return Step(stage.name, "run", f"{NEW}; {error}" if first else str(error), stage.description, certain=first)
        if not todo:
            unneeded = stage.deletable_files and any(output.damage() for output in stage.outputs)
            reason = f"{total} shard(s)" if stage.sharded else "up to date"
            return Step(
                stage.name,
                "cached",
                f"no stage needs its {stage.deletable_files}" if unneeded else reason,
                stage.description,
                0,
            )
        reasons = dict.fromkeys(
            why
            for index, reason in todo.items()
            for why in (self._why_new(stage.outputs[index], stage.code_key) if reason == NEW else [reason])
        )
        shown = list(reasons)[:_REASONS_SHOWN]
        text = ", ".join(shown) + (f" and {len(reasons) - len(shown)} more" if len(reasons) > len(shown) else "")
        if stage.sharded:
            text = f"{len(todo)} of {total} shards, {text}"
        pending = [upstream for upstream in stage.upstream if not self._run.complete(upstream)]
        certain = any(map(stage.staleness, todo)) or (
            not isinstance(stage, ShardedStage) and any(upstream.id not in self._doubtful for upstream in pending)
        )
        if not certain:
            self._doubtful.add(stage.id)
        return Step(stage.name, "run", text, stage.description, len(todo), certain)

    def _candidates(self, stage: str) -> list[tuple[Stored, dict[str, Any]]]:
        if stage not in self._earlier:
            self._earlier[stage] = [
                (stored, record.ingredients)
                for stored, record in stored_outputs(self._cachedir, stage)
                if not record.built_since(self._built_before)
            ]
        return self._earlier[stage]

    def _why_new(self, output: Output, code: CodeKey) -> list[str]:
        """How the output's key differs from the most similar cached output's, preferring those of the last run."""
        if output.name in self._last_used:
            return [f"{output.folder} is missing"]
        new, earlier = output.ingredients, self._candidates(output.stage)
        alike = [(stored, old) for stored, old in earlier if old.get("table") == new.get("table")]
        if new.get("clips"):
            related = [(stored, old) for stored, old in alike if not new["clips"].keys().isdisjoint(old["clips"])]
            if alike and not related:
                return [f"clip {min(new['clips'])} is new"]
            alike = related
        same_variant = [(stored, old) for stored, old in alike if _subject(old) == _subject(new)]
        ranked = [
            (stored.name not in self._last_used, list(differences(old, new, code))) for stored, old in same_variant
        ]
        return min(ranked, key=lambda pair: (pair[0], len(pair[1])))[1] if ranked else [NEW]


def _subject(ingredients: dict[str, Any]) -> object:
    """The settings that two outputs must share for one to count as an earlier version of the other."""
    settings = ingredients.get("settings", {})
    decoded = [key in settings for key in ("sound", "shot frames")]
    return [*decoded, *map(settings.get, ("variant", "split", "condition", "proposer"))]


def _last_used(cachedir: Path, workdir: Path) -> set[str]:
    runs = recorded_runs(workdir)
    entry = read_json_if_whole(entry_path(cachedir, workdir, runs[0].id)) if runs else None
    return set(entry["built"]) if entry else set()


def differences(old: dict[str, Any], new: dict[str, Any], code: CodeKey | None = None) -> Iterator[str]:
    """Describe how two keys' ingredients differ, settings first. Given the new `code`, it names the changed files."""
    for group in ("settings", "annotations", "clips", "inputs"):
        before, after = old.get(group, {}), new.get(group, {})
        for key in sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key)):
            if group == "settings" and key not in _OPAQUE:
                yield f"{key} {show(before.get(key))} -> {show(after.get(key))}"
            else:
                name = f"clip {key}" if group == "clips" else _OPAQUE.get(key, key)
                verb = "are" if group == "inputs" and name.endswith("s") else "is"
                what = f"{verb} new" if key not in before else f"{verb} gone" if key not in after else "changed"
                yield f"{name} {what}"
    if old.get("code") != new.get("code"):
        files = code.changes_since(old.get("code", {})) if code else []
        yield from (f"{name} changed" for name in (files if 0 < len(files) <= _REASONS_SHOWN else ["its code"]))
    for key in ("videos", "copies", "named clips", "views", "template", "version"):
        if old.get(key) != new.get(key):
            yield f"{_OPAQUE[key]} changed"


def show(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(show, value)) or "none"
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
