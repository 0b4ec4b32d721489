"""A generative vision-language model, asked how likely a caption of a clip is. No remote code is ever run."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.config import VisionLanguageConfig
from models.errors import ModelError
from models.pretrained.hub import check_tokenizer, fetch
from vfib_fast_paths.guard import first_line

Tokens = tuple[int, ...]

_INSTRUCTION = "Describe this video in one short sentence."
_TOKENS_AT_ONCE = 512
"""Each has a score for every token of the vocabulary, which is what takes the memory."""
_PROBE = ("A red circle moves to the left.", "A blue square moves up.")


class Captioner:
    def __init__(self, config: VisionLanguageConfig) -> None:
        folder = fetch(config)
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        advice = f"--vlm-model must be a generative vision-language model, such as {VisionLanguageConfig().model}"
        try:
            loader: Any = transformers.AutoModelForImageTextToText
            model, found = loader.from_pretrained(
                folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            cause = first_line(error)
            raise ModelError(f"{config.model} cannot be loaded ({cause}); {advice}") from None
        if found["missing_keys"] or model.config.is_encoder_decoder or not getattr(processor, "chat_template", None):
            raise ModelError(f"{config.model} is not a trained chat model that reads pictures; {advice}")
        check_tokenizer(processor.tokenizer, model, config.model)
        if getattr(processor.image_processor, "do_image_splitting", False):
            processor.image_processor.do_image_splitting = False  # a key frame is no larger than one tile
        self.model, self._processor, self.tokenizer = model.requires_grad_(False), processor, processor.tokenizer
        self._reads_trees: bool | None = None

    @torch.no_grad()
    def watch(self, pictures: Sequence[np.ndarray], dialogue: str, device: torch.device) -> "Viewing":
        """Read a clip's pictures, uint8 RGB (H, W, 3), and what is said in it. This is the slow part."""
        for special in self.tokenizer.all_special_tokens:
            dialogue = dialogue.replace(special, " ".join(special))
        request = f"Dialogue: {dialogue}\n{_INSTRUCTION}" if dialogue else _INSTRUCTION
        content = [*({"type": "image"} for _ in pictures), {"type": "text", "text": request}]
        prompt = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        begun = bool(self.tokenizer.bos_token) and prompt.startswith(self.tokenizer.bos_token)
        inputs = self._processor(
            text=[prompt],
            images=[[np.array(picture) for picture in pictures]],
            add_special_tokens=not begun,
            return_tensors="pt",
        )
        output = self.model.to(device)(**inputs.to(device), use_cache=True, logits_to_keep=1)
        viewing = Viewing(self.model, self.tokenizer, output, prompt)
        if self._reads_trees is None:
            self._reads_trees = viewing.trees_work()
        viewing.in_trees = self._reads_trees
        return viewing


class Viewing:
    """The model's state after one clip, from which any number of captions go on.

    Captions that begin alike share those tokens: they are read in one pass as a tree, in which a token sees only the
    clip and its own ancestors. A model for which that goes wrong, such as a recurrent one, reads them one by one.
    """

    def __init__(self, model: Any, tokenizer: Any, output: Any, prompt: str) -> None:
        """`output` is what the model gave for the prompt."""
        self._model, self._tokenizer, self._gap = model, tokenizer, "" if prompt[-1].isspace() else " "
        # transformers renamed it within version 5.
        self._cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        self._cache = next(value for value in output.values() if hasattr(value, "get_seq_length"))
        self._first_V = output.logits[0, -1].log_softmax(0)
        # Qwen's models give a picture fewer positions than tokens, and note the difference.
        shift = getattr(self._model.base_model, "rope_deltas", None)
        self._first_position = self._cache.get_seq_length() + (0 if shift is None else int(shift))
        self.in_trees = True

    def tokenise(self, captions: Sequence[str]) -> list[Tokens]:
        """A user's own "<image>" is text."""
        texts = [self._gap + caption for caption in captions]
        return list(map(tuple, self._tokenizer(texts, add_special_tokens=False, split_special_tokens=True).input_ids))

    def spell(self, tokens: Tokens) -> str:
        return self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def log_probabilities(self, captions: Sequence[str]) -> list[float]:
        """Of each whole caption."""
        rows, totals = self.tokenise(captions), {}
        for group in self._groups(rows):
            places, next_NV = self._read([row[:-1] for row in group])
            for row in group:
                totals[row] = float(next_NV[[places[row[:length]] for length in range(len(row))], list(row)].sum())
        return [totals[row] for row in rows]

    def next_tokens(self, beginnings: Sequence[Tokens]) -> Tensor:
        """The log-probability of each token after each beginning, (beginnings, V)."""
        found: dict[Tokens, Tensor] = {}
        for group in self._groups(beginnings):
            places, next_NV = self._read(group)
            found |= {row: next_NV[places[row]].cpu() for row in group}
        return torch.stack([found[row] for row in beginnings])

    def trees_work(self) -> bool:
        self.in_trees = False
        expected = self.log_probabilities(_PROBE)
        self.in_trees = True
        try:
            return bool(np.allclose(self.log_probabilities(_PROBE), expected, atol=0.01))
        except (RuntimeError, ValueError, IndexError):  # it takes no mask of that shape
            return False

    def _groups(self, rows: Sequence[Tokens]) -> Iterator[list[Tokens]]:
        """Those that are read in one pass."""
        group: list[Tokens] = []
        nodes: set[Tokens] = set()
        for row in sorted(set(rows)):
            if group and not (self.in_trees and len(nodes | _beginnings(row)) <= _TOKENS_AT_ONCE):
                yield group
                group, nodes = [], set()
            group.append(row)
            nodes |= _beginnings(row)
        yield from [group] if group else []

    @torch.no_grad()
    def _read(self, rows: Sequence[Tokens]) -> tuple[dict[Tokens, int], Tensor]:
        """Numbers for all beginnings of the rows, the empty one too, and the next token's log-probabilities (N, V)."""
        nodes, device = sorted(set().union(*map(_beginnings, rows))), self._first_V.device
        places = {node: at for at, node in enumerate([(), *nodes])}
        if not nodes:
            return places, self._first_V[None]
        inputs = {"input_ids": torch.tensor([[node[-1] for node in nodes]], device=device)}
        if self.in_trees:
            hidden_NN = torch.full((len(places), len(places)), -torch.inf).fill_diagonal_(0)
            for node in nodes:  # in sorted order, a node comes after its parent
                hidden_NN[places[node], : places[node]] = hidden_NN[places[node[:-1]], : places[node]]
            mask = torch.cat([torch.zeros(len(nodes), self._cache.get_seq_length()), hidden_NN[1:, 1:]], 1)
            positions = torch.tensor([[self._first_position + len(node) - 1 for node in nodes]])
            inputs |= {"attention_mask": mask[None, None].to(device), "position_ids": positions.to(device)}
        inputs[self._cache_name] = copy.deepcopy(self._cache)  # the model adds to it
        logits_NV = self._model(**inputs, use_cache=True).logits[0]
        return places, torch.cat([self._first_V[None], logits_NV.log_softmax(1)])


def _beginnings(row: Tokens) -> set[Tokens]:
    return {row[:length] for length in range(1, len(row) + 1)}
