"""An error that names its cause, and needs no traceback."""


class ModelError(Exception):
    """A model that cannot be built, loaded or trained. The message says what to do."""
