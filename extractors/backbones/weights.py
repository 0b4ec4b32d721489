"""Getting weights: a download, a user's file, or seeded random numbers. One never stands in for another."""

import pickle
import sys
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from extractors.config import BackboneConfig
from extractors.errors import ExtractorError
from extractors.streams import flag_of


def weights_flag(config: BackboneConfig) -> str:
    return flag_of(config, "weights")


def read_weights(config: BackboneConfig, url: str) -> dict[str, Tensor]:
    """The tensors of the configured file, or of the published one at `url`."""
    return read_file(Path(config.weights_file) if config.weights_file else _download(url, config))


def read_file(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise ExtractorError(f"the weights file {path} cannot be read: {error.strerror}") from None
    except (pickle.UnpicklingError, safetensors.SafetensorError, RuntimeError, EOFError, LookupError, ValueError):
        raise ExtractorError(
            f"{path} is damaged, or holds more than tensors; fetch it again, or save the model's state_dict() alone"
        ) from None
    state = state.get("state_dict", state) if isinstance(state, Mapping) else None
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise ExtractorError(f"{path} is not a state dict; save the model's state_dict() alone")
    return dict(state)


def load_strictly(model: nn.Module, state: Mapping[str, Tensor], config: BackboneConfig) -> None:
    """Every tensor must be there with its shape, and none besides. `model` may be on the meta device."""
    floats = {name: value.float() if value.is_floating_point() else value for name, value in state.items()}
    try:
        model.load_state_dict(floats, strict=True, assign=True)
    except RuntimeError as error:
        detail = " ".join(str(error).split("\n")[1].split())[:200]
        raise ExtractorError(
            f"{config.weights} does not hold {config.backbone} weights ({detail}); check {weights_flag(config)}"
        ) from None


def randomise(model: nn.Module) -> None:
    """He initialisation, which keeps the scale of the activations through any depth of ReLU layers."""
    model.to_empty(device="cpu")
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
        else:
            nn.init.kaiming_uniform_(parameter, nonlinearity="relu")


def _download(url: str, config: BackboneConfig) -> Path:
    """Into torch's own cache. Both publishers end the file's name with the start of its SHA-256."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        print(f"Downloading {url}", file=sys.stderr)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2], progress=True)
        except (OSError, RuntimeError, HTTPException) as error:
            raise ExtractorError(
                f"the pretrained {config.backbone} weights cannot be downloaded ({error}); fetch {url} on another "
                f"machine and pass {weights_flag(config)} FILE, or use --run-preset cpu"
            ) from None
    return path
