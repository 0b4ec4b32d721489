"""Every kind of stage by its name, for whoever has a name and no run: flags, tasks and `vfib clean`."""

from extractors.streams import all_streams
from pipeline.stages.answer_blanks import AnswerStage
from pipeline.stages.audit_captions import AuditStage, JudgeStage
from pipeline.stages.base import Stage
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.choose_settings import SweepStage
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.extract_features import FeaturesStage, TranscribeStage
from pipeline.stages.manifest_steps import TableStage
from pipeline.stages.train_model import TrainStage
from pipeline.stages.write_report import ReportStage

STAGE_TYPES: dict[str, type[Stage]] = {
    **{kind.name: kind for kind in (TableStage, DecodeStage)},
    **{stream.stage_name: FeaturesStage for stream in all_streams().values()},
    **{
        kind.name: kind
        for kind in (TranscribeStage, BlanksStage, TrainStage, AnswerStage, EvaluateStage, ReportStage, SweepStage)
    },
    **{kind.name: kind for kind in (JudgeStage, AuditStage)},
}
