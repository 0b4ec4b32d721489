"""Finding a published model's files and their revision. Only `fetch` and `note_branch` download anything."""

import hashlib
import importlib.util
import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from models.config import PublishedModelConfig, VisionLanguageConfig
from models.errors import ModelError
from vfib_fast_paths.guard import first_line

_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
"""In order of preference. transformers reads the second with `weights_only`."""
_TOKENIZERS = (("tokenizer.json",), ("*.model",), ("vocab.txt",), ("vocab.json", "merges.txt"))
"""The sets of files that a tokenizer can be read from."""
_Config = TypeVar("_Config", bound=PublishedModelConfig)


def require_extra() -> None:
    if missing := [name for name in ("transformers", "peft") if not importlib.util.find_spec(name)]:
        raise ModelError(f'this variant needs {" and ".join(missing)}; run `pip install ".[lm]"` in the checkout')


@cache
def pin(config: _Config) -> _Config:
    """With the revision as a commit: the one on this machine if there is one, so that offline nodes agree."""
    require_extra()
    if Path(config.model).is_dir():
        return config
    try:
        return config.model_copy(update={"revision": find_commit(config.model, config.revision)})
    except Exception as error:  # the hub's client raises its HTTP library's own errors
        raise _unavailable(config, error) from None


def find_commit(name: str, revision: str | None) -> str:
    """What a branch or tag of any model on the hub stands for. Asks the hub only if this machine has no copy."""
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    if isinstance(cached, str):
        return Path(cached).parent.name
    url = huggingface_hub.hf_hub_url(name, "config.json", revision=revision)
    return str(huggingface_hub.get_hf_file_metadata(url).commit_hash)


def note_branch(name: str, revision: str | None) -> None:
    """Downloading by commit leaves no note of the branch, which `find_commit` needs on a node without a network."""
    import huggingface_hub

    if not isinstance(huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision), str):
        huggingface_hub.hf_hub_download(name, "config.json", revision=revision)


def identify(config: PublishedModelConfig) -> str:
    """What a pinned model is, wherever it lies."""
    folder = Path(config.model)
    return f"folder {folder_digest(folder)}" if folder.is_dir() else f"{config.model}@{config.revision}"


def folder_digest(folder: Path) -> str:
    """Of a model's settings and weights."""
    paths = sorted(path for pattern in (*_SMALL_FILES, *_WEIGHTS) for path in folder.glob(pattern))
    return _digest(tuple((path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths))


@cache
def _digest(files: tuple[tuple[Path, int, int], ...]) -> str:
    total = hashlib.sha256()
    for path, _, _ in files:
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


def fetch(config: PublishedModelConfig) -> Path:
    """The folder with the model's files, downloaded if they are not here yet."""
    require_extra()
    if Path(config.model).is_dir():
        return Path(config.model)
    import huggingface_hub

    commit = pin(config).revision
    try:
        cached = huggingface_hub.try_to_load_from_cache(config.model, "config.json", revision=commit)
        folder = Path(cached).parent if isinstance(cached, str) else None
        if not (folder and _is_whole(folder, config)):
            folder = _download(config.model, commit, _SMALL_FILES)
        for pattern in _WEIGHTS:
            if not _has_weights(folder):
                _download(config.model, commit, [pattern, "config.json"])
        note_branch(config.model, config.revision)
    except Exception as error:
        raise _unavailable(config, error) from None
    return folder


def _download(name: str, commit: str | None, patterns: Sequence[str]) -> Path:
    import huggingface_hub

    return Path(huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=list(patterns)))


def _has_weights(folder: Path) -> bool:
    for pattern in _WEIGHTS:
        index = folder / f"{pattern.replace('*', '')}.index.json"
        parts = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ()
        if any(folder.glob(pattern)) and all((folder / part).exists() for part in parts):
            return True
    return False


def _is_whole(folder: Path, config: PublishedModelConfig) -> bool:
    """A download may have been cut short, or have been made by a program that wanted only the weights."""
    has_tokenizer = any(all(any(folder.glob(name)) for name in names) for names in _TOKENIZERS)
    has_processor = not isinstance(config, VisionLanguageConfig) or any(folder.glob("*processor_config.json"))
    return has_tokenizer and has_processor and _has_weights(folder)


def check_tokenizer(tokenizer: Any, model: Any, name: str) -> None:
    """Without its files, transformers makes up a tokenizer that has only the special tokens."""
    if len(tokenizer) < model.config.get_text_config().vocab_size / 2:
        raise ModelError(f"{name} lacks its tokenizer's files; save the tokenizer into the same folder")


def _unavailable(config: PublishedModelConfig, error: Exception) -> ModelError:
    cause = first_line(error)
    return ModelError(
        f"the {config.kind} {config.model} is not a folder and cannot be fetched ({cause}); "
        f"download it from huggingface.co on another machine and pass {config.flag} FOLDER"
    )
