"""A recipe: how one stream's features are made. Their cache key covers it, and a model file holds it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from extractors.config import BackboneConfig, StreamConfig
from extractors.controls import CHANGE_PICTURES, CHANGE_SOUND, ONE_FRAME
from extractors.streams import Stream
from extractors.video.sampling import PictureKind, Sampling, SoundSampling
from pipeline.caching.atomic_files import file_digest
from pipeline.config.settings import Name, flag, names_of, settable
from pipeline.errors import PipelineError
from vfib_common.hub_files import folder_digest

LOCAL_MODEL = "hf/folder"
"""Stands for a Hugging Face model's folder, whose digest is then the revision."""
UNKNOWN_BACKBONE = "ready features"
"""Stands for the backbone of ready features that do not say how they were made."""
DECODE_KEYS = ("fps", "frames")
"""The `[decode]` settings that change features."""

PER_FRAME = "flow_per_frame"
"""In the key only where it is true, but always in `made_by` of flow. What lacks it there is from when it was."""

_NOT_COMPARED = ("ready", "code", PER_FRAME, "fast_shots", "features_rate")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Make one with `recipe_from_settings` or `Recipe.from_stored`."""

    stream: Stream
    key: Mapping[str, Any]
    """All that decides the features, wherever the files lie: a weights file or a folder is there by its digest."""
    config: StreamConfig
    """The same as it is loaded on this machine, with paths."""
    code: str | None = None
    """The digest of a user's backbone."""
    step_limit: int | None = None
    """How many of a clip's steps a method gets, if that is set."""
    fast_shots: bool = False
    """Whether stored shots were scaled by the fast path. Those of a new clip are then scaled alike."""
    asked: Mapping[str, Any] = field(default_factory=dict)
    """What the user asked for. It is stored with the features, so that a later run finds them without the weights."""

    @classmethod
    def from_stored(
        cls, stream: Stream, made_by: Mapping[str, Any], weights_file: str | None, folder: str | None, **more: Any
    ) -> "Recipe":
        """From `made_by`, and where the backbone's weights file or folder was, if it had one."""
        values = {key: made_by[key] for key in made_by.keys() & stream.config.model_fields}
        if made_by["backbone"] == UNKNOWN_BACKBONE:
            values = {key: values[key] for key in values.keys() & {"features_rate"}}
        if made_by["backbone"].startswith("timm/"):
            values.setdefault("interpolation", "bilinear")
        if made_by["backbone"] == LOCAL_MODEL:
            values |= {"backbone": f"hf/{folder or 'the folder'}", "revision": None}
        if made_by["weights"].startswith("file "):
            values["weights"] = weights_file or "the weights file"
        key = {name: value for name, value in made_by.items() if name not in ("code", PER_FRAME)}
        recipe = cls(stream=stream, key=key, config=stream.config(**values), code=made_by.get("code"), **more)
        return recipe.with_flow_per_frame() if recipe.is_flow and made_by.get(PER_FRAME, True) else recipe

    @property
    def made_by(self) -> dict[str, Any]:
        """What results and exports say about the features."""
        unit = {PER_FRAME: False} if self.is_flow and self.backbone else {}
        return {**unit, **self.key, **({"code": self.code} if self.code else {})}

    @property
    def is_flow(self) -> bool:
        return self.key["backbone"] == "flow"

    def with_flow_per_frame(self) -> "Recipe":
        return replace(self.with_config(**{PER_FRAME: True}), key={**self.key, PER_FRAME: True})

    @property
    def ready_features(self) -> Path | None:
        """Where the arrays are, if they are taken as they come."""
        return self.config.features

    @property
    def backbone(self) -> BackboneConfig | None:
        """None if the features are not made from videos."""
        is_made = not self.ready_features and self.key["backbone"] != UNKNOWN_BACKBONE
        return self.config if is_made and isinstance(self.config, BackboneConfig) else None

    @property
    def sampling(self) -> Sampling | None:
        """What is decoded for it, if not key frames and the paper's shots."""
        return SoundSampling() if self.stream.is_sound else self.backbone.sampling if self.backbone else None

    @property
    def reads_shots(self) -> bool:
        """Whether it needs the paper's shots."""
        return bool(self.backbone) and self.stream.source == PictureKind.SHOT and not self.sampling

    @property
    def weights_file(self) -> str | None:
        return self.backbone.weights_file if self.backbone else None

    @property
    def backbone_folder(self) -> str | None:
        return self.backbone.hugging_face_name if self.backbone and self.key["backbone"] == LOCAL_MODEL else None

    @property
    def settings_read(self) -> set[Name]:
        own = {(section, key) for section, key in names_of(self.stream.name) if key not in self.config.unread}
        return own.union(self.config.follows.values() if self.backbone else ())

    def is_changed_by(self, control: str, views: Collection[str]) -> bool:
        """Whether a control changes what is read through these views."""
        if self.stream.is_sound:
            return control in CHANGE_SOUND
        if control not in CHANGE_PICTURES or self.stream.source != PictureKind.KEY_FRAME:
            return control in CHANGE_PICTURES
        has_order = any(view.steps in ("vectors", "timed") for name, view in self.stream.views.items() if name in views)
        return self.key.get("max_frames") != 1 and (has_order or control == ONE_FRAME)

    def as_settings(self) -> dict[str, dict[str, Any]]:
        """By section, the settings that give this recipe. A user's code is left for the user to name."""
        fields, own = settable(self.stream.name).keys(), {}
        if self.backbone:
            own = self.backbone.model_dump(include=fields & self.backbone.model_fields_set - {"features_rate"})
            own |= {"max_frames": self.backbone.picture_limit} if "max_frames" in fields else {}
            own = {key: value for key, value in own.items() if key != "backbone" or not self.backbone.is_user_code}
        own |= dict.fromkeys(fields & {"max_shots", "max_steps"}, self.step_limit) if self.step_limit else {}
        return {self.stream.name: own, "decode": {key: self.key[key] for key in DECODE_KEYS if key in self.key}}

    def with_config(self, **changes: Any) -> "Recipe":
        """The same recipe, with its files somewhere else."""
        return replace(self, config=self.config.model_copy(update=changes))

    def check_made_like(self, trained_on: "Recipe", model: object) -> None:
        """Raise unless these features are made as those that the `model` was trained on, as far as that is known."""
        ours, theirs, name = self.key, trained_on.key, self.stream.name
        differing = [key for key in (*theirs, *ours) if key not in _NOT_COMPARED and ours.get(key) != theirs.get(key)]
        if differing and UNKNOWN_BACKBONE not in (ours["backbone"], theirs["backbone"]):
            key = differing[0]
            setting = ("decode", key) if key in DECODE_KEYS else self.config.follows.get(key, (name, key))
            raise PipelineError(
                f"{model} needs {name} features with {key} {theirs.get(key)}, not {ours.get(key)}; "
                f"check {flag(name, 'features') if self.ready_features else flag(*setting)}"
            )

    def check_can_be_made(self, model: object) -> None:
        if not (self.backbone or self.ready_features):
            raise PipelineError(
                f"{model} was trained on ready {self.stream.name} features, which vfib cannot make from videos; "
                f"pass {flag(self.stream.name, 'features')} PATH"
            )

    def check_files(self, trusted: Collection[str]) -> None:
        """Raise unless the backbone's files here are those of the key, and its code is among the `trusted` names."""
        name, backbone = self.stream.name, self.backbone
        missing = "is missing, or is not the {} that this model was trained with; pass {}"
        if (file := self.weights_file) and not (
            Path(file).is_file() and f"file {file_digest(Path(file))}" == self.key["weights"]
        ):
            raise PipelineError(f"{file} {missing.format(f'{name} weights file', flag(name, 'weights'))} FILE")
        if (folder := self.backbone_folder) and not (
            Path(folder).is_dir() and folder_digest(Path(folder)) == self.key["revision"]
        ):
            option = flag(*self.config.follows.get("backbone", (name, "backbone")))
            raise PipelineError(f"{folder} {missing.format(f'{name} backbone', option)} FOLDER")
        default = self.stream.config.model_fields.get("backbone")
        if backbone and backbone.is_user_code and backbone.backbone not in (*trusted, default and default.default):
            raise PipelineError(
                "this model needs code that is not vfib's; if you trust it, "
                f"pass {flag(name, 'backbone')} {backbone.backbone}"
            )


def random_weights_of(made_by: Mapping[str, Mapping[str, Any]]) -> str:
    """A sentence without its full stop, from each stream's `made_by`. Empty if no backbone has random weights."""
    streams = [name for name, settings in made_by.items() if settings["weights"] == "random"]
    if len(streams) == len(made_by) > 1:
        return "The backbones have random weights"
    have = "backbones have" if len(streams) > 1 else "backbone has"
    return f"The {' and '.join(streams)} {have} random weights" if streams else ""
