"""The annotation formats. Each reader turns one kind of file into rows."""
