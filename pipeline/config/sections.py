"""The sections of the settings that belong to the pipeline itself: `[run]`, `[evaluate]`, `[sweep]` and `[slurm]`."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, field_validator

from models.methods.combination import check_variant_name, split_names


def _split_list(value: object) -> object:
    return split_names(value) if isinstance(value, str) else value


class Part(NamedTuple):
    """Part `number` of `total`, counted from 1, takes every `total`-th shard."""

    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def shards_of(part: Part | None, count: int) -> range:
    """Which of `count` shards belong to the part. Without a part, all do."""
    return range(part.number - 1, count, part.total) if part else range(count)


class RunConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    workdir: Path = Path("work")
    """Where results and, by default, the cache go."""
    name: str | None = None
    """A name for this run, which `vfib` commands take as --run. It passes to the last run that was given it."""
    cachedir: Path | None = None
    """Where the stages' outputs go; several work folders may share it. Unset: WORKDIR/cache."""
    preset: (
        Literal["demo", "paper", "authors", "cpu", "grounded", "best", "large", "untrained", "modern", "motion"] | None
    ) = None
    """A set of defaults. Unset: demo when no data is named, and paper otherwise."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """auto, cpu, cuda, cuda:N or mps."""
    fast_paths: bool = True
    """Use lower precision and other shortcuts where they agree with plain float32 code. See `vfib doctor`."""
    cores: int | None = Field(default=None, ge=1)
    """CPU cores to use, shared among Luigi's workers. Unset: all that this job was given."""
    processes: int = Field(default=1, ge=1, le=64)
    """Train in this many processes on each machine, which share every batch. Each takes a GPU, or part of the cores."""
    force: tuple[str, ...] = ()
    """Redo this stage, such as Train (or several, separated by commas), and whatever consumed it."""
    retry_failed: bool = False
    """Try every failed clip again, not only those with a temporary fault."""
    as_of: datetime | None = None
    """What was built after this time is not forced or retried again. Give all jobs of a batch the same. Unset: now."""
    part: Part | None = None
    """I/N: do only the I-th of N parts of DecodeClips, ExtractSpatial, ExtractTemporal or Answer, counted from 1."""

    _lists = field_validator("force", mode="before")(_split_list)

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w[\w.+=-]{0,79}", name):
            raise ValueError("use up to 80 letters, digits and _ . + = -, and begin with a letter or digit")
        return name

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
    text_control: bool = True
    """Also score each method that reads video without it, unless that costs requests. The verdict needs this."""
    controls: tuple[Literal["reversed", "shuffled-order", "one-frame", "muted", "choice-order"], ...] = ()
    """Also score the model with each clip, or the order of its choices, changed in these ways. Use commas."""
    by: tuple[str, ...] = ()
    """Break the report's accuracy down by these, separated by commas: columns of the manifest, or part_of_speech."""
    paper_column: bool | None = None
    """Whether the report's tables show the paper's figures. Unset: only on LSMDC."""
    shard_sentences: int = Field(default=256, ge=1)
    """Sentences in a shard of stored answers, or of an audit. A killed job loses no more than one shard."""

    _lists = field_validator("splits", "compare", "controls", mode="before")(_split_list)

    @field_validator("by", mode="before")
    @classmethod
    def _split_at_commas(cls, value: object) -> object:
        """A column's name may have spaces."""
        return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value

    @field_validator("splits")
    @classmethod
    def _in_order(cls, splits: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(split for split in ("val", "test") if split in splits)

    @field_validator("controls")
    @classmethod
    def _each_once(cls, controls: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(controls))

    @field_validator("compare")
    @classmethod
    def _known_variants(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(check_variant_name, names))


class SweepConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    grid: str | None = None
    """What the task Sweep tries, such as "train.learning_rate=0.003,0.01 model.dropout=0.1,0.3"."""


class SlurmConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    partition: str | None = None
    """Partition of all jobs. Unset: the cluster's default."""
    gpu_partition: str | None = None
    """Partition of the jobs that use a GPU, if it is another."""
    gpus: int = Field(default=1, ge=0)
    """GPUs of a job that uses one. 0 keeps all jobs on the CPU. Only a large vision-language model gets more than 1."""
    nodes: int = Field(default=1, ge=1)
    """Nodes of a training job. Each runs --run-processes processes, and has a GPU for each."""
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
