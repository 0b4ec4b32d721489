"""Finding a pretrained model's files. Once they are on this machine, nothing here touches the network."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from vfib_common.guard import first_line

FileSets = tuple[tuple[str, ...], ...]
"""Alternative sets of file patterns, any one of which is enough."""
TOKENIZER: FileSets = (("tokenizer.json",), ("*.model",), ("vocab.txt",), ("vocab.json", "merges.txt"))
PROCESSOR: FileSets = (("*processor_config.json",),)

_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
_CARD = "README.md"
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
"""In order of preference. transformers reads the second with `weights_only`."""


class HubError(Exception):
    """A model that cannot be fetched or loaded. The caller adds which flag the user should change."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause)
        self.advice = advice
        """How to fix the problem. Empty if that is not known."""


@contextmanager
def explaining_failures(name: str) -> Iterator[None]:
    """Turns whatever goes wrong with the model `name` into a `HubError`."""
    try:
        yield
    except HubError:
        raise
    except Exception as error:  # the hub's client, its HTTP library and each file format raise their own errors
        if not _is_gated(error):
            raise HubError(first_line(error)) from None
        advice = f"accept its terms at huggingface.co/{name}, then log in with `hf auth login` or set HF_TOKEN"
        raise HubError("it is gated", advice) from None


def _is_gated(error: BaseException | None) -> bool:
    from huggingface_hub.errors import GatedRepoError

    return error is not None and (isinstance(error, GatedRepoError) or _is_gated(error.__cause__))


def cached_file(name: str, file_name: str, revision: str | None = None) -> Path | None:
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(name, file_name, revision=revision)
    return Path(found) if isinstance(found, str) else None


def find_commit(name: str, revision: str | None) -> str:
    """Resolve a model's branch or tag to a commit hash. Asks the hub only if this machine has no cached copy."""
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    import huggingface_hub

    with explaining_failures(name):
        if cached := cached_file(name, "config.json", revision):
            return cached.parent.name
        url = huggingface_hub.hf_hub_url(name, "config.json", revision=revision)
        return str(huggingface_hub.get_hf_file_metadata(url).commit_hash)


def note_branch(name: str, revision: str | None) -> None:
    """Cache which commit the branch points to. `find_commit` needs that offline, and downloads by commit omit it."""
    import huggingface_hub

    with explaining_failures(name):
        if not cached_file(name, "config.json", revision):
            huggingface_hub.hf_hub_download(name, "config.json", revision=revision)


def model_folder(name: str, revision: str | None, needs: Sequence[FileSets], *, weights: bool = True) -> Path:
    """The folder of a model, which is downloaded unless this machine has its weights and the other files it `needs`.

    An earlier download may have been cut short, or have been made by a program that wanted only the weights.
    """
    if Path(name).is_dir():
        return Path(name)
    commit = find_commit(name, revision)
    with explaining_failures(name):
        config = cached_file(name, "config.json", commit)
        is_whole = config and all(_has_any(config.parent, sets) for sets in needs)
        if config and is_whole and (not weights or _has_weights(config.parent)):
            folder = config.parent
        else:
            folder = _download(name, commit, [*_SMALL_FILES, _CARD])
        for pattern in _WEIGHTS:
            if weights and not _has_weights(folder):
                _download(name, commit, [pattern, "config.json"])
    note_branch(name, revision)
    return folder


@cache
def languages_of(name: str, revision: str | None) -> frozenset[str]:
    """Their codes, as the model's card lists them. Empty if it lists none, or there is no card."""
    import huggingface_hub

    try:
        with explaining_failures(name):
            card = Path(name, _CARD) if Path(name).is_dir() else cached_file(name, _CARD, revision)
            card = card or Path(huggingface_hub.hf_hub_download(name, _CARD, revision=revision))
            listed = (huggingface_hub.metadata_load(card) or {}).get("language") or ()
    except HubError:
        return frozenset()
    return frozenset([listed] if isinstance(listed, str) else map(str, listed))


def _download(name: str, commit: str, patterns: Sequence[str]) -> Path:
    import huggingface_hub

    return Path(huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=list(patterns)))


def _has_any(folder: Path, sets: FileSets) -> bool:
    return any(all(any(folder.glob(pattern)) for pattern in patterns) for patterns in sets)


def _has_weights(folder: Path) -> bool:
    for pattern in _WEIGHTS:
        index = folder / f"{pattern.replace('*', '')}.index.json"
        parts = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ()
        if any(folder.glob(pattern)) and all((folder / part).exists() for part in parts):
            return True
    return False


def folder_digest(folder: Path) -> str:
    """A digest of a model's settings and weights."""
    paths = sorted(path for pattern in (*_SMALL_FILES, *_WEIGHTS) for path in folder.glob(pattern))
    return _digest(tuple((path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths))


@cache
def _digest(files: tuple[tuple[Path, int, int], ...]) -> str:
    total = hashlib.sha256()
    for path, _, _ in files:
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]
