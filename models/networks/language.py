"""A frozen masked language model as the encoder: as it is, with adapters, and with the video in its input."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.blueprint import Blueprint
from models.errors import ModelError, QuestionError
from models.networks.components import Encoder, Text, Views, pad
from models.pretrained import hub
from models.pretrained.kept import KeptFile
from models.pretrained.masked_lm import load_masked_lm
from models.pretrained.prompts import most_tokens, spell_answers, spelling_of, tokenise_prompts
from models.questions import Question

_QUERY_AND_VALUE = (
    *("query", "value", "q_lin", "v_lin", "query_proj", "value_proj", "q_proj", "v_proj"),
    *("Wqkv", "in_proj"),  # with the key, in one layer
)
_LONG_ANSWER_MARGIN = 3.0
"""In log-probability: a twentieth of the best answer's chance."""
_FEW_ANSWERS = 20
"""Of a list this short, such as a user's choices, every answer is read in full."""


class LanguageEncoder(Encoder):
    """u_q is the state at the blank, after the model's own head has transformed it for its output embeddings."""

    fills_in_order = True
    uses_language_model = True
    fingerprint: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        assert blueprint.lm is not None
        self._config = blueprint.lm
        self._tokenizer, model, output = load_masked_lm(blueprint.lm)
        self.model, self.output, self.size = model, output, output.in_features
        self._spellings = spell_answers(blueprint.answers, self._tokenizer, touching=True)
        self.register_buffer("fingerprint", _fingerprint(model))
        self.register_load_state_dict_pre_hook(LanguageEncoder._check_fingerprint)

    def _check_fingerprint(self, state: dict[str, Tensor], prefix: str, *more: object) -> None:
        """Adapters would load on any model of the same shape, and answer wrongly."""
        if not torch.equal(state[f"{prefix}fingerprint"].cpu(), self.fingerprint.cpu()):
            raise ModelError(f"{self._config.model} is not the language model of the training; check --lm-model")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.train(mode and self._config.dropout)
        return self

    def frozen_names(self, prefix: str) -> set[str]:
        names = (name for name in self.state_dict() if name.startswith(("model.", "output.")) and ".lora_" not in name)
        return {prefix + name for name in names}

    def tokenise(self, questions: Sequence[Question]) -> Text:
        return tokenise_prompts(questions, self._tokenizer, self._config.someone, self._config.preamble)

    def embed(self, text: Text, video: Views) -> Tensor:
        return self.model.get_input_embeddings()(text["tokens_BL"])

    def states(self, inputs_BLD: Tensor, lengths_B: Tensor) -> Tensor:
        real_BL = torch.arange(inputs_BLD.shape[1], device=lengths_B.device) < lengths_B[:, None]
        return self.model(inputs_embeds=inputs_BLD, attention_mask=real_BL.long()).logits

    def forward(self, text: Text, video: Views) -> Tensor:
        states_BLD = self.states(self.embed(text, video), text["width_B"])
        return states_BLD[torch.arange(len(states_BLD), device=states_BLD.device), text["blank_B"]]


class ZeroShotEncoder(LanguageEncoder):
    """An answer of n tokens is read from n masks, and scored by its tokens' mean log-probability.

    A sum, or a single mask, would rule out nearly every long answer for its length alone. Only an answer that
    has no chance keeps the log-probability of its first token at a single mask.
    """

    _open: dict[str, Any] | None = None
    """The `open_words` and their spellings, once they have been asked for."""

    def use_answers(self, answers: Sequence[str]) -> None:
        """Score these from now on. Nothing was trained, so any list will do."""
        known = self._open["spellings"] if self._open and list(answers) == self._open["words"] else None
        plain = [answer.removesuffix(".") if " " in answer else answer for answer in answers]  # the prompt has the stop
        self._spellings = known or spell_answers(plain, self._tokenizer, touching=True)

    @contextmanager
    def answering_with(self, answers: Sequence[str]) -> Iterator[None]:
        before = self._spellings
        self.use_answers(answers)
        try:
            yield
        finally:
            self._spellings = before

    def spell(self, words: Sequence[str]) -> list[list[list[int]]]:
        """The tokens of each word, for each of the three places that `spelling_of` tells apart."""
        return spell_answers(words, self._tokenizer, touching=True)

    def open_words(self) -> list[str]:
        """Its answers if there is no list: lower-case words of one token, also such as `haired` after a hyphen."""
        file = KeptFile(hub.fetch(self._config), "open words")
        if not (found := self._open or file.read()[1]):
            file.write({}, **(found := self._find_open_words()))
        self._open = found
        return list(found["words"])

    def _find_open_words(self) -> dict[str, Any]:
        """A word has no spelling for the places in which it is not offered."""
        texts = {
            text.strip() for text in self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        }
        words = sorted(text for text in texts if text.isalpha() and text == text.lower())
        spelt = {
            word: forms if len(forms[0]) == 1 else [[], [], forms[2]]
            for word, *forms in zip(words, *spell_answers(words, self._tokenizer, touching=True), strict=True)
            if 1 in (len(forms[0]), len(forms[2]))
        }
        return {"words": list(spelt), "spellings": [[forms[at] for forms in spelt.values()] for at in range(3)]}

    def score(self, sentence_BD: Tensor, seen: list[Tensor], text: Text) -> Tensor:
        logs_BW, spelling_B = functional.log_softmax(self.output(sentence_BD).float(), -1), spelling_of(text)
        scores_BV = logs_BW.amin(1, keepdim=True).repeat(1, len(self._spellings[0]))
        for number, spellings in enumerate(self._spellings):
            if len(rows := (spelling_B == number).nonzero()[:, 0]):
                offered = [at for at, tokens in enumerate(spellings) if tokens]
                own = [spellings[at] for at in offered]
                by_first_token_BV = logs_BW[rows[:, None], [tokens[0] for tokens in own]]
                scores_BV[rows[:, None], offered] = self._with_long_answers(
                    by_first_token_BV, own, _rows_of(text, rows)
                )
        return scores_BV

    def read_words(self, questions: Sequence[Question], words: Sequence[str]) -> list[tuple[float, list[int]]]:
        """For each blank, the mean log-probability of its own word's tokens, and those tokens. It reads no preamble."""
        text = tokenise_prompts(questions, self._tokenizer, self._config.someone)
        forms = spell_answers(
            [word.lower() if word.isupper() else word for word in words], self._tokenizer, touching=True
        )
        tokens = [forms[form][at] for at, form in enumerate(spelling_of(text).tolist())]
        device, scores_B = self.output.weight.device, torch.zeros(len(tokens))
        for length in set(map(len, tokens)):
            rows = [at for at, own in enumerate(tokens) if len(own) == length]
            own = {name: value.to(device) for name, value in _rows_of(text, torch.tensor(rows)).items()}
            logs_BNW = functional.log_softmax(self.output(self._states_at_masks(own, length)).float(), -1).cpu()
            scores_B[rows] = logs_BNW.gather(2, torch.tensor([tokens[at] for at in rows])[..., None]).mean((1, 2))
        return list(zip(scores_B.tolist(), tokens, strict=True))

    def _with_long_answers(self, scores_BV: Tensor, spellings: list[list[int]], text: Text) -> Tensor:
        """Each length costs a pass, so a row gets it only if the first token of such an answer comes near the best."""
        margin = _LONG_ANSWER_MARGIN if len(spellings) > _FEW_ANSWERS else torch.inf
        best_B = scores_BV.new_full((len(scores_BV),), -torch.inf)
        for length in sorted(set(map(len, spellings))):
            columns = [at for at, tokens in enumerate(spellings) if len(tokens) == length]
            rows = (scores_BV[:, columns].amax(1) > best_B - margin).nonzero()[:, 0]
            if length > 1 and len(rows):
                tokens_NV = pad([spellings[at] for at in columns], length).T.to(rows.device)
                states_BND = self._states_at_masks(_rows_of(text, rows), length)
                logs_BNW = functional.log_softmax(self.output(states_BND).float(), -1)
                scores_BV[rows[:, None], columns] = logs_BNW.gather(2, tokens_NV.expand(len(rows), -1, -1)).mean(1)
            best_B = torch.maximum(best_B, scores_BV[:, columns].amax(1))
        return scores_BV

    def _states_at_masks(self, text: Text, count: int) -> Tensor:
        tokens_BL, blank_B1 = text["tokens_BL"], text["blank_B"][:, None]
        if int(text["width_B"].max()) + count - 1 > (limit := most_tokens(self._tokenizer)):
            raise QuestionError(f"a choice of {count} tokens takes its sentence past the limit of {limit}; shorten it")
        places_L = torch.arange(tokens_BL.shape[1] + count - 1, device=tokens_BL.device)
        longer_BL = tokens_BL.gather(1, places_L - (places_L - blank_B1).clamp(0, count - 1))
        states_BLD = self.states(self.embed({"tokens_BL": longer_BL}, {}), text["width_B"] + count - 1)
        return states_BLD.gather(1, (blank_B1 + places_L[:count])[..., None].expand(-1, -1, self.size))


class AdaptedEncoder(LanguageEncoder):
    """LoRA adapters, and a head that starts as the mean output embedding of each answer's tokens.

    All that is trained starts at zero, so untrained it ranks one-token answers exactly as the zero-shot model does.
    """

    start_weight: Tensor
    start_bias: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        import peft

        names = {name.rpartition(".")[2] for name, _ in self.model.named_modules()}
        if not (targets := [name for name in _QUERY_AND_VALUE if name in names]):
            raise ModelError(f"{self._config.model} has no query and value layers that vfib knows; use lm-zero-shot")
        rank = self._config.rank
        adapters = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets)
        peft.inject_adapter_in_model(adapters, self.model)
        bias = self.output.bias if self.output.bias is not None else torch.zeros(self.output.out_features)
        for name, table in (("start_weight", self.output.weight), ("start_bias", bias)):
            means = [table[tokens].mean(0) for spellings in self._spellings for tokens in spellings]
            self.register_buffer(name, torch.stack(means), persistent=False)
        self.change = zero_linear(self.size, len(blueprint.answers), bias=True)

    def score(self, sentence_BD: Tensor, seen: list[Tensor], text: Text) -> Tensor:
        by_spelling_B3V = functional.linear(sentence_BD, self.start_weight, self.start_bias).unflatten(1, (3, -1))
        return by_spelling_B3V.take_along_dim(spelling_of(text)[:, None, None], 1)[:, 0] + self.change(sentence_BD)


class VideoEncoder(AdaptedEncoder):
    """The video goes in twice: as input, and through the paper's attention, queried by the state at the blank.

    The clip's mean region and mean shot are projected onto the first and the last input token. Those two carry no
    word, and tokens of their own would disturb the untrained model.
    """

    def __init__(
        self, blueprint: Blueprint, views: Sequence[str] = ("grid", "shots"), seen_size: int | None = None
    ) -> None:
        """The `views` go onto the first and the last token. `seen_size` is that of the vectors that `score` gets."""
        super().__init__(blueprint)
        width = self.model.get_input_embeddings().embedding_dim
        self.to_token = nn.ModuleDict({name: zero_linear(blueprint.widths[name], width) for name in views})
        self.fuse = zero_linear(seen_size or self.size, self.size)
        self.dropout = nn.Dropout(blueprint.model.dropout)

    def embed(self, text: Text, video: Views) -> Tensor:
        inputs_BLD = super().embed(text, video)
        places_L = torch.arange(inputs_BLD.shape[1], device=inputs_BLD.device)
        ends = places_L[None] == 0, places_L == text["width_B"][:, None] - 1
        for name, at_BL in zip(self.to_token, ends, strict=False):
            token_BD = self.to_token[name](self._to_unit_length(video[name].mean_BD()))
            inputs_BLD = inputs_BLD + at_BL[..., None] * token_BD[:, None]
        return inputs_BLD

    def score(self, sentence_BD: Tensor, seen: list[Tensor], text: Text) -> Tensor:
        return super().score(sentence_BD + self.fuse(self._to_unit_length(torch.stack(seen).sum(0))), seen, text)

    def _to_unit_length(self, values_BD: Tensor) -> Tensor:
        """Scales values of about 1 each to a vector of about length 1, with dropout.

        Unscaled, Adam's first steps would swamp the embeddings that the result is added to.
        """
        return self.dropout(values_BD) * values_BD.shape[1] ** -0.5


def _rows_of(text: Text, rows: Tensor) -> Text:
    return {name: value[rows] for name, value in text.items()}


def _fingerprint(model: nn.Module) -> Tensor:
    """A digest of a sample of every tensor, whatever its name and order."""
    samples = sorted(value.detach().flatten()[::997].numpy().tobytes() for value in model.parameters())
    return torch.tensor(list(hashlib.sha256(b"".join(samples)).digest()), dtype=torch.uint8)


def zero_linear(inputs: int, outputs: int, *, bias: bool = False) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
