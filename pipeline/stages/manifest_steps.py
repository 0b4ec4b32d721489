"""What the steps of BuildManifest share, and the first of them: the demo's files."""

from functools import cached_property
from typing import Any

from extractors.video.messages import Failure
from manifests.account import Account
from manifests.demo import NUM_CLIPS, render_demo
from manifests.manifest import Clip
from pipeline.caching.atomic_files import read_json, write_json
from pipeline.caching.outputs import Draft, Output
from pipeline.context import Context
from pipeline.data.inputs import Inputs
from pipeline.progress import say
from pipeline.stages.base import ManifestPendingError, Stage

_ACCOUNT_FILE = "account.json"


class TableStage(Stage):
    """One step of BuildManifest. Later keys are made from its tables' content, and not from its own key."""

    name = "BuildManifest"
    quick = True
    priority = 4

    def sources(self, index: int) -> list[Output]:
        return []

    def notes(self) -> dict[str, Any]:
        """Those of its record, among them the digests of its tables. Raises until it is built."""
        if not self.complete():
            raise ManifestPendingError
        return self.output.notes

    def reason(self, index: int) -> str | None:
        return self.staleness(index)

    def give_account(self, account: Account, draft: Draft) -> None:
        write_json(draft.folder / _ACCOUNT_FILE, {"lines": account.lines(), "counted": account.counted}, indent=1)
        lines = account.lines()
        if any(line.endswith(", ...)") for line in lines) and account.counted:
            lines.append(f"all are named in {self.output.folder / _ACCOUNT_FILE}")
        for line in lines:
            say(f"BuildManifest: {line}")


class ClipTable(TableStage):
    """A step whose table has a row for each clip. One without a `digest` lacks its video, or its array."""

    table_file: str

    @cached_property
    def clips(self) -> list[Clip]:
        self.notes()
        return [Clip(*row) for row in read_json(self.output.folder / self.table_file)["rows"]]

    def missing(self, clips: list[Clip]) -> list[Failure]:
        raise NotImplementedError


class DemoStage(TableStage):
    code_roots = ("manifests.demo", __name__)

    def __init__(self, context: Context) -> None:
        super().__init__(context, [], {"table": "demo"}, "demo")

    def inputs(self) -> Inputs:
        folders = {name: self.output.folder / name for name in ("annotations", "videos")}
        return Inputs(self.context.settings.data.model_copy(update=folders), self.context.cachedir)

    def make(self, draft: Draft) -> None:
        with self.context.progress("Rendering the demo", NUM_CLIPS, "clips") as progress:
            render_demo(draft.folder, advance=progress.advance)
