"""The cache: outputs on disk, and the code that goes into their keys."""
