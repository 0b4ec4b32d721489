"""A whole run: its stages, its plan, its results, and what it keeps in the cache."""
