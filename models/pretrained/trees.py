"""Texts that begin alike, laid out as trees of tokens so that a model reads each shared beginning only once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Tokens = tuple[int, ...]


class Text(NamedTuple):
    """What follows one of the prompts that a model has read."""

    prompt: int
    tokens: Tokens = ()


class Tree:
    """Its nodes are the beginnings of some texts. Node 0 is the empty one, and each comes after its ancestors."""

    def __init__(self, prompt: int, root_token: int) -> None:
        self.prompt, self.tokens, self.depths = prompt, [root_token], [0]
        self.paths: dict[Tokens, list[int]] = {}
        """For each text, the nodes of its beginnings by their lengths."""
        self._last_descendants = [0]
        self._latest: Tokens = ()

    def __len__(self) -> int:
        return len(self.tokens)

    def size_with(self, tokens: Tokens) -> int:
        return len(self) + len(tokens) - shared_length(self._latest, tokens)

    def add(self, tokens: Tokens) -> None:
        """Texts must come in sorted order."""
        shared = shared_length(self._latest, tokens)
        path = [*self.paths.get(self._latest, [0])[: shared + 1], *range(len(self), self.size_with(tokens))]
        self.tokens += tokens[shared:]
        self.depths += range(shared + 1, len(tokens) + 1)
        self._last_descendants += [0] * (len(tokens) - shared)
        for node in path:
            self._last_descendants[node] = len(self) - 1
        self.paths[tokens], self._latest = path, tokens

    @property
    def branches(self) -> bool:
        return len(self) > len(self._latest) + 1


def shared_length(first: Tokens, second: Tokens) -> int:
    differing = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def grow_trees(texts: Iterable[Text], root_tokens: Sequence[int], most_nodes: int) -> list[Tree]:
    """A tree has more than `most_nodes` only if it does not branch."""
    trees: list[Tree] = []
    for prompt, tokens in sorted(set(texts)):
        last = trees[-1] if trees and trees[-1].prompt == prompt else None
        if last is None or last.size_with(tokens) > max(most_nodes, len(tokens) + 1):
            trees.append(Tree(prompt, root_tokens[prompt]))
        trees[-1].add(tokens)
    return trees


def in_passes(trees: Iterable[Tree], most_tokens: int, least_width: int) -> Iterator[list[Tree]]:
    """Trees of similar sizes together, as many as fit into `most_tokens` once they are padded."""
    batch: list[Tree] = []
    for tree in sorted(trees, key=len, reverse=True):
        if batch and (len(batch) + 1) * max(len(batch[0]), least_width) > most_tokens:
            yield batch
            batch = []
        batch.append(tree)
    yield from [batch] if batch else []


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Each row repeats its last value."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in rows], device=device)


def ancestors(trees: Sequence[Tree], device: torch.device) -> Tensor:
    """(B, N, N): which nodes each node may see. These are its ancestors and itself."""
    last_BN = padded([tree._last_descendants for tree in trees], device)
    nodes_N1 = torch.arange(last_BN.shape[1], device=device)[:, None]
    return (nodes_N1 >= nodes_N1.T) & (nodes_N1 <= last_BN[:, None])
