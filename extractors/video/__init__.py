"""Decoding: probing a file, choosing its frames, the readers, and the worker processes that run them."""
