"""What every stage of one run shares."""

import time
from contextlib import AbstractContextManager
from pathlib import Path

from pipeline.config.settings import Settings
from pipeline.launch import machine
from pipeline.progress import Listener, Progress


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cachedir: Path = settings.cachedir
        self.as_of = settings.run.as_of.timestamp() if settings.run.as_of else time.time()
        self.workers = 1
        """How many tasks may be running on this machine at once."""
        self.listener: Listener | None = None

    @property
    def cores(self) -> int:
        """One task's share."""
        return max(1, (self.settings.run.cores or machine.available_cores()) // self.workers)

    def device(self) -> AbstractContextManager[str]:
        return machine.claim_device(self.settings.run.device, self.workers)

    def progress(self, label: str, total: int, unit: str) -> Progress:
        # Several processes would draw their bars over each other.
        return Progress(label, total, unit, self.listener, bar=self.workers == 1)
