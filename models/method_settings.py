"""Groups of settings that belong to methods. A method lists those that it reads in `settings_classes`."""

import json
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator

from models.errors import ModelError


class MethodSettings(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    """Each field becomes the flag `--SECTION-FIELD`, with its docstring as the help, and is part of the key."""

    section: ClassVar[str]
    """Its name in luigi.cfg and in flags."""
    not_in_key: ClassVar[tuple[str, ...]] = ()
    """The fields that change no result. A stored model takes them from the run that uses it."""
    need_trust: ClassVar[tuple[str, ...]] = ()
    """The fields that say where data goes. A model file is used only if the user gives these values again."""


class PublishedModelConfig(MethodSettings, frozen=True):
    """The settings of a pretrained model. vfib pins its revision, and fetches it before any slow work."""

    kind: ClassVar[str] = "model"
    """What messages call it."""
    flag: ClassVar[str] = "its flag"
    """The flag that names it. It follows from the section."""
    multilingual: ClassVar[str] = ""
    """A model of this kind to suggest for a sentence in a language that this one does not know."""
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
    multilingual = "FacebookAI/xlm-roberta-base"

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
    preamble: str = ""
    """Text that it reads before each sentence, such as a few examples of their style."""


class VisionLanguageConfig(PublishedModelConfig, frozen=True):
    kind = "vision-language model"
    section = "vlm"
    multilingual = "Qwen/Qwen3-VL-2B-Instruct"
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
    temperature: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    """What vlm divides its scores by to get probabilities. A validation split corrects it."""
    new_words: bool = False
    """Whether vlm-lora also proposes words that are not among the training answers."""
    rank: int = Field(default=8, ge=1)
    """Rank of the LoRA adapters of vlm-lora, on every linear layer of its language model."""
    training_clips: int | None = Field(default=None, ge=1)
    """vlm-lora learns from only this many training clips, and the vision tower skips the others. Unset: all."""
    max_words: int = Field(default=1, ge=1, le=10)
    """Above 1, it also writes answers of its own, of up to this many words."""


class ChatConfig(MethodSettings, frozen=True):
    section = "chat"
    not_in_key = ("key_variable", "concurrency", "timeout_seconds", "retries")
    need_trust = ("url",)

    url: str | None = None
    """The address of a server with the OpenAI chat protocol, ending in /v1."""
    key_variable: str | None = Field(default=None, pattern=r"^[A-Za-z_]\w{0,63}$")
    """The environment variable with the server's key. Unset: OPENAI_API_KEY, which goes to another machine only over
    https."""
    model: str | None = None
    """The model's name on that server."""
    frames: int = Field(default=4, ge=1, le=64)
    """How many key frames it is sent: the middle ones of that many equal stretches of the clip."""
    fps: float | None = Field(default=None, gt=0, le=60)
    """Send this many frames for each second of the clip, up to --chat-frames. Unset: always that many."""
    request: str = "Fill in the blank in this sentence about the video. Reply with only the missing word."
    """What stands before the sentence. This default is reworded for questions, choices and phrases."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The longest reply, thoughts included. Unset: the server's own limit."""
    options: str = "{}"
    """More fields for each request, as JSON. null leaves one out, as in {"temperature": null}."""
    concurrency: int = Field(default=8, ge=1, le=256)
    """How many requests are open at once."""
    timeout_seconds: float = Field(default=120.0, gt=0, le=86400)
    """How long to wait for one reply."""
    retries: int = Field(default=5, ge=0, le=100)
    """How often a failed request is tried again, each time after a longer wait."""

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if "@" in url or "?" in url:  # the message for a ValueError would repeat the value
            raise ModelError("--chat-url may hold no password and no query; put the key in OPENAI_API_KEY")
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write the whole address, such as http://localhost:8000/v1")
        return parts.geturl().rstrip("/").removesuffix("/chat/completions")

    @field_validator("options")
    @classmethod
    def _json_object(cls, text: str) -> str:
        options = json.loads(text)
        if not isinstance(options, dict) or options.keys() & {"model", "messages", "stream"}:
            raise ValueError('write a JSON object without model, messages and stream, such as {"seed": 1}')
        return json.dumps(options, sort_keys=True)
