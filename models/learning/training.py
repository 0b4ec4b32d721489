"""The training loop: seeded, resumable even within an epoch, keeping the epoch that is best on validation."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from models.chunks import random_chunks
from models.config import TrainConfig
from models.errors import DivergedError, ModelError
from models.examples import UNSEEN, Examples
from models.learning import processes
from models.learning.apple_gpu import fastest_device
from models.learning.batches import Batches
from models.learning.devices import torch_threads, useful_threads
from models.learning.feature_bank import FeatureBank
from models.learning.fit_inputs import Epoch, FitInputs
from models.learning.scoring import predict
from models.learning.step import TrainingStep
from models.learning.tensor_files import read_tensors, write_tensors
from models.methods.variants import find_variant
from models.model_header import NewerFormatError
from models.networks.network import Network, Standardise
from models.networks.trainable import IGNORED, Trainable

_BATCHES_SORTED_TOGETHER = 16
_CLIPS_TO_LEARN_PLACES = 500
SECONDS_BETWEEN_CHECKPOINTS = 300.0
"""Within an epoch."""


class _Place(NamedTuple):
    """How far an epoch has come."""

    batches: int = 0
    loss: float = 0.0
    """Summed over their rows."""
    seconds: float = 0.0
    random_states: Sequence[Sequence[list[int]]] = ()
    """Of each process: that of its CPU, and of any GPU."""


def train_in_place(
    network: Trainable, inputs: FitInputs, graphs: bool | None = None, validate: Callable[[], Epoch] | None = None
) -> list[Epoch]:
    """Leaves the network with the weights of its best epoch. Resumes from a checkpoint.

    `validate` gives `val_accuracy` and `val_loss`, for what is not a `Network`.
    """
    config, checkpoint = inputs.config, inputs.checkpoint
    if network.is_plain_torch:
        network.to(fastest_device(network, inputs.bank, inputs.training.questions, config))
    device = network.device_with(inputs.bank)
    if graphs is None:  # a language model's code branches on its input, which a graph cannot replay; a user's may too
        built_in = all(
            isinstance(component, str) for component in find_variant(network.blueprint.model.variant).components
        )
        is_fixed = built_in and network.is_plain_torch and network.blueprint.lm is None and not network.backbones
        graphs = device.type == "cuda" and is_fixed and processes.count() == 1
    on_device = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
    with torch_threads(useful_threads(network, inputs.cores) if network.is_plain_torch else inputs.cores), on_device:
        validate = validate or partial(_validate, network, inputs.validation, inputs.bank)
        trainer = _Trainer(network, config, inputs.training, validate, inputs.bank, graphs)
        if not (checkpoint and trainer.resume(checkpoint)):
            trainer.start(inputs.start)
        for epoch in trainer.history:
            inputs.show_epoch(epoch)
        inputs.skip(len(inputs.training.questions) * (len(trainer.history) - 1 if trainer.step else config.epochs))
        while trainer.step and len(trainer.history) <= config.epochs and not _has_stalled(trainer.history, config):
            try:
                trainer.run_epoch(inputs)
            except DivergedError as error:
                if not inputs.may_diverge:
                    raise
                trainer.history[-1]["diverged"] = error.epoch
                break
            inputs.show_epoch(trainer.history[-1])
            if checkpoint and processes.is_first():
                trainer.save(checkpoint)
    network.load_own_state(trainer.best_state)
    network.eval()
    best_epoch(trainer.history)["kept"] = 1
    return trainer.history


def visual_rate_factor(config: TrainConfig, num_blanks: int) -> float:
    """The factor on the learning rate of the visual projections that keeps them within `visual_budget`.

    Adam moves a weight by about the learning rate in each step, so the budget bounds how far a weight can move in
    total. That is enough to learn what many clips share, but not to memorise single clips. A short training is not
    slowed at all.
    """
    steps = max(1, config.epochs * math.ceil(num_blanks / config.batch_size))
    return min(1.0, config.visual_budget / (steps * config.learning_rate)) if config.visual_budget else 1.0


def weight_of_places(num_clips: int) -> float:
    """The factor on the channels that say where things move. In a few clips those tell scenes apart, not actions."""
    return min(1.0, num_clips / _CLIPS_TO_LEARN_PLACES) ** 2


def best_epoch(history: list[Epoch]) -> Epoch:
    return max(history, key=lambda epoch: (epoch["val_accuracy"] or 0, -epoch["val_loss"]))


def _has_stalled(history: list[Epoch], config: TrainConfig) -> bool:
    return bool(config.patience and history[-1]["epoch"] - best_epoch(history)["epoch"] >= config.patience)


def _validate(network: Trainable, validation: Examples, bank: FeatureBank) -> Epoch:
    assert isinstance(network, Network)
    answers, correct = network.blueprint.answers, 0
    right: list[Tensor] = []
    for chunk in random_chunks(validation, len(answers)):
        scores_BV, labels_B = predict(network, chunk.questions, bank).scores_BV, chunk.labels(answers)
        correct += int((scores_BV.argmax(1) == labels_B).sum())
        right.append(scores_BV.gather(1, labels_B.clamp(min=0)[:, None])[labels_B != UNSEEN])
    right_B = torch.cat(right)
    return {
        "val_accuracy": correct / len(validation.questions),
        "val_loss": -float(right_B.sum()) / max(1, len(right_B)),
    }


class _Trainer:
    def __init__(
        self,
        network: Trainable,
        config: TrainConfig,
        training: Examples,
        validate: Callable[[], Epoch],
        bank: FeatureBank,
        graphs: bool,
    ) -> None:
        self.network, self.config, self.bank = network, config, bank
        self.training, self._scores = training, validate
        self.history: list[Epoch] = []
        self.best_state: dict[str, Tensor] = {}
        self._place = _Place()
        self.step, self.visual_rate_factor = None, visual_rate_factor(config, len(training.questions))
        if any(parameter.requires_grad for parameter in network.parameters()):
            self.step = TrainingStep(
                network, config, network.device_with(bank), graphs=graphs, visual_rate_factor=self.visual_rate_factor
            )
            self.batches = Batches(network, training.questions, bank)
            self.labels = training.labels(network.blueprint.answers).to(network.device_with(bank))

    def start(self, state: dict[str, Tensor] | None) -> None:
        """Initialise the network, or load a `state` to fine-tune, which keeps its own feature statistics."""
        if state:
            self.network.start_from(state)
        else:
            self._initialise()
        self._validate(loss=None, seconds=0.0)

    def _initialise(self) -> None:
        for parameter in self.network.slow_parameters():  # unscaled, even random weights would tell the clips apart
            parameter.data.mul_(self.visual_rate_factor)
        clip_ids = dict.fromkeys(question.clip_id for question in self.training.questions)
        for name, (mean, std) in self.bank.statistics(clip_ids).items() if self.network.standardise else ():
            standardise = self.network.standardise[name]
            assert isinstance(standardise, Standardise)
            standardise.mean.copy_(mean)
            first, last = self.network.blueprint.channels_of_place.get(name, (0, 0))
            std[first:last] /= weight_of_places(len(clip_ids))
            standardise.std.copy_(std)

    def run_epoch(self, inputs: FitInputs) -> None:
        assert self.step is not None
        done, resumed, saved = len(self.history) - 1, self._place, time.perf_counter()
        started, device = saved - resumed.seconds, self.step.loss_sum.device
        torch.manual_seed(self.config.seed * 100_003 + done + 1)  # a seed per epoch makes resuming reproducible
        rows, counts = self._draw_batches()
        places = processes.own_share(torch.arange(len(rows[0])))
        if first_place := int(places[0]):  # each process drops out other units
            torch.manual_seed(torch.initial_seed() + (first_place << 48))
        self.network.train()
        self.step.loss_sum.fill_(resumed.loss if processes.is_first() else 0)
        if len(resumed.random_states) == processes.count():
            _set_random_state(resumed.random_states[processes.number()], device)
        inputs.skip(sum(counts[: resumed.batches]))
        remaining = self.batches.take([batch[places] for batch in rows[resumed.batches :]])
        for at, (text, video) in enumerate(remaining, start=resumed.batches):
            labels_B = self.labels[text["row_B"]]
            labels_B[max(0, counts[at] - first_place) :] = IGNORED
            self.step(text, video, labels_B, (done + (at + 0.5) / len(rows)) / self.config.epochs, len(rows[0]))
            inputs.advance(counts[at])
            is_due = at + 1 < len(rows) and time.perf_counter() - saved > SECONDS_BETWEEN_CHECKPOINTS
            if processes.as_the_first_has_it(is_due):
                loss, saved = float(processes.summed(self.step.loss_sum)), time.perf_counter()
                self._place = _Place(at + 1, loss, saved - started, processes.gathered(_random_state(device)))
                if inputs.checkpoint and processes.is_first() and math.isfinite(loss):
                    self.save(inputs.checkpoint)
        self._place = _Place()
        loss = float(processes.summed(self.step.loss_sum)) / len(self.labels)
        if not math.isfinite(loss):
            raise DivergedError(done + 1)
        self._validate(loss, time.perf_counter() - started)

    def _draw_batches(self) -> tuple[list[Tensor], list[int]]:
        """Shuffled batches of row indices, padded to one size, and each batch's number of real rows.

        The rows of a group share a batch or, without groups, rows of similar length do.
        """
        size = min(self.config.batch_size, len(self.labels))
        if size < processes.count():
            raise ModelError(f"{processes.count()} processes cannot share a batch of {size}; lower --run-processes")
        if groups := self.network.groups(self.training.questions):
            order = [row for at in torch.randperm(len(groups)).tolist() for row in groups[at]]
            batches = list(torch.tensor(order).split(size))
        else:
            pools = torch.randperm(len(self.labels)).split(size * _BATCHES_SORTED_TOGETHER)
            widths_B = self.batches.width_B
            batches = [rows for pool in pools for rows in pool[widths_B[pool].argsort(stable=True)].split(size)]
            batches = [batches[at] for at in torch.randperm(len(batches)).tolist()]
        filled = [torch.cat([rows, rows[:1].expand(size - len(rows))]) for rows in batches]
        return filled, [len(rows) for rows in batches]

    def _validate(self, loss: float | None, seconds: float) -> None:
        scores = processes.as_the_first_has_it(self._scores())
        epoch = {"epoch": len(self.history), "loss": loss, **scores, "seconds": seconds}
        self.history.append(epoch)
        if best_epoch(self.history) is epoch:
            self.best_state = {name: value.to("cpu", copy=True) for name, value in self.network.own_state().items()}

    def save(self, path: Path) -> None:
        assert self.step is not None
        moments = {f"optimizer.{at}": state for at, state in self.step.optimizer.state_dict()["state"].items()}
        metadata = {"history": self.history, "place": self._place}
        write_tensors(path, {"now": self.network.own_state(), "best": self.best_state, **moments}, metadata)

    def resume(self, path: Path) -> bool:
        """False if there is no checkpoint to resume from."""
        if not (self.step and path.exists()):
            return False
        try:
            groups, metadata = read_tensors(path)
        except NewerFormatError:
            raise
        except ModelError:  # damaged: start over
            return False
        self.network.load_own_state(groups.pop("now"))
        self.best_state, self.history = groups.pop("best"), metadata["history"]
        self._place, optimizer = _Place(*metadata.get("place", ())), self.step.optimizer
        moments = {int(name.rpartition(".")[2]): state for name, state in groups.items()}
        rates = [group["lr"] for group in optimizer.param_groups]
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate  # loading copies it, which would cut it off from the schedule
        # Checkpoints store tensors contiguously, but fused AdamW needs each moment to have its parameter's strides.
        for parameter, state in optimizer.state.items():
            state |= {name: torch.empty_like(parameter).copy_(each) for name, each in state.items() if name != "step"}
        return True


def _random_state(device: torch.device) -> list[list[int]]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [state.tolist() for state in (torch.get_rng_state(), *on_gpu)]


def _set_random_state(states: Sequence[list[int]], device: torch.device) -> None:
    on_cpu, *on_gpu = (torch.tensor(state, dtype=torch.uint8) for state in states)
    torch.set_rng_state(on_cpu)
    if on_gpu and device.type == "cuda":
        torch.cuda.set_rng_state(on_gpu[0], device)
