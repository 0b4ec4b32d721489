"""The points of a sweep, from the setting `[sweep] grid`."""

import itertools
import math
import re
from typing import Any, NamedTuple

from models.methods.combination import split_names
from pipeline.config.escaping import escaped
from pipeline.config.settings import SECTIONS, Settings, check_names, flag
from pipeline.errors import PipelineError

MAX_POINTS = 256
_NO_EFFECT = ("run", "evaluate", "sweep", "slurm")
_EXAMPLE = '--sweep-grid "train.learning_rate=0.003,0.01 model.dropout=0.1,0.3"'


class Point(NamedTuple):
    values: dict[str, str]
    """By `section.key`."""
    settings: Settings

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values.items())

    @property
    def flags(self) -> list[str]:
        return [f"{flag(*name.split('.'))}={escaped(value)}" for name, value in self.values.items()]


def grid_points(settings: Settings) -> list[Point]:
    """Every combination, with the last setting changing fastest."""
    axes = _axes(settings.sweep.grid or "")
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise PipelineError(f"--sweep-grid has {count:,} points and the limit is {MAX_POINTS}; sweep in steps")
    points = []
    for chosen in itertools.product(*axes.values()):
        changes: dict[str, dict[str, Any]] = {}
        for (section, key), value in zip(axes, chosen, strict=True):
            changes.setdefault(section, {})[key] = value
        points.append(Point(dict(zip(map(".".join, axes), chosen, strict=True)), settings.vary(**changes)))
    return points


def _axes(grid: str) -> dict[tuple[str, str], list[str]]:
    """`section.key=a,b` for each, with any spacing. The items of a value that is itself a list are joined by +."""
    before, *pieces = re.split(r"(?:^|[\s;]+)-*(\w+)[.-]([\w-]+)\s*=", grid)
    if before.strip() or not pieces:
        raise PipelineError(f"Sweep needs a grid of settings, not {grid!r}; pass one like {_EXAMPLE}")
    axes: dict[tuple[str, str], list[str]] = {}
    for section, written, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        key = written.replace("-", "_")
        check_names({section: [key]}, "--sweep-grid: ")
        if section in _NO_EFFECT and (section, key) != ("run", "preset"):
            raise PipelineError(f"--sweep-grid: {section}.{key} does not change a model; leave it out")
        written_values = text.strip("; \n")
        values = split_names(written_values, ",") if "(" in text else written_values.split(",")
        values = [value.strip() for value in values]
        if (section, key) in axes or not all(values) or len(set(values)) < len(values):
            raise PipelineError(f"--sweep-grid: name {section}.{key} once, with values that differ and are not empty")
        is_list = isinstance(SECTIONS[section].model_fields[key].default, tuple) or key == "mean"
        axes[section, key] = [value.replace("+", ",") for value in values] if is_list else values
    return axes
