"""Using what a run made: answers about new clips, and features for other programs."""
