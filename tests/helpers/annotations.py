"""Writing annotation files, and reading them as BuildManifest does."""

from manifests import BlanksConfig, DataConfig
from manifests.account import Account
from manifests.formats.discovery import find_annotations
from manifests.manifest import read_annotations
from manifests.text.blanks import build_blanks


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def read(path, account=None, **settings):
    config = DataConfig(**settings)
    return read_annotations(find_annotations(path, config), path if path.is_dir() else path.parent, config, account)


def account_of(path, **settings):
    read(path, account := Account(), **settings)
    return "\n".join(account.lines())


def blanks(path):
    rows = build_blanks(read(path)[0], BlanksConfig())
    return [(row.split, row.clip_id, *row.pieces(), *row.answers()) for row in rows]
