"""The text side of an image-text model such as SigLIP or CLIP. No remote code is ever run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from models.blueprint import Blueprint, PublishedModel
from models.errors import ModelError
from models.learning.devices import frozen_in_bfloat16
from models.pretrained import hub
from vfib_common.bfloat16 import bfloat16_pays
from vfib_common.guard import FastPath, current_guard, tensor_error
from vfib_common.hub_files import TOKENIZER, model_folder
from vfib_common.hub_loading import load, load_model

BFLOAT16_TEXT = FastPath("bfloat16 for the text tower", "float32", 0.05)
WORD_PROMPT = "a video of {}"
_TEXTS_AT_ONCE = 64
_ADVICE = (
    "--spatial-backbone must be a SigLIP or CLIP model, such as hf/google/siglip-base-patch16-224, "
    "or for shots --temporal-backbone an X-CLIP model"
)


def image_text_model_of(blueprint: Blueprint) -> PublishedModel:
    """For a method that declares `uses_image_text_model`."""
    if blueprint.image_text is None:
        raise ModelError(f"{blueprint.model.variant} embeds words; give it uses_image_text_model = True")
    return blueprint.image_text


def folder_of(published: PublishedModel) -> Path:
    hub.require_extra()
    with hub.loading(published.name, _ADVICE):
        return model_folder(published.name, published.revision, [TOKENIZER])


class TextTower:
    def __init__(self, published: PublishedModel) -> None:
        folder = folder_of(published)
        with hub.loading(published.name, _ADVICE):
            model, missing = load_model("AutoModel", folder)
            if missing or not (hasattr(model, "get_text_features") and hasattr(model, "logit_scale")):
                raise ModelError(f"{published.name} has no trained text tower; {_ADVICE}")
            self._tokenizer = load("AutoTokenizer", folder)
        hub.check_tokenizer(self._tokenizer, model, published.name)
        del model.vision_model
        self._model = model
        self.logit_scale = float(model.logit_scale.exp())
        """What the model multiplies a cosine by."""

    @classmethod
    def of(cls, blueprint: Blueprint) -> "TextTower":
        return cls(image_text_model_of(blueprint))

    def embed_words(self, words: Sequence[str], device: torch.device) -> Tensor:
        """What a frame that shows each word would look like to the model."""
        return self.embed([WORD_PROMPT.format(word) for word in words], device)

    def embed(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """(texts, D) at unit length, on the CPU."""
        # SigLIP was trained on texts padded to the full length and reads the last place, so shorter ones go wrong.
        length = self._model.config.text_config.max_position_embeddings
        self._model.to(device)
        embeddings = []
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = list(texts[first : first + _TEXTS_AT_ONCE])
            tokens = self._tokenizer(
                batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            embeddings.append(self._embed_tokens(tokens.to(device), torch.device(device)))
        return functional.normalize(torch.cat(embeddings), dim=1)

    def _embed_tokens(self, tokens: Any, device: torch.device) -> Tensor:
        def compute(*, mixed: bool) -> Tensor:
            with frozen_in_bfloat16(device, enabled=mixed):
                return self._model.get_text_features(**tokens).pooler_output.float().cpu()

        if not bfloat16_pays(self._model, device):
            return compute(mixed=False)
        return current_guard().run(
            BFLOAT16_TEXT, lambda: compute(mixed=True), lambda: compute(mixed=False), tensor_error
        )
