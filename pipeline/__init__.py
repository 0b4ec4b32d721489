"""The Luigi tasks, their settings and their cache. Importing this loads no torch."""

from typing import TYPE_CHECKING, Any

from pipeline import command_line
from pipeline.errors import PipelineError
from pipeline.settings import Settings
from pipeline.tasks import (
    BuildBlanks,
    BuildManifest,
    DecodeClips,
    Evaluate,
    ExtractSpatial,
    ExtractTemporal,
    Report,
    Reproduce,
    RunAll,
    Train,
)

if TYPE_CHECKING:
    from pipeline.features import open_features
    from pipeline.predictor import Predictor

__all__ = [
    "BuildBlanks",
    "BuildManifest",
    "DecodeClips",
    "Evaluate",
    "ExtractSpatial",
    "ExtractTemporal",
    "PipelineError",
    "Predictor",
    "Report",
    "Reproduce",
    "RunAll",
    "Settings",
    "Train",
    "open_features",
]


def __getattr__(name: str) -> Any:
    if name == "Predictor":
        from pipeline.predictor import Predictor

        return Predictor
    if name == "open_features":
        from pipeline.features import open_features

        return open_features
    raise AttributeError(f"module 'pipeline' has no attribute {name!r}")


command_line.install_under_luigi_command()
