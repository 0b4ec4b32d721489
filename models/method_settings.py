"""Groups of settings that belong to methods. A method lists those that it reads in `settings_classes`."""

from typing import Any, ClassVar

from pydantic import BaseModel, Field


class MethodSettings(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    """Each field becomes the flag `--SECTION-FIELD`, with its docstring as the help, and is part of the key."""

    section: ClassVar[str]
    """Its name in luigi.cfg and in flags."""


class PublishedModelConfig(MethodSettings, frozen=True):
    """The settings of a pretrained model. vfib pins its revision, and fetches it before any slow work."""

    kind: ClassVar[str] = "model"
    """What messages call it."""
    flag: ClassVar[str] = "its flag"
    """The flag that names it. It follows from the section."""
    needs_processor: ClassVar[bool] = False
    """Whether it reads pictures or sound, and so has files for that beside its tokenizer's."""

    model: str
    """A Hugging Face name, or a folder."""
    revision: str | None = None
    """Its commit, branch or tag. Unset: main, as it was when first fetched."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "section" in vars(cls):
            cls.flag = f"--{cls.section}-model"


class LanguageModelConfig(PublishedModelConfig, frozen=True):
    kind = "language model"
    section = "lm"

    model: str = "FacebookAI/roberta-base"
    """The masked language model of the lm variants: a Hugging Face name, or a folder."""
    revision: str | None = None
    """Its commit, branch or tag. Unset: main, as it was when first fetched."""
    rank: int = Field(default=8, ge=1)
    """Rank of the LoRA adapters on the query and value projections."""
    dropout: bool = True
    """Whether its own dropout is on in training. Without it, a step on a CPU takes a quarter less time."""
    someone: str = Field(default="John", min_length=1)
    """What the language model reads in place of LSMDC's SOMEONE."""


class VisionLanguageConfig(PublishedModelConfig, frozen=True):
    kind = "vision-language model"
    section = "vlm"
    needs_processor = True

    model: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    """The generative vision-language model of the vlm variants: a Hugging Face name, or a folder."""
    revision: str | None = None
    """Its commit, branch or tag. Unset: main, as it was when first fetched."""
    frames: int = Field(default=1, ge=1, le=64)
    """How many key frames it sees: the middle ones of that many equal stretches of the clip."""
    as_video: bool = True
    """Whether several frames are shown as a video, if the model takes one. Otherwise they are pictures in order."""
    request: str = Field(default="Describe this video in one short sentence.", min_length=1)
    """What it is asked. A sentence is scored as its reply."""
    candidates: int = Field(default=10, ge=1, le=20)
    """How many words it judges for each blank."""
    weight: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    """How much of its log-probability of the filled sentence vlm adds to a word's score."""
    rank: int = Field(default=8, ge=1)
    """Rank of the LoRA adapters of vlm-lora, on every linear layer of its language model."""
    max_words: int = Field(default=1, ge=1, le=10)
    """Above 1, it also writes answers of its own, of up to this many words."""


class NeighboursConfig(MethodSettings, frozen=True):
    section = "neighbours"

    count: int = Field(default=50, ge=1)
    """How many of the nearest training clips the variant nearest-captions reads."""
    temperature: float = Field(default=0.1, gt=0, allow_inf_nan=False)
    """A clip whose cosine is this much lower counts for 1/e as much."""
    smoothing: float = Field(default=0.3, gt=0, allow_inf_nan=False)
    """Added to each word's ratio of frequencies, so that a word that no neighbour has stays possible."""
