"""Released names that vfib no longer uses itself, written on top of their successors. See `vfib_moves`."""

from pathlib import Path
from typing import Any, Literal

import filelock

from extractors.streams import SPATIAL, TEMPORAL, stream_with_view
from pipeline.caching.code_key import CodeKey
from pipeline.caching.locks import LOCK, prepare_cache
from pipeline.stages.catalogue import STAGE_TYPES
from pipeline.stages.extract_features import ExtractStage

StageName: Any = Literal[tuple(STAGE_TYPES)]
LOCAL_STAGES = tuple(name for name, kind in STAGE_TYPES.items() if kind.quick)


def code_digest(*roots: str) -> dict[str, str]:
    """Of every file in the packages of the `roots`, which are written `module:name`."""
    return CodeKey({root.partition(":")[0].partition(".")[0] for root in roots}).files


def registry_lock(cachedir: Path) -> filelock.BaseFileLock:
    prepare_cache(cachedir)
    return filelock.FileLock(cachedir / LOCK)


def section_of(stream: str) -> str:
    return stream_with_view(stream).name


class ExtractSpatial(ExtractStage):
    name, section, decode_settings = SPATIAL.stage_name, SPATIAL.name, {"fps", "frames"}


class ExtractTemporal(ExtractStage):
    name, section, decode_settings = TEMPORAL.stage_name, TEMPORAL.name, {"frames"}
