"""What the fast paths of `extractors` and `models` share. It stands beside them, since neither may import the other.

A fast path gives the result of a plain one, within rounding, but leans on a particular device, driver or library.
"""
