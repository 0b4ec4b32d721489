"""Tables 1 and 2 beside the paper's figures, with intervals."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.caching.atomic_files import csv_text
from pipeline.report.contents import Result
from pipeline.report.paper import PaperRow

_RESAMPLES = 2000
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Line(NamedTuple):
    variant: str
    accuracy: float | None
    paper: float | None
    low: float | None
    high: float | None
    top5: float | None
    shuffled: float | None
    mode: str
    group: str
    method: str
    backbones: str
    source: str
    """`measured`, or `quoted` for a figure that only the paper has."""


def interval(blanks: pd.DataFrame) -> tuple[float, float]:
    """95%, from a bootstrap over clips: the blanks of one clip are not independent."""
    right, total = blanks.groupby("clip_id")["correct"].agg(["sum", "size"]).to_numpy().T
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(total), size=len(total)) for _ in range(_RESAMPLES))
    low, high = np.quantile([right[draw].sum() / total[draw].sum() for draw in draws], [0.025, 0.975])
    return float(low), float(high)


def make_line(row: PaperRow, result: Result | None, split: str) -> Line:
    if result is None or row.variant is None:
        name = row.quoted_name
        return Line(name, None, row.accuracy, None, None, None, None, row.mode, row.group, name, "", "quoted")
    scores = result.metrics[split]
    backbones = dict.fromkeys(
        settings["backbone"] + (" (random weights)" if settings["weights"] == "random" else "")
        for settings in result.metrics["backbones"].values()
    )
    figures = (*interval(result.blanks), scores["top5"], scores["shuffled_accuracy"])
    return Line(
        row.variant,
        scores["accuracy"],
        row.accuracy,
        *figures,
        row.mode,
        row.group,
        result.metrics.get("method", row.variant),
        " + ".join(backbones),
        "measured",
    )


def to_csv(lines: list[Line]) -> str:
    return csv_text(
        Line._fields, ([round(cell, 4) if isinstance(cell, float) else cell for cell in line] for line in lines)
    )


def to_latex(lines: list[Line], caveat: str) -> str:
    text = [r"\begin{tabular}{lllrcr}", r"\hline", r"Method & Blanks & Backbones & Accuracy & 95\% interval & Paper \\"]
    for previous, line in zip([None, *lines], lines, strict=False):
        if previous is None or previous.group != line.group:
            text += [r"\hline", rf"\multicolumn{{6}}{{l}}{{\textit{{{line.group.translate(_LATEX)}}}}} \\"]
        measured = (
            ["quoted", ""] if line.accuracy is None else [f"{line.accuracy:.3f}", f"{line.low:.3f}--{line.high:.3f}"]
        )
        cells = [line.method, line.mode, line.backbones, *measured, "" if line.paper is None else f"{line.paper:.3f}"]
        text.append(" & ".join(cell.translate(_LATEX) for cell in cells) + r" \\")
    text.append(r"\hline")
    if caveat:
        text.append(rf"\multicolumn{{6}}{{p{{0.9\linewidth}}}}{{\footnotesize {caveat.translate(_LATEX)}}} \\")
    return "\n".join([*text, r"\end{tabular}", ""])
