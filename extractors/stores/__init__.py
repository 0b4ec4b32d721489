"""Frames and features on disk: vfib's own HDF5 stores, and features that a user brings."""
