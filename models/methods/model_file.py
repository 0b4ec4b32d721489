"""A model on disk: one method, or the members of a combination, with what they learnt."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from models.blueprint import Blueprint
from models.errors import ModelError
from models.learning.tensor_files import read_tensors, write_tensors
from models.method_settings import LanguageModelConfig, PublishedModelConfig, VisionLanguageConfig
from models.methods.base import Method, naming_faults
from models.methods.variants import find_variant, is_user_code, untrusted_flags

_NO_EXTRAS: dict[str, Any] = {"temperature": 1.0, "calibrated": True, "arrays": [], "values": {}}
"""What is stored of a member besides its blueprint and its tensors. A network has none of it."""


def build_method(blueprint: Blueprint) -> Method:
    """The blueprint's variant, untrained."""
    with naming_faults(blueprint.model.variant):
        return find_variant(blueprint.model.variant).method_class(blueprint)


def save_methods(path: Path, methods: Sequence[Method], **metadata: Any) -> None:
    groups, extras = {}, []
    for at, method in enumerate(methods):
        state = method.state()
        arrays = [name for name, value in state.items() if isinstance(value, np.ndarray)]
        try:
            tensors = {name: torch.from_numpy(state[name].copy()) for name in arrays}
            tensors |= {name: value for name, value in state.items() if isinstance(value, Tensor)}
            values = json.loads(json.dumps({name: value for name, value in state.items() if name not in tensors}))
        except TypeError as error:
            raise ModelError(
                f"the state of {method.blueprint.model.variant} cannot be stored ({error}); "
                "each of its values must be a tensor, an array of numbers, or something that JSON can hold"
            ) from None
        groups[str(at)] = tensors
        extras.append(
            {"temperature": method.temperature, "calibrated": method.calibrated, "arrays": arrays, "values": values}
        )
    members = [method.blueprint.model_dump(mode="json", exclude={"model": {"file"}}) for method in methods]
    write_tensors(path, groups, metadata | {"members": members, "extras": extras})


def load_methods(
    path: Path,
    language_model: str | None = None,
    *,
    trusted: Collection[str] = (),
    vision_language_model: str | None = None,
    moved: Mapping[str, str] | None = None,
    unkeyed: Mapping[str, Mapping[str, Any]] | None = None,
) -> tuple[list[Method], dict[str, Any]]:
    """The file's methods, on the CPU, and its other metadata.

    `moved` says by section where a pretrained model is now; `language_model` and `vision_language_model` are short
    for two of its entries. A `package.module:NAME` that the file names is imported only if it is `trusted`, and the
    same holds for an address that data goes to. `unkeyed` has, by section, today's values of what is `not_in_key`.
    """
    groups, metadata = read_tensors(path)
    try:
        stored = [(Blueprint.model_validate(member), extras) for member, extras in _pop_members(metadata)]
    except (KeyError, ValidationError) as error:
        raise _unloadable(path, error) from None
    names = list(
        dict.fromkeys(blueprint.model.variant for blueprint, _ in stored if is_user_code(blueprint.model.variant))
    )
    if any(name not in trusted for name in names):
        option = "--model-variant" if len(stored) == 1 else "--model-members"
        raise ModelError(f"{path} needs code that is not vfib's; if you trust it, pass {option} {','.join(names)}")
    for blueprint, _ in stored:
        if asked := untrusted_flags(blueprint, trusted):
            raise ModelError(f"{path} sends your data to a server; if you trust that, pass {asked}")
    places = {LanguageModelConfig.section: language_model, VisionLanguageConfig.section: vision_language_model}
    methods = []
    for at, (blueprint, extras) in enumerate(stored):
        tensors = groups.get(str(at), {})
        try:
            method = build_method(_for_this_machine(blueprint, places | dict(moved or {}), unkeyed or {}))
            method.load_state(tensors | {name: tensors[name].numpy() for name in extras["arrays"]} | extras["values"])
        except (KeyError, RuntimeError, ValidationError) as error:
            raise _unloadable(path, error) from None
        method.temperature, method.calibrated = extras["temperature"], extras["calibrated"]
        methods.append(method)
    return methods, metadata


def _for_this_machine(
    blueprint: Blueprint, moved: Mapping[str, str | None], unkeyed: Mapping[str, Mapping[str, Any]]
) -> Blueprint:
    """With the `moved` models' paths, and with defaults for any settings that are newer than the file."""
    for group in find_variant(blueprint.model.variant).settings:
        values = blueprint.settings_of(group) if blueprint.has_settings(group) else group()
        if isinstance(values, PublishedModelConfig) and (place := moved.get(group.section)):
            values = values.model_copy(update={"model": place})
        blueprint = blueprint.with_settings(values.model_copy(update=unkeyed.get(group.section)))
    return blueprint


def apply_temperatures(methods: Sequence[Method], temperatures: Sequence[float | None]) -> None:
    """Calibrate each method that Evaluate has fitted a temperature for."""
    for method, temperature in zip(methods, temperatures, strict=False):
        if temperature is not None:
            method.temperature, method.calibrated = method.temperature * temperature, True


def join_models(sources: Sequence[Path], target: Path, **metadata: Any) -> None:
    """The members of several files in one. No method is built, so no language model or user's code is needed.

    The `member_temperatures` in the metadata are applied as by `apply_temperatures`.
    """
    groups: dict[str, dict[str, Tensor]] = {}
    members, extras = [], []
    for source in sources:
        own_groups, own_metadata = read_tensors(source)
        for at, (member, own_extras) in enumerate(_pop_members(own_metadata)):
            groups[str(len(groups))] = own_groups.get(str(at), {})
            members.append(member)
            extras.append(own_extras)
    for at, temperature in enumerate(metadata.pop("member_temperatures", ())):
        if temperature is not None:
            extras[at] = extras[at] | {"temperature": extras[at]["temperature"] * temperature, "calibrated": True}
    write_tensors(target, groups, metadata | {"members": members, "extras": extras})


def _pop_members(metadata: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    members = metadata.pop("members")
    return list(zip(members, metadata.pop("extras", [_NO_EXTRAS] * len(members)), strict=True))


def _unloadable(path: Path, error: Exception) -> ModelError:
    cause = str(error).partition("\n")[0]
    return ModelError(f"{path} is not a model that this vfib can load: {cause}")
