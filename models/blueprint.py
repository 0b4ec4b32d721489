"""What a method is built from."""

from pydantic import BaseModel

from models.config import LanguageModelConfig, ModelConfig, VisionLanguageConfig


class PublishedModel(BaseModel, frozen=True):
    name: str
    """On huggingface.co, or a folder."""
    revision: str | None = None


class Blueprint(BaseModel, frozen=True):
    """Everything but the weights that is needed to build a method again."""

    model: ModelConfig
    words: tuple[str, ...]
    """The vocabulary of the training sentences."""
    answers: tuple[str, ...]
    """The answers of the training blanks."""
    widths: dict[str, int] = {}
    """The number of channels of each view."""
    seed: int = 0
    lm: LanguageModelConfig | None = None
    image_text: PublishedModel | None = None
    """The spatial backbone, for a method that also embeds words with it."""
    vlm: VisionLanguageConfig | None = None
