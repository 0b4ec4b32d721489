"""The `vfib` command."""
