class ExtractorError(Exception):
    """A backbone, a weights file or a store that cannot be used. The message says what to do."""


class VideoError(ExtractorError):
    """A video that cannot be decoded. `passing` is true if another try may succeed."""

    def __init__(self, reason: str, *, passing: bool = False) -> None:
        super().__init__(reason)
        self.passing = passing
