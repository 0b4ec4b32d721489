"""What a method is built from."""

from typing import Any, Self, TypeVar

from pydantic import BaseModel, field_validator

from models.config import ModelConfig
from models.errors import ModelError
from models.method_settings import LanguageModelConfig, MethodSettings, VisionLanguageConfig

_Settings = TypeVar("_Settings", bound=MethodSettings)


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
    channels_of_place: dict[str, tuple[int, int]] = {}
    """For some views, the range of channels that say where in the picture something happens."""
    seed: int = 0
    lm: LanguageModelConfig | None = None
    image_text: PublishedModel | None = None
    """The backbone, for a method that also embeds words with it."""
    vlm: VisionLanguageConfig | None = None
    other_settings: dict[str, dict[str, Any]] = {}
    """By section, the groups of settings that have no field of their own above."""

    @field_validator("vlm", mode="before")
    @classmethod
    def _as_it_was_stored(cls, values: object) -> object:
        """A model that was stored without this setting was shown pictures."""
        return {"as_video": False} | values if isinstance(values, dict) else values

    def settings_of(self, group: type[_Settings]) -> _Settings:
        """The values of one of the method's `settings_classes`."""
        if not self.has_settings(group):
            raise ModelError(f"{self.model.variant} reads [{group.section}]; list {group.__name__} in settings_classes")
        return group.model_validate(self.sections[group.section])

    def has_settings(self, group: type[MethodSettings]) -> bool:
        return group.section in self.sections

    @property
    def sections(self) -> dict[str, dict[str, Any]]:
        """The values of all its groups of settings."""
        return self.model_dump(include=set(_SECTIONS_WITH_FIELDS), exclude_none=True) | self.other_settings

    def with_settings(self, *groups: MethodSettings) -> Self:
        with_fields = {group.section: group for group in groups if group.section in _SECTIONS_WITH_FIELDS}
        others = {group.section: group.model_dump(mode="json") for group in groups if group.section not in with_fields}
        return self.model_copy(update=with_fields | {"other_settings": self.other_settings | others})


_SECTIONS_WITH_FIELDS = (LanguageModelConfig.section, VisionLanguageConfig.section)
