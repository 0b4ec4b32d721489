"""A vision-language model's state after it has read a batch of clips, and how likely it then finds texts."""

import copy
import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from models.pretrained.trees import Text, Tokens, Tree, ancestors, grow_trees, in_passes, padded

_NODES_IN_A_TREE = 512
"""Attention within a tree grows with the square of this."""
_MASKED_LAYERS = {"full_attention", "sliding_attention"}
"""Any other kind of layer, such as a recurrent one, would let a token see the other branches of a tree."""
_PROBE = ("A red circle moves to the left.", "A blue square moves up.")


@dataclass
class Viewing:
    """The model's state after some prompts, from each of which any number of texts go on.

    Texts that begin alike are read in one pass as a tree, in which a token sees only its prompt and its own ancestors.
    A model for which that goes wrong, such as a recurrent one, has one prompt, and reads its texts one by one.
    """

    model: Any
    tokenizer: Any
    cache: Any
    """Of each prompt but for its last token, padded on the right."""
    is_real_BL: Tensor
    """Which places of the cache are no padding."""
    last_tokens: Sequence[int]
    last_positions: Sequence[int]
    gap: str
    """What stands between a prompt and the first word."""
    most_tokens: int = _NODES_IN_A_TREE
    """In one pass."""
    in_trees: bool = True

    @property
    def can_read_trees(self) -> bool:
        return obeys_masks(self.model) and sum(map(len, self.tokenise(_PROBE))) < self._room

    @property
    def _room(self) -> int:
        """A layer with a sliding window forgets what lies before it, which one mask for all the layers cannot say."""
        windows = filter(None, (getattr(layer, "sliding_window", None) for layer in getattr(self.cache, "layers", ())))
        return min([_NODES_IN_A_TREE, self.most_tokens, *(window - self.is_real_BL.shape[1] for window in windows)])

    def tokenise(self, captions: Sequence[str]) -> list[Tokens]:
        """A user's own "<image>" is text."""
        texts = [self.gap + caption if caption else "" for caption in captions]
        return list(map(tuple, self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True).input_ids))

    def spell(self, tokens: Tokens) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def totals(self, texts: Sequence[Text], starts: Sequence[int] = ()) -> Tensor:
        """The log-probability of each text, or of its tokens from its `starts` on. Gradients flow through it."""
        wanted: dict[Text, list[int]] = {}
        for row, (prompt, tokens) in enumerate(texts):
            wanted.setdefault(Text(prompt, tokens[:-1]), []).append(row)
        totals_B = torch.zeros(len(texts), dtype=torch.float64, device=self.model.device)
        for trees in self._passes(wanted):
            places: dict[tuple[int, int], int] = {}
            scored = [
                (row, places.setdefault((number, node), len(places)), token)
                for number, tree in enumerate(trees)
                for tokens, path in tree.paths.items()
                for row in wanted[Text(tree.prompt, tokens)]
                for node, token in list(zip(path, texts[row].tokens, strict=True))[starts[row] if starts else 0 :]
            ]
            rows_N, places_N, tokens_N = torch.tensor(scored, device=totals_B.device).T
            next_PV = self._read(trees, list(places))[0].to(totals_B.device)
            totals_B = totals_B.index_add(0, rows_N, next_PV[places_N, tokens_N].double())
        return totals_B.float()

    @torch.no_grad()
    def log_probabilities(self, captions: Sequence[str], prompt: int = 0) -> list[float]:
        """Of whole captions."""
        return self.totals([Text(prompt, tokens) for tokens in self.tokenise(captions)]).tolist()

    @torch.no_grad()
    def next_tokens(self, texts: Sequence[Text]) -> Tensor:
        """The log-probability of each token after each text, (texts, V), on the model's device."""
        rows: dict[Text, int] = {}
        parts = []
        for trees in self._passes(texts):
            ends = [(at, tree, tokens) for at, tree in enumerate(trees) for tokens in tree.paths]
            rows |= {Text(tree.prompt, tokens): len(rows) + at for at, (_, tree, tokens) in enumerate(ends)}
            parts.append(self._read(trees, [(at, tree.paths[tokens][-1]) for at, tree, tokens in ends])[0])
        return torch.cat(parts)[[rows[text] for text in texts]]

    def followed_by(self, texts: Sequence[Text]) -> Iterator[tuple[list[int], "Viewing"]]:
        """Viewings whose prompts go on with these texts, each with the numbers of the texts that it has."""
        chains = [grow_trees([Text(prompt, tokens[:-1])], self.last_tokens, 0)[0] for prompt, tokens in texts]
        numbers = {id(chain): number for number, chain in enumerate(chains)}
        for trees in self._batches_of(chains):
            own, prompts = [numbers[id(tree)] for tree in trees], [tree.prompt for tree in trees]
            is_new_BN = is_within([len(tree) for tree in trees], self.is_real_BL.device)
            with torch.no_grad():
                cache = self._read(trees, [(0, 0)])[1]
            longer = replace(
                self,
                cache=cache,
                is_real_BL=torch.cat([self.is_real_BL[prompts], is_new_BN], 1),
                last_tokens=[texts[number].tokens[-1] for number in own],
                last_positions=[self.last_positions[tree.prompt] + len(tree) for tree in trees],
            )
            longer.in_trees = self.in_trees and longer.can_read_trees
            yield own, longer

    def probe(self, prompt: int = 0, *, in_trees: bool) -> np.ndarray:
        """The mean log-probability of a token in each of a few fixed captions."""
        totals = replace(self, in_trees=in_trees).log_probabilities(_PROBE, prompt)
        return np.array(totals) / list(map(len, self.tokenise(_PROBE)))

    def error_of_trees(self) -> float:
        """Raises for a model that takes no mask of a tree's shape."""
        return float(np.abs(self.probe(in_trees=True) - self.probe(in_trees=False)).max())

    def _passes(self, texts: Iterable[Text]) -> Iterator[list[Tree]]:
        return self._batches_of(grow_trees(texts, self.last_tokens, self._room if self.in_trees else 0))

    def _batches_of(self, trees: Sequence[Tree]) -> Iterator[list[Tree]]:
        """Each tree needs a copy of its prompt's cache, so none counts as smaller than that."""
        is_batched = self.in_trees and sees_everything(self.model)
        return in_passes(trees, self.most_tokens if is_batched else 0, self.is_real_BL.shape[1])

    def _read(self, trees: Sequence[Tree], places: Sequence[tuple[int, int]]) -> tuple[Tensor, Any]:
        """The next token's log-probabilities (places, V), each place being a tree and a node, and the longer cache."""
        device, prompts = self.model.device, [tree.prompt for tree in trees]
        inputs, cache = {"input_ids": padded([tree.tokens for tree in trees], device)}, _copy_of(self.cache)
        if is_batch := len(trees) > 1 or len(self.last_tokens) > 1:
            cache.batch_select_indices(torch.tensor(prompts))
        if self.in_trees and (is_batch or trees[0].branches or sees_everything(self.model)):
            own_BNN = ancestors(trees, device)
            sees_BNL = torch.cat([self.is_real_BL[prompts][:, None].expand(-1, own_BNN.shape[1], -1), own_BNN], 2)
            inputs["attention_mask"] = torch.where(sees_BNL, 0.0, -torch.inf)[:, None].to(self.model.dtype)
            positions = [[self.last_positions[tree.prompt] + depth for depth in tree.depths] for tree in trees]
            inputs["position_ids"] = padded(positions, device)
        # transformers renamed it within version 5.
        inputs["cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"] = cache
        with scoring_only(self.model, places), nullcontext() if obeys_masks(self.model) else _saving_copies_of(cache):
            return self.model(**inputs, use_cache=True).logits[0].float().log_softmax(1), cache


def is_within(lengths: Sequence[int], device: torch.device) -> Tensor:
    """(B, the longest): true up to each length."""
    return torch.arange(max(lengths), device=device) < torch.tensor(lengths, device=device)[:, None]


def obeys_masks(model: Any) -> bool:
    return _MASKED_LAYERS.issuperset(getattr(model.config.get_text_config(), "layer_types", None) or ())


def sees_everything(model: Any) -> bool:
    """Whether every layer attends to all earlier tokens. Only then can a mask hide padding."""
    config = model.config.get_text_config()
    kinds = getattr(config, "layer_types", None)
    return set(kinds) == {"full_attention"} if kinds else not getattr(config, "sliding_window", None)


@contextmanager
def scoring_only(model: Any, places: Sequence[tuple[int, int]]) -> Iterator[None]:
    """The logits are (1, places, V), for these rows and columns of the input. All of them would fill the memory."""

    def chosen(layer: object, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][torch.tensor(places).unbind(1)][None]

    with model.get_output_embeddings().register_forward_pre_hook(chosen):
        yield


def _tensors_in(cache: Any) -> list[Tensor]:
    held = tree_leaves([vars(part) for part in (cache, *getattr(cache, "layers", ()))])
    return [each for each in held if isinstance(each, Tensor)]


def _copy_of(cache: Any) -> Any:
    """The model adds to a cache. `deepcopy` alone refuses tensors that gradients flow through."""
    return copy.deepcopy(cache, {id(each): each.clone() for each in _tensors_in(cache)})


def _saving_copies_of(cache: Any) -> AbstractContextManager[None]:
    """A recurrent layer overwrites its state in the cache, which the backward pass still needs."""
    places = {each.untyped_storage().data_ptr() for each in _tensors_in(cache)}

    def save(tensor: Tensor) -> Tensor:
        return tensor.detach().clone() if tensor.untyped_storage().data_ptr() in places else tensor.detach()

    return torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor)
