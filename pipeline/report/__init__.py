"""The report: one self-contained page, and its tables as CSV and LaTeX."""

from vfib_moves import keep_old_paths

keep_old_paths(__name__)
