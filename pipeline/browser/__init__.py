"""`vfib browse`: every blank of a run, in a browser."""
