class DataError(Exception):
    """Annotations or a video folder that cannot be used. The message says where, and what to do."""
