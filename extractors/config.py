"""The `[decode]` settings, and those of the streams: `[spatial]`, `[temporal]`, `[audio]` and `[vision]`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel, Field, field_validator

from extractors.video.sampling import MAX_SHOTS, SHOT_FRAMES, SHOT_RESIZE, SHOT_SIDE, ShotSampling

# Decoding and extraction take hours, so their keys hold these numbers and not vfib's code.
# Raise one whenever a change alters what its stage stores.
DECODE_VERSION = 1
EXTRACT_VERSION = 1

SHOT_SETTINGS = ("shot_frames", "frame_seconds", "step_seconds", "crop", "max_shots")

_USER_CODE = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+")


class DecodeConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    fps: float = Field(default=2.0, gt=0, le=60)
    """Key frames per second."""
    folder_fps: float | None = Field(default=None, gt=0, le=1000)
    """The rate at which folders of frames were extracted. Unset: each of their images is a key frame."""
    frames: Literal["jpeg", "lossless"] = "jpeg"
    """How decoded frames are stored. Lossless takes about five times the space."""
    decoder: Literal["auto", "decord", "nvdec"] = "auto"
    """auto takes PyAV and, from 1 GB of video, adds NVDEC if it can. nvdec always adds it. decord is the slowest."""
    timeout_seconds: float = Field(default=60.0, gt=0, le=86400)
    """Give up on a video that yields no frame for this long."""
    keep_frames: bool = True
    """Whether decoded frames stay in the cache. If not, each shard is deleted once every stream has read it."""
    shard_clips: int = Field(default=256, ge=1)
    """Average number of clips in a shard, the unit that is stored, redone and spread over jobs."""


class StreamConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    features: Path | None = None
    """Ready features to use in place of the videos: a folder with a file for each clip, or one .npz or HDF5 file."""
    features_rate: float | None = Field(default=None, gt=0, le=100_000)
    """Vectors a second, for ready features that have one array for a whole film. Clips are then cut from it."""

    not_settable: ClassVar[tuple[str, ...]] = ()
    """The fields that have no flag, since they follow from other settings or mean nothing for this stream."""
    follows: ClassVar[Mapping[str, tuple[str, str]]] = {}
    """The fields that take the value of a method's setting, with that setting's section and key."""

    @property
    def is_asked_for(self) -> bool:
        """Whether the stream has a source. A method reads an optional view of it only then."""
        return self.features is not None

    @property
    def step_limit(self) -> int | None:
        """How many of a clip's steps a method gets. None: as many as its view says."""
        return None

    @property
    def unread(self) -> tuple[str, ...]:
        """The fields that have no effect, given the others."""
        return ()


class BackboneConfig(StreamConfig, frozen=True):
    """The settings of a stream that a backbone extracts from pictures."""

    built_in: ClassVar[tuple[str, ...]] = ("vgg19", "googlenet")
    libraries: ClassVar[tuple[str, ...]] = ("timm",)
    """Those whose networks are named as `LIBRARY/NAME`, besides Hugging Face's."""

    backbone: str
    """The network that turns pictures into features."""
    weights: str = "pretrained"
    """pretrained (downloaded once), the path of a weights file, or random (seeded; for tests and demos)."""
    size: int
    """Side in pixels at which the backbone sees a picture."""
    revision: str | None = None
    """The commit, branch or tag of an hf/ backbone. Unset: main, as it was when first fetched."""
    interpolation: Literal["card", "bilinear"] | None = None
    """How pictures are resized for a timm backbone: as its model card says, or bilinearly. Unset: card, unless only
    bilinear features are cached."""
    int8: bool = False
    """Run a transformer's linear layers in 8-bit integers: faster on a CPU, for slightly other features."""

    @field_validator("backbone")
    @classmethod
    def _known_backbone(cls, name: str) -> str:
        from_library = re.fullmatch(f"({'|'.join(['hf', *cls.libraries])})/.+", name)
        if name not in cls.built_in and not from_library and not _USER_CODE.fullmatch(name):
            choices = ", ".join([*cls.built_in, *(f"{library}/NAME" for library in cls.libraries), "hf/OWNER/NAME"])
            raise ValueError(
                f"choose {choices}, the folder of a Hugging Face model, or your own as package.module:NAME"
            )
        return name

    @property
    def is_asked_for(self) -> bool:
        return bool(self.features or self.backbone)

    @property
    def unread(self) -> tuple[str, ...]:
        if self.features:
            return tuple(key for key in type(self).model_fields if not key.startswith(("features", "max_s")))
        model = self.hugging_face_name
        applies = {
            "features_rate": False,
            "size": not model or self.sampling,
            "revision": model and not Path(model).is_absolute(),
            "interpolation": self.timm_name,
        }
        return tuple(key for key in applies if not applies[key])

    @property
    def sampling(self) -> ShotSampling | None:
        """How its shots are taken, unless as in the paper."""
        return None

    @property
    def picture_limit(self) -> int | None:
        """How many of a clip's pictures it extracts: the middle ones of that many equal stretches. None: all."""
        return None

    @property
    def weights_file(self) -> str | None:
        return None if self.weights in ("pretrained", "random") else self.weights

    @property
    def timm_name(self) -> str | None:
        return self.backbone.removeprefix("timm/") if self.backbone.startswith("timm/") else None

    @property
    def hugging_face_name(self) -> str | None:
        """`OWNER/NAME`, or a folder."""
        return self.backbone.removeprefix("hf/") if self.backbone.startswith("hf/") else None

    @property
    def is_user_code(self) -> bool:
        return bool(_USER_CODE.fullmatch(self.backbone))


class SpatialConfig(BackboneConfig, frozen=True):
    backbone: str = "vgg19"
    """vgg19, googlenet, timm/NAME, hf/OWNER/NAME or that model's folder, or your own as package.module:NAME."""
    size: int = Field(default=448, ge=32, le=1024)
    """Side in pixels at which the backbone sees a key frame."""
    max_frames: int | None = Field(default=None, ge=1)
    """Extract only this many of a clip's key frames: the middle ones of that many equal stretches. Unset: all."""

    @property
    def picture_limit(self) -> int | None:
        return self.max_frames


class TemporalConfig(BackboneConfig, frozen=True):
    built_in: ClassVar[tuple[str, ...]] = ("c3d", "flow", *BackboneConfig.built_in)
    libraries: ClassVar[tuple[str, ...]] = ("timm", "torchvision")

    backbone: str = "c3d"
    """c3d; flow, for optical flow; a video network as hf/OWNER/NAME or torchvision/NAME; or an image backbone, whose
    vectors are averaged over four frames of each shot."""
    size: int = Field(default=112, ge=32, le=1024)
    """Side in pixels at which the backbone sees a shot. Trained C3D weights need 112."""
    channel_order: Literal["rgb", "bgr"] | None = None
    """C3D's input order. Unset: that of the weights file's layout."""
    mean: tuple[float, float, float] | None = None
    """Three numbers, in that order, subtracted from C3D's 0-255 input. Unset: those of the layout."""
    pool5: Literal["pad", "ceil"] | None = None
    """C3D's last pooling pads like the PyTorch ports, or rounds up like Caffe. Unset: pad."""
    flow_per_frame: bool = False
    """Measure flow per frame, and not as a speed. A stored model that was trained so sets this itself."""
    shot_frames: int | None = Field(default=None, ge=1, le=256)
    """Frames in a shot. Unset, here and below: as the backbone's model card says, or else as in the paper (16)."""
    frame_seconds: float | None = Field(default=None, gt=0, le=600)
    """Time from one frame of a shot to the next, rounded to whole frames. In the paper, they are consecutive."""
    step_seconds: float | None = Field(default=None, gt=0, le=3600)
    """Time from the start of one shot to the next. Shots may overlap. In the paper, each starts as the last ends."""
    crop: float | None = Field(default=None, ge=0, le=1)
    """The share of a frame's shorter side that its central square keeps (paper: 0.875), or 0 for the whole frame."""
    max_shots: int | None = Field(default=None, ge=1, le=4096)
    """The most shots in a clip (paper: 10); of more, evenly spaced ones are kept. Also limits ready features."""

    @property
    def step_limit(self) -> int | None:
        return self.max_shots

    @property
    def unread(self) -> tuple[str, ...]:
        return (
            *super().unread,
            *(() if self.backbone == "c3d" else ("channel_order", "mean", "pool5")),
            *(() if self.backbone == "flow" else ("flow_per_frame",)),
        )

    @property
    def torchvision_name(self) -> str | None:
        return self.backbone.removeprefix("torchvision/") if self.backbone.startswith("torchvision/") else None

    @property
    def sampling(self) -> ShotSampling | None:
        if all(getattr(self, name) is None for name in SHOT_SETTINGS):
            return None
        return ShotSampling(
            frames=self.shot_frames or SHOT_FRAMES,
            frame_seconds=self.frame_seconds,
            step_seconds=self.step_seconds,
            size=self.size,
            crop=SHOT_SIDE / SHOT_RESIZE[1] if self.crop is None else self.crop,
            max_shots=self.max_shots or MAX_SHOTS,
        )

    @field_validator("mean", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.strip("()[]").replace(",", " ").split() if isinstance(value, str) else value


class AudioConfig(BackboneConfig, frozen=True):
    built_in: ClassVar[tuple[str, ...]] = ()
    libraries: ClassVar[tuple[str, ...]] = ()

    backbone: str = ""
    """A Whisper or wav2vec2 model, such as hf/openai/whisper-tiny, or its folder. Unset: sound is not used."""
    size: int = 0
    """Not used for sound."""
    step_seconds: float = Field(default=0.08, ge=0.02, le=30)
    """The backbone's output is averaged over steps of this length."""
    max_steps: int = Field(default=128, ge=1, le=4096)
    """The most steps in a clip. A longer clip gets longer steps."""

    @property
    def step_limit(self) -> int | None:
        return self.max_steps

    @property
    def unread(self) -> tuple[str, ...]:
        return (*super().unread, "int8")

    @field_validator("backbone")
    @classmethod
    def _known_backbone(cls, name: str) -> str:
        if name and not re.fullmatch("hf/.+", name):
            raise ValueError("choose hf/OWNER/NAME, such as hf/openai/whisper-tiny, or the folder of such a model")
        return name


class VisionConfig(BackboneConfig, frozen=True):
    """The backbone is the vision tower of the model in `[vlm]`."""

    follows: ClassVar[Mapping[str, tuple[str, str]]] = {
        "backbone": ("vlm", "model"),
        "revision": ("vlm", "revision"),
        "max_frames": ("vlm", "frames"),
    }
    not_settable = (*follows, "weights", "size", "interpolation")

    backbone: str = ""
    size: int = 0
    max_frames: int = 1
    store: bool = False
    """Run the vision tower as a stage for vlm too, as it is for vlm-lora. That pays when several runs share it."""

    @property
    def is_asked_for(self) -> bool:
        return bool(self.store or self.features)

    @property
    def picture_limit(self) -> int | None:
        return self.max_frames
