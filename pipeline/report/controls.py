"""Whether the video helps: a method against its text-only control, on the same blanks."""

from pipeline.report.contents import Contents, Result
from pipeline.report.tables import interval


def control_of(result: Result, contents: Contents) -> Result | None:
    """None if it has none, or if that is not in the report."""
    wanted = result.metrics.get("control"), result.metrics["mode"]
    return next(
        (other for other in contents.results if (other.metrics["variant"], other.metrics["mode"]) == wanted), None
    )


def verdict(contents: Contents) -> str:
    """One sentence about the main method. Empty without its control."""
    main = contents.main
    if not (control := control_of(main, contents)):
        return ""
    gains = main.blanks["correct"].astype(int) - control.blanks["correct"].astype(int)
    low, high = interval(main.blanks.assign(correct=gains))
    figures = f"{gains.mean():+.3f} on {contents.split}, paired 95% interval {low:+.3f} to {high:+.3f}"
    if low > 0:
        return f"The video helps: {main.label} beats its text-only control {control.label} ({figures})."
    doubt = "is not shown to help" if gains.mean() > 0 else "does not help"
    beats = "clearly beat" if gains.mean() > 0 else "beat"
    return f"The video {doubt}: {main.label} does not {beats} its text-only control {control.label} ({figures})."
