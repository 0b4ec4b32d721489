"""Which settings a run's stages read, so that one that was given for nothing can be named."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from extractors.config import TemporalConfig
from extractors.streams import VISION
from models.method_settings import PublishedModelConfig
from models.methods.combination import ENSEMBLE, with_proposers
from models.methods.variants import find_variant
from models.variant import SIZES
from pipeline.config.flags import values_in_file
from pipeline.config.settings import SECTIONS, Settings, settable
from pipeline.errors import PipelineError
from pipeline.stages.base import Stage
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.build_manifest import ClipsStage
from pipeline.stages.choose_settings import SweepStage
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.extract_sound import TranscribeStage
from pipeline.stages.sharded import FeaturesStage
from pipeline.stages.train_model import ModelStage
from pipeline.stages.write_report import ReportStage

Name = tuple[str, str]
"""A setting's section and key."""

_OF_SOME_STAGES = {
    *(("run", key) for key in ("processes", "retry_failed")),
    *(("data", key) for key in ("videos", "transcribe", "max_failed_fraction")),
}
_OF_C3D = ("channel_order", "mean", "pool5")


def typed_in(settings: Settings) -> list[Name]:
    """Those that were given, but not by luigi.cfg, which may describe many runs."""
    in_file = {}
    with suppress(PipelineError):  # a program need not have read that file
        in_file = values_in_file()
    given = ((section, key, value) for section, values in settings.given.items() for key, value in values.items())
    return [
        (section, key)
        for section, key, value in given
        if key not in in_file.get(section, ())
        or not str(value).endswith(str(in_file[section][key]).lstrip("~./").rstrip("/"))
    ]


def read_by(stages: Iterable[Stage]) -> set[Name]:
    always = {*_all_of("run"), *_all_of("data")} - _OF_SOME_STAGES
    return always.union(*map(_read_by_one, stages))


def _all_of(section: str, *keys: str) -> list[Name]:
    """With `keys`, only those."""
    return [(section, key) for key in keys or settable(section)]


def _read_by_one(stage: Stage) -> Iterator[Name]:
    if stage.shards_clips:
        yield from (("decode", "shard_clips"), ("data", "max_failed_fraction"))
    match stage:
        case ClipsStage():
            yield "data", "videos"
        case DecodeStage():
            yield from (*_all_of("decode"), ("run", "retry_failed"))
        case TranscribeStage():
            yield "data", "transcribe"
        case FeaturesStage():
            is_other = isinstance(stage.backbone, TemporalConfig) and stage.backbone.backbone != "c3d"
            unread = (*(_OF_C3D if is_other else ()), *(["features_rate"] if stage.backbone else []))
            yield from (name for name in _all_of(stage.section) if name[1] not in unread)
            yield from [("vlm", "training_clips")] if stage.stream is VISION and stage.backbone else []
        case BlanksStage():
            yield from _all_of("blanks", "mode", "min_count")
            yield from [] if stage.detail else [("blanks", "show_other_answers")]
            yield from [("data", "videos")] if stage.context.settings.data.only_present else []
            yield from [] if stage.context.settings.data.annotations else [("data", "videos")]
        case ModelStage():
            yield from _read_by_copy(stage) if stage.is_copy else _read_by_training(stage)
        case EvaluateStage():
            yield from (*_all_of("evaluate", "splits", "controls", "shard_sentences"), ("model", "variant"))
            yield from [("model", "members")] if stage.settings.model.variant == ENSEMBLE else []
            yield from [("cascade", "candidates")] if any(cascade for _, cascade in with_proposers(stage.tree)) else []
        case ReportStage():
            yield from _all_of("evaluate", "compare", "by", "paper_column")
        case SweepStage():
            yield "sweep", "grid"


def _read_by_training(stage: ModelStage) -> Iterator[Name]:
    variant = find_variant(stage.variants[0])
    names = [*_all_of("model", *variant.model_settings, "variant"), *(_all_of("train") if variant.learns else ())]
    names += (name for group in variant.settings for name in _all_of(group.section))
    names += [("run", "processes")] if stage.trains_in_processes else []
    unread = {
        *variant.unread_settings,
        *([] if stage.settings.model.tuned_stages else ["train.backbone_learning_rate"]),
    }
    return (name for name in names if ".".join(name) not in unread)


def _read_by_copy(stage: ModelStage) -> Iterator[Name]:
    """A file brings its own settings. Those that must agree with it are read, and so are the places of its models."""
    yield from _all_of("model", "file", "variant", "members", "tuned_stages", *SIZES)
    for group in (group for name in stage.variants for group in find_variant(name).settings):
        places = ["model"] if issubclass(SECTIONS[group.section], PublishedModelConfig) else []
        yield from ((group.section, key) for key in (*places, *group.not_in_key, *group.need_trust))
