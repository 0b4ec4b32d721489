"""The `[decode]`, `[spatial]` and `[temporal]` settings."""

from typing import Literal

from pydantic import BaseModel, Field, field_validator

# Hours of work hang on these, so they are raised by hand, whenever a change alters what a stage stores.
DECODE_VERSION = 1
EXTRACT_VERSION = 1


class DecodeConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    fps: float = Field(default=2.0, gt=0, le=60)
    """Key frames per second."""
    frames: Literal["jpeg", "lossless"] = "jpeg"
    """How decoded frames are stored. Lossless takes about five times the space."""
    decoder: Literal["auto", "decord", "nvdec"] = "auto"
    """nvdec adds GPU decoders beside decord's workers. auto is decord until NVDEC has been run on a GPU."""
    timeout_seconds: float = Field(default=60.0, gt=0, le=86400)
    """Give up on a video that yields no frame for this long."""
    shard_clips: int = Field(default=256, ge=1)
    """Average number of clips in a shard, the unit that is stored, redone and spread over jobs."""


class BackboneConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    backbone: str
    weights: str = "pretrained"
    """pretrained (downloaded once), the path of a weights file, or random (seeded; for tests and demos)."""
    size: int

    @property
    def weights_file(self) -> str | None:
        return None if self.weights in ("pretrained", "random") else self.weights


class SpatialConfig(BackboneConfig, frozen=True):
    backbone: str = Field(default="vgg19", pattern=r"^(vgg19|googlenet|timm/.+)$")
    """vgg19, googlenet, or timm/NAME for any timm model."""
    size: int = Field(default=448, ge=32, le=1024)
    """Side in pixels at which the backbone sees a key frame."""


class TemporalConfig(BackboneConfig, frozen=True):
    backbone: str = Field(default="c3d", pattern=r"^(c3d|vgg19|googlenet|timm/.+)$")
    """c3d, or an image backbone, whose vectors are averaged over four frames of each shot."""
    size: int = Field(default=112, ge=32, le=1024)
    """Side in pixels at which the backbone sees a shot. Trained C3D weights need 112."""
    channel_order: Literal["rgb", "bgr"] | None = None
    """C3D's input order. Unset: that of the weights file's layout."""
    mean: tuple[float, float, float] | None = None
    """Three numbers, in that order, subtracted from C3D's 0-255 input. Unset: those of the layout."""
    pool5: Literal["pad", "ceil"] | None = None
    """C3D's last pooling pads like the PyTorch ports, or rounds up like Caffe. Unset: pad."""

    @field_validator("mean", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.strip("()[]").replace(",", " ").split() if isinstance(value, str) else value
