"""An error that names its cause, and needs no traceback."""


class ModelError(Exception):
    """A model that cannot be built, loaded or trained. The message says what to do."""


class QuestionError(ModelError):
    """One question cannot be answered. The others can."""


class DivergedError(ModelError):
    def __init__(self, epoch: int) -> None:
        super().__init__(epoch)
        self.epoch = epoch

    def __str__(self) -> str:
        return f"the loss became NaN or infinite in epoch {self.epoch}; lower --train-learning-rate"
