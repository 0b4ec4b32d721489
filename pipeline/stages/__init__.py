"""What each stage reads, what its key covers, and which function does its work."""

from vfib_moves import keep_old_paths

keep_old_paths(__name__)
