"""The interface of a method. Evaluation, calibration, ensembles, the report and `predict` use nothing else."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch

from models.blueprint import Blueprint
from models.config import TrainConfig
from models.errors import ModelError
from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.methods.rankings import Rankings, average
from models.questions import Question
from vfib_fast_paths.guard import current_guard
from vfib_fast_paths.products import faster_products

Advance = Callable[[int], object]
"""Is told how many more blanks are done."""
Epoch = dict[str, Any]
"""`epoch` (0 is before training), `loss` and `val_accuracy`. A network adds `val_loss`, `temperature`, `seconds`."""


@dataclass(frozen=True, kw_only=True)
class FitInputs:
    """All that a method may learn from. The test split is not in it."""

    training: Examples
    validation: Examples
    bank: FeatureBank
    """The features of the training and validation clips, on the device to use."""
    config: TrainConfig
    cores: int = 1
    checkpoint: Path | None = None
    """A file to keep progress in. It is still there when a stopped training is started again."""
    advance: Advance = lambda count: None
    """For the progress bar, whose end is `config.epochs` times the number of training blanks."""
    skip: Advance = lambda count: None
    """The same for blanks that an earlier, stopped training has done."""
    show_epoch: Callable[[Epoch], object] = lambda epoch: None
    """Puts a finished epoch on the console and in TensorBoard."""
    start: dict[str, Any] | None = None
    """For a method that `can_go_on`: the `state` of a model to go on from. Its words and answers come first in the
    blueprint's lists."""


class Method:
    """Answers blanks. A subclass writes `answer` and, if it learns, `fit`, `state` and `load_state`."""

    description: ClassVar[str] = ""
    """Its line in the report."""
    views: ClassVar[tuple[str, ...]] = ()
    """What it reads of a clip. Only the streams behind these are extracted."""
    reads_pictures: ClassVar[bool] = False
    """Whether it calls `bank.pictures`."""
    uses_language_model: ClassVar[bool] = False
    """Whether it wants the `[lm]` settings, which it then finds in `blueprint.lm`."""
    can_go_on: ClassVar[bool] = False
    """Whether `fit` uses `inputs.start`, for --train-from."""
    calibrated = False
    """Unless it is, `temperature` is fitted after `fit`, if there is a validation split."""
    temperature = 1.0

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint

    def answer(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        """A ranking for each question. `bank.read(clip_ids)` gives the views of their clips."""
        raise NotImplementedError

    def fit(self, inputs: FitInputs) -> list[Epoch] | None:
        """Learn from the training blanks. May return a line for each epoch, which the report draws."""
        return None

    def state(self) -> dict[str, Any]:
        """What `fit` learnt: tensors, NumPy arrays, and whatever JSON can hold."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take back what `state` gave, in a method that was just built."""

    def choose(self, questions: Sequence[Question], bank: FeatureBank, choices: Sequence[str]) -> Rankings:
        """`answer`, among the choices alone. A method that can score any string overrides this."""
        return self.answer(questions, bank).among(choices)

    def answer_with_progress(self, questions: Sequence[Question], bank: FeatureBank, advance: Advance) -> Rankings:
        """A slow method overrides this, to move the progress bar as it goes."""
        rankings = self.answer(questions, bank)
        advance(len(questions))
        return rankings

    def threads(self, cores: int) -> int:
        """How many of the cores torch should use for it."""
        return cores


def answer_together(
    methods: Sequence[Method],
    questions: Sequence[Question],
    bank: FeatureBank,
    advance: Advance = lambda count: None,
    choices: Sequence[str] = (),
    weights: Sequence[float] | None = None,
) -> Rankings:
    """The calibrated answers of one method, or the mean of several with these `weights`."""
    members = []
    for method in methods:
        with torch.no_grad(), faster_products(current_guard(), bank.device):
            rankings = (
                method.choose(questions, bank, choices)
                if choices
                else method.answer_with_progress(questions, bank, advance)
            )
        if not isinstance(rankings, Rankings) or len(rankings) != len(questions):
            raise ModelError(
                f"`answer` of {method.blueprint.model.variant} must return Rankings, one for each question"
            )
        for view, weights_BT in rankings.attention.items():
            if weights_BT.shape != (len(questions), bank.num_steps.get(view)):
                raise ModelError(
                    f"the attention of {method.blueprint.model.variant} over {view!r} has the shape "
                    f"{tuple(weights_BT.shape)}; give (blanks, steps), for a view that the method reads"
                )
        members.append(rankings.at_temperature(method.temperature))
    return average(members, weights)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
