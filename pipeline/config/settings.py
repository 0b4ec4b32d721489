"""All settings of a run as one frozen value. What the user gave beats the preset, which beats the defaults."""

import difflib
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError, field_validator

from extractors import DecodeConfig, SpatialConfig, TemporalConfig
from manifests import BlanksConfig, DataConfig
from models import VARIANTS, LanguageModelConfig, ModelConfig, TrainConfig
from models.methods.variants import ENSEMBLE
from pipeline.config.presets import LANGUAGE_MODEL_RECIPE, PRESETS, Values
from pipeline.errors import PipelineError

StageName = Literal[
    "BuildManifest", "DecodeClips", "ExtractSpatial", "ExtractTemporal", "BuildBlanks", "Train", "Evaluate", "Report"
]
_PATHS = {"run": ("workdir", "cachedir"), "data": ("annotations", "videos")}


def _split_list(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Part(NamedTuple):
    """Part `number` of `total`, counted from 1, takes every `total`-th shard."""

    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


class RunConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    workdir: Path = Path("work")
    """Where results and, by default, the cache go."""
    cachedir: Path | None = None
    """Where the stages' outputs go; several work folders may share it. Unset: WORKDIR/cache."""
    preset: Literal["demo", "paper", "authors", "cpu", "modern"] | None = None
    """A set of defaults. Unset: demo when no data is named, and paper otherwise."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """auto, cpu, cuda or cuda:N."""
    cores: int | None = Field(default=None, ge=1)
    """CPU cores to use, shared among Luigi's workers. Unset: all that this job was given."""
    force: tuple[StageName, ...] = ()
    """Redo this stage (or several, separated by commas) and whatever consumed it."""
    retry_failed: bool = False
    """Try every failed clip again, not only those with a passing fault."""
    as_of: datetime | None = None
    """What was built after this time is not forced or retried again. Give all jobs of a batch the same. Unset: now."""
    part: Part | None = None
    """I/N: do only the I-th of N parts of DecodeClips, ExtractSpatial or ExtractTemporal, counted from 1."""

    _lists = field_validator("force", mode="before")(_split_list)

    @field_validator("part", mode="before")
    @classmethod
    def _parse_part(cls, value: Any) -> tuple[int, int] | None:
        if value is None:
            return None
        numbers = [str(number).strip() for number in (value.split("/") if isinstance(value, str) else value)]
        if len(numbers) != 2 or not all(map(str.isdecimal, numbers)) or not 1 <= int(numbers[0]) <= int(numbers[1]):
            raise ValueError("write I/N with I from 1 to N, such as 2/8")
        return int(numbers[0]), int(numbers[1])


class EvaluateConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    splits: tuple[Literal["val", "test"], ...] = Field(default=("val", "test"), min_length=1)
    """The splits to score. Use val alone while tuning."""
    compare: tuple[str, ...] = ()
    """Further variants to train and to show in the report, separated by commas."""

    _lists = field_validator("splits", "compare", mode="before")(_split_list)

    @field_validator("splits")
    @classmethod
    def _in_order(cls, splits: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(split for split in ("val", "test") if split in splits)

    @field_validator("compare")
    @classmethod
    def _known_variants(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= {*VARIANTS, ENSEMBLE}:
            raise ValueError(f"choose from {', '.join([*VARIANTS, ENSEMBLE])}")
        return names


class SlurmConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    partition: str | None = None
    """Partition of all jobs. Unset: the cluster's default."""
    gpu_partition: str | None = None
    """Partition of the jobs that use a GPU, if it is another."""
    gpus: int = Field(default=1, ge=0, le=1)
    """GPUs of an extraction, training or NVDEC job: 1, or 0 on a cluster without any."""
    cores: int = Field(default=8, ge=1)
    """CPU cores of each job."""
    memory_gb: int = Field(default=32, ge=1)
    """Memory of each job."""
    time_minutes: int = Field(default=240, ge=1)
    """Time limit of each job. One that reaches it is requeued and resumes."""
    account: str | None = None
    """The account to charge."""
    array_width: int = Field(default=16, ge=1)
    """Into how many parts, at most, each video stage is cut."""


class Settings(BaseModel, frozen=True, extra="forbid"):
    """Make one with `Settings.resolve`."""

    run: RunConfig
    data: DataConfig
    decode: DecodeConfig
    spatial: SpatialConfig
    temporal: TemporalConfig
    blanks: BlanksConfig
    model: ModelConfig
    lm: LanguageModelConfig
    train: TrainConfig
    evaluate: EvaluateConfig
    slurm: SlurmConfig
    given: Values = Field(exclude=True)
    """What was set explicitly, with absolute paths."""

    @classmethod
    def resolve(cls, **given: Mapping[str, Any]) -> "Settings":
        """For example `Settings.resolve(run={"preset": "cpu"}, train={"epochs": 3})`. Reads no luigi.cfg."""
        check_names(given)
        explicit = _with_absolute_paths(_merge(given))
        has_data = any(explicit["data"].get(key) for key in _PATHS["data"])
        name = explicit["run"].get("preset") or ("paper" if has_data else "demo")
        preset = _merge({"run": {"preset": name, "workdir": Path("work").absolute()}}, PRESETS.get(name, {}))
        variant = VARIANTS.get(_merge(preset, explicit)["model"].get("variant", ""))
        recipe = LANGUAGE_MODEL_RECIPE if variant and variant.uses_language_model else {}
        values = _merge(preset, recipe, explicit)
        values["run"]["preset"] = name
        try:
            return cls.model_validate({**values, "given": explicit})
        except ValidationError as error:
            problem = error.errors()[0]
            section, key = map(str, problem["loc"][:2])
            advice = problem["msg"].removeprefix("Value error, ")
            raise PipelineError(f"{flag(section, key)} ([{section}] {key}) is {problem['input']!r}: {advice}") from None

    def vary(self, **changes: Mapping[str, Any]) -> "Settings":
        """These settings with a few more given."""
        return Settings.resolve(**_merge(self.given, {"run": {"workdir": self.run.workdir}}, changes))

    @property
    def cachedir(self) -> Path:
        return self.run.cachedir or self.run.workdir / "cache"

    @property
    def is_demo(self) -> bool:
        return self.data.annotations is None and self.data.videos is None


SECTIONS: dict[str, Any] = {name: field.annotation for name, field in Settings.model_fields.items() if name != "given"}


def flag(section: str, key: str) -> str:
    return f"--{section}-{key}".replace("_", "-")


def check_names(given: Mapping[str, Iterable[str]], source: str = "") -> None:
    for section, keys in given.items():
        if section not in SECTIONS:
            raise PipelineError(f"{source}there is no section [{section}]; {_suggest(section, SECTIONS)}")
        known = SECTIONS[section].model_fields
        for key in keys:
            if key not in known:
                raise PipelineError(f"{source}[{section}] has no setting {key!r}; {_suggest(key, known)}")


def _suggest(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def _merge(*layers: Mapping[str, Mapping[str, Any]]) -> Values:
    return {name: {key: value for layer in layers for key, value in layer.get(name, {}).items()} for name in SECTIONS}


def _with_absolute_paths(values: Values) -> Values:
    """So that a job that starts in another folder finds the same files."""
    paths = [(section, key) for section, keys in _PATHS.items() for key in keys if values[section].get(key)]
    for stream in ("spatial", "temporal"):
        if values[stream].get("weights", "random") not in ("pretrained", "random"):
            paths.append((stream, "weights"))
    if (name := values["lm"].get("model")) and Path(name).expanduser().is_dir():
        paths.append(("lm", "model"))
    for section, key in paths:
        values[section][key] = str(Path(values[section][key]).expanduser().absolute())
    return values
