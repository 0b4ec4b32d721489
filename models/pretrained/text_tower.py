"""The text side of an image-text model such as SigLIP or CLIP. No remote code is ever run."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from models.blueprint import PublishedModel
from models.errors import ModelError
from models.pretrained.hub import check_tokenizer, require_extra
from vfib_fast_paths.guard import first_line

_PROMPT = "a video of {}"
_TEXTS_AT_ONCE = 64


class TextTower:
    def __init__(self, published: PublishedModel) -> None:
        require_extra()
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        options: dict[str, Any] = {"revision": published.revision, "trust_remote_code": False}
        advice = "--spatial-backbone must be a SigLIP or CLIP model, such as hf/google/siglip-base-patch16-224"
        try:
            model, found = transformers.AutoModel.from_pretrained(
                published.name, dtype=torch.float32, output_loading_info=True, **options
            )
            has_tower = (
                hasattr(model, "get_text_features") and hasattr(model, "logit_scale") and not found["missing_keys"]
            )
            self._tokenizer: Any = (
                transformers.AutoTokenizer.from_pretrained(published.name, **options) if has_tower else None
            )
        except Exception as error:  # the hub's client and each file format raise their own errors
            cause = first_line(error)
            raise ModelError(f"{published.name} cannot be loaded ({cause}); {advice}") from None
        if self._tokenizer is None:
            raise ModelError(f"{published.name} has no trained text tower; {advice}")
        check_tokenizer(self._tokenizer, model, published.name)
        del model.vision_model
        self._model = model.requires_grad_(False)
        self.logit_scale = float(model.logit_scale.exp())
        """What the model multiplies a cosine by."""

    def embed_words(self, words: Sequence[str], device: torch.device) -> Tensor:
        """What a frame that shows each word would look like to the model."""
        return self.embed([_PROMPT.format(word) for word in words], device)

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
            embeddings.append(self._model.get_text_features(**tokens.to(device)).pooler_output.cpu())
        return functional.normalize(torch.cat(embeddings), dim=1)
