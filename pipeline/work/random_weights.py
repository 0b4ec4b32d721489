"""Saying which backbones have random weights."""

from collections.abc import Mapping
from typing import Any


def random_weights_of(made_by: Mapping[str, Mapping[str, Any]]) -> str:
    """A sentence without its full stop, from the streams' settings. Empty if no backbone has any."""
    streams = [name for name, settings in made_by.items() if settings["weights"] == "random"]
    if len(streams) == len(made_by) > 1:
        return "The backbones have random weights"
    have = "backbones have" if len(streams) > 1 else "backbone has"
    return f"The {' and '.join(streams)} {have} random weights" if streams else ""
