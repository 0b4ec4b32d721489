"""Models and checkpoints as safetensors files: tensors and JSON, never a pickle."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from pydantic import ValidationError
from torch import Tensor

from models.errors import ModelError
from models.networks.components import Blueprint
from models.networks.network import Network

FORMAT = 1


def write_tensors(path: Path, groups: Mapping[str, Mapping[str, Tensor]], facts: Mapping[str, Any]) -> None:
    """Named groups of tensors, and JSON. The file appears whole or not at all."""
    flat = {
        f"{group}/{name}": value.detach().cpu().clone() for group in groups for name, value in groups[group].items()
    }
    data = safetensors.torch.save(flat, {"vfib": json.dumps({"format": FORMAT, **facts})})
    temporary = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read_tensors(path: Path) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
    groups: dict[str, dict[str, Tensor]] = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})["vfib"])
            for key in file.keys():  # noqa: SIM118 - not a mapping
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key)
    except OSError:
        raise ModelError(f"{path} does not exist or cannot be read") from None
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise ModelError(f"{path} is damaged, or is not a model that vfib wrote") from None
    if facts["format"] > FORMAT:
        raise NewerFormatError(
            f"{path} has format {facts['format']}, from a newer vfib than this ({FORMAT}); upgrade vfib"
        )
    return groups, facts


class NewerFormatError(ModelError):
    """Unlike a damaged file, this one must not be replaced."""


def save_networks(path: Path, networks: Sequence[Network], **facts: Any) -> None:
    groups = {str(at): network.own_state() for at, network in enumerate(networks)}
    write_tensors(path, groups, {"members": [net.blueprint.model_dump(mode="json") for net in networks], **facts})


def load_networks(path: Path, language_model: str | None = None) -> tuple[list[Network], dict[str, Any]]:
    """The file's networks, in evaluation mode on the CPU, and its other facts.

    `language_model` says where a language model that has moved is now.
    """
    groups, facts = read_tensors(path)
    networks = []
    try:
        for at, member in enumerate(facts.pop("members")):
            blueprint = Blueprint.model_validate(member)
            if language_model and blueprint.lm:
                blueprint = blueprint.model_copy(
                    update={"lm": blueprint.lm.model_copy(update={"model": language_model})}
                )
            network = Network(blueprint)
            network.load_own_state(groups[str(at)])
            networks.append(network.eval())
    except (KeyError, ValidationError, RuntimeError) as error:
        raise ModelError(f"{path} is not a model that this vfib can load: {str(error).splitlines()[0]}") from None
    return networks, facts
