"""What `vfib predict` does with each flag of a setting. It takes them all, so that a run's flags can be pasted."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

from extractors.streams import all_streams
from pipeline.config import flags
from pipeline.config.settings import SECTIONS, Settings, flag, method_sections
from pipeline.progress import say
from pipeline.runs.recorded import Wanted

_USED = {
    *(("run", key) for key in ("workdir", "cachedir", "device", "fast_paths")),
    *(("decode", "folder_fps"), ("model", "file")),
    *((stream, key) for stream in all_streams() for key in ("features", "features_rate")),
    *((section, key) for section in method_sections() for key in SECTIONS[section].not_in_key),
}
_BACKBONE_PLACES = {("data", "transcribe"), *((name, key) for name in all_streams() for key in ("backbone", "weights"))}
FOR_MANIFESTS = [("data", key) for key in ("videos", "encoding", "columns")]
_DECIDING_SECTIONS = ("model", "train", "blanks", "cascade", *all_streams())
_DECIDING_KEYS = (("run", "preset"), ("decode", "fps"), ("decode", "frames"), ("data", "transcribe"))


def given_flags(options: argparse.Namespace, settings: Settings) -> Wanted:
    """Those on the command line that predicting has no use for itself. luigi.cfg describes runs, and is left out."""
    values = settings.model_dump(mode="json")
    given = (each for each in flags.options() if getattr(options, f"{each.section}_{each.key}", None) is not None)
    found = {(each.section, each.key): values.get(each.section, {}).get(each.key) for each in given}
    return {name: value for name, value in found.items() if name not in _USED and not _is_place(name, value)}


def _is_place(name: tuple[str, str], value: Any) -> bool:
    """Whether it is a path that says where a model's files are now."""
    is_model = name in _BACKBONE_PLACES or (name[0] in method_sections() and name[1] == "model")
    return is_model and Path(str(value).removeprefix("hf/")).is_absolute()


def deciding(given: Wanted) -> Wanted:
    """Those that make one trained model differ from another."""
    sections = (*_DECIDING_SECTIONS, *method_sections())
    return {name: value for name, value in given.items() if name[0] in sections or name in _DECIDING_KEYS}


def say_unused(given: Wanted, used: Collection[tuple[str, str]]) -> None:
    if unused := [flag(*name) for name in given if name not in used]:
        say(f"Not using {', '.join(unused)}: this model answers as it is.")
