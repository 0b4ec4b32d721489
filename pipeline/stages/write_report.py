"""Report: one page, and the tables, for a set of evaluations."""

from pathlib import Path
from typing import Any

from pipeline.caching.atomic_files import file_digest
from pipeline.caching.code_key import code_digest
from pipeline.caching.outputs import Draft, Output
from pipeline.report.paper import PaperRow
from pipeline.stages.base import Stage
from pipeline.stages.context import Context
from pipeline.stages.evaluate_model import Evaluate

_TEMPLATE = Path(__file__).parents[1] / "report" / "page.html"


class Report(Stage):
    name = "Report"

    def __init__(self, context: Context, rows: list[tuple[PaperRow, Evaluate | None]], main: Evaluate) -> None:
        self.rows, self.main = rows, main
        self.evaluations = [evaluation for _, evaluation in rows if evaluation]
        code = code_digest("pipeline.report.page:write_report") | {"pipeline/report/page.html": file_digest(_TEMPLATE)}
        settings = {"rows": [list(row) for row, _ in rows], "main": main.label}
        super().__init__(context, self.evaluations, {"settings": settings, "code": code})

    def ingredients(self) -> dict[str, Any]:
        return self.recipe | {"inputs": {"the results": [evaluation.output.key for evaluation in self.evaluations]}}

    def sources(self, index: int) -> list[Output]:
        return [evaluation.output for evaluation in self.evaluations]

    def make(self, draft: Draft) -> None:
        from pipeline.report.contents import gather
        from pipeline.report.page import write_report

        write_report(gather(self), draft.folder)
