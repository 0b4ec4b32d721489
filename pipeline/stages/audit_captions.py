"""JudgeCaptions and Audit: how well each caption fits its clip, and the table of them, worst first."""

from collections import defaultdict
from functools import cache, cached_property
from typing import Any, NamedTuple

from models.method_settings import LanguageModelConfig
from models.pretrained import hub
from pipeline.bundles.blueprints import empty_blueprint, key_values, settings_read_by
from pipeline.bundles.untrained import untrained_settings
from pipeline.caching.atomic_files import digest, read_json, write_both, write_json
from pipeline.caching.code_key import CodeKey
from pipeline.caching.outputs import Draft, Output
from pipeline.config.sections import Part, shards_of
from pipeline.config.settings import Settings
from pipeline.context import Context
from pipeline.errors import PipelineError
from pipeline.features.banks import Media
from pipeline.scoring.audit_table import AUDIT_FILE, ROWS_FILE, audit_rows, audit_table, is_caption, words_to_judge
from pipeline.stages.base import Resources, Stage, unfinished_upstream
from pipeline.stages.build_sentences import SentencesStage
from pipeline.stages.extract_features import FeaturesStage
from pipeline.stages.sharded import failures_in

_FILE = "judged.json"
_AT_ONCE = 64


def audit_settings(settings: Settings) -> Settings:
    """The models of `predict --zero-shot` that need no vision tower, on all rows whatever their split."""
    return untrained_settings(settings.vary(model={"variant": "grounded-zero-shot"}, data={"all_test": True}))


class _Shard(NamedTuple):
    features: int
    """The shard of features that has its clips."""
    captions: list[tuple[str, str]]
    """Each one's clip id and text."""


class JudgeStage(Stage):
    """A shard's key has only its own captions and features, so mending one caption redoes one shard."""

    name = "JudgeCaptions"
    code_roots = (__name__, "models.auditing", "pipeline.features.banks", "pipeline.scoring.audit_table")
    resources = Resources(gpu=True)
    sharded = True

    def __init__(self, context: Context, sentences: SentencesStage, features: FeaturesStage) -> None:
        self.sentences, self.features, settings = sentences, features, context.settings
        self._blueprint = empty_blueprint(settings, {features.recipe.stream.name: features.recipe})
        self.settings_read = settings_read_by(settings) - {("model", "variant")} | {("evaluate", "shard_sentences")}
        values = key_values(self._blueprint) | {"evidence_weight": settings.model.evidence_weight}
        code_key = CodeKey(self.code_roots, with_model_code=True)
        super().__init__(context, [sentences, features], {"settings": values}, code_key=code_key)

    @cached_property
    def _shards(self) -> list[_Shard]:
        self.sentences.notes()  # raises while the table is not built
        texts: dict[str, dict[str, None]] = defaultdict(dict)
        for row in filter(is_caption, self.sentences.sentences()):
            texts[row.clip_id][row.text] = None
        shards = []
        for number, clips in enumerate(self.features.shards):
            shards.append(_Shard(number, []))
            for clip in clips:
                if len(shards[-1].captions) >= self.context.settings.evaluate.shard_sentences:
                    shards.append(_Shard(number, []))
                shards[-1].captions.extend((clip.clip_id, text) for text in sorted(texts[clip.clip_id]))
        return [shard for shard in shards if shard.captions]

    @cached_property
    def outputs(self) -> list[Output]:
        def inputs(index: int) -> dict[str, Any]:
            features = [output.key for output in self.sources(index)]
            return {"inputs": {"the captions": digest(self._shards[index].captions), "the features": features}}

        return [
            Output(self.context.cachedir, self.name, self.definition | inputs(at)) for at in range(len(self._shards))
        ]

    def sources(self, index: int) -> list[Output]:
        return [self.features.outputs[self._shards[index].features]]

    def todo(self, part: Part | None = None) -> dict[int, str]:
        waiting = cache(lambda: unfinished_upstream(self))
        reasons = {index: self.staleness(index) or waiting() for index in shards_of(part, len(self.outputs))}
        return {index: reason for index, reason in reasons.items() if reason}

    def check_data(self) -> None:
        if not self._shards:
            raise PipelineError("no row is a whole caption; an audit needs sentences without blanks, or their answers")

    def prepare(self, device: str | None = None) -> None:
        from models.auditing import CaptionJudge

        hub.fetch(self._blueprint.settings_of(LanguageModelConfig))
        CaptionJudge.check(self._blueprint)

    def build(self, part: Part | None = None) -> None:
        if not (todo := [index for index in self.todo(part) if self.staleness(index)]):
            return
        from models.auditing import Caption, CaptionJudge
        from models.learning.devices import torch_threads

        captions = [caption for index in todo for caption in self._shards[index].captions]
        with (
            self.context.device() as device,
            self.context.guarding() as guard,
            torch_threads(self.context.cores),
            self.context.progress(f"{self.name} {part or ''}".strip(), len(captions), "captions") as progress,
        ):
            bank = Media({"frames": self.features.files}).open([clip_id for clip_id, _ in captions], device)
            judge = CaptionJudge(self._blueprint)
            for index in todo:
                with self.drafting(index) as draft:
                    if draft:
                        failed = {failure.clip_id for failure in failures_in(self.sources(index)[0].record())}
                        own = [pair for pair in self._shards[index].captions if pair[0] not in failed]
                        rows: list[list[Any]] = []
                        for batch in (own[at : at + _AT_ONCE] for at in range(0, len(own), _AT_ONCE)):
                            judged = judge.judge([Caption(*pair, words_to_judge(pair[1])) for pair in batch], bank)
                            rows += ([*pair, *each] for pair, each in zip(batch, judged, strict=True))
                            progress.advance(len(batch))
                        write_json(draft.folder / _FILE, {"rows": rows})
                        draft.notes.update(device=device, fast_paths=guard.notes())
            progress.skip(progress.remaining)  # those of failed clips, and what another run has done meanwhile


class AuditStage(Stage):
    name = "Audit"
    code_roots = (__name__, "pipeline.scoring.audit_table", "pipeline.caching.atomic_files")
    published_files = (AUDIT_FILE, "audit.jsonl")

    def __init__(self, context: Context, judge: JudgeStage) -> None:
        self.judge = judge
        super().__init__(context, [judge], {})

    def ingredients(self) -> dict[str, Any]:
        judged, notes = digest([output.key for output in self.judge.outputs]), self.judge.sentences.notes()
        return self.definition | {
            "inputs": {"the judgements": judged, "the rows": [notes["sentences"], notes["clips"]]}
        }

    def make(self, draft: Draft) -> None:
        judged = [row for output in self.judge.outputs for row in read_json(output.folder / _FILE)["rows"]]
        failed = {each.clip_id: each.reason for each in self.judge.features.failures()}
        rows = audit_rows(self.judge.sentences.sentences(), judged, failed)
        write_json(draft.folder / ROWS_FILE, {"rows": rows})
        write_both(draft.folder / AUDIT_FILE, *audit_table(rows, self.judge.sentences.named_clips()))
        count = sum(not row.problem for row in rows)
        others = f" The last {len(rows) - count:,} could not be judged: see the column problem." * (count < len(rows))
        draft.notes["summary"] = f"Ranked {count:,} captions, worst first. `vfib browse` shows their clips.{others}"
