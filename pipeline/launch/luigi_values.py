"""vfib's settings as a Luigi parameter, and its results as Luigi targets."""

import json
from collections.abc import Iterable
from typing import Any

import luigi

from pipeline.config.settings import Settings
from pipeline.errors import PipelineError


class SettingsParameter(luigi.Parameter):
    """So that `clone`, `luigi.util.requires` and dynamic dependencies carry the settings along."""

    def __init__(self) -> None:
        super().__init__(default=None, description="All settings as JSON, in place of luigi.cfg and the other flags.")

    def serialize(self, value: Settings | None) -> str:
        return value.to_json() if value else ""

    def parse(self, text: str) -> Settings | None:
        try:
            return Settings.resolve(**json.loads(text)) if text else None
        except (ValueError, TypeError):
            raise PipelineError(
                '--settings must be JSON by section and key, such as {"train": {"epochs": 3}}'
            ) from None


class Targets(list[luigi.LocalTarget]):
    """The record of each output. Indexed by a name, such as `["metrics"]`, it gives that result of the run."""

    def __init__(self, records: Iterable[luigi.LocalTarget], named: dict[str, luigi.LocalTarget]) -> None:
        super().__init__(records)
        self.named = named

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.named:
            raise KeyError(f"this task has no target {key!r}, only {', '.join(self.named) or 'unnamed ones'}")
        return self.named[key]

    def __contains__(self, item: object) -> bool:
        return item in self.named if isinstance(item, str) else super().__contains__(item)
