"""What `vfib doctor` finds out about a machine."""
