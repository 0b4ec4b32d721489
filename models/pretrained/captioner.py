"""A generative vision-language model that reads clips in batches, to say how likely their captions are."""

import gc
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from models.learning.devices import side_by_side
from models.method_settings import VisionLanguageConfig
from models.pretrained.chat_model import TOKENS_OF_A_PICTURE, load_chat_model, outline_chat_model, takes_stored_tokens
from models.pretrained.chat_prompt import ChatPrompts, Prompt, SeenClip
from models.pretrained.int8_tower import use_int8_tower
from models.pretrained.viewing import Viewing, is_within, scoring_only, sees_everything
from vfib_common.bfloat16 import ComputingInFloat32, bfloat16_pays
from vfib_common.guard import FastPath, Guard, current_guard, guarding

BFLOAT16_CAPTIONS = FastPath("bfloat16 for the vision-language model", "float32", 0.15)
CAPTION_TREES = FastPath("captions read as a tree", "one caption at a time", 0.002)
CLIP_BATCHES = FastPath("clips read in batches", "one clip at a time", 0.002)
"""The tolerances are in log-probability for each token. In bfloat16 the first holds for the others too."""
TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 16_384}
"""In one pass, until memory runs out."""
_TOKENS_WITH_ADAPTERS_ON_A_CPU = 512
"""Training keeps the activations, and a CPU that runs out of memory gets no second try."""
READ_PIXELS_ALONE = {"cpu"}
"""There, the vision tower is fastest with one picture on each core. Only its tokens are read in batches."""

_Result = TypeVar("_Result")


class Captioner:
    is_frozen = True
    """Then the reading of a single clip is kept, so that another question about it costs only its own words."""

    def __init__(self, config: VisionLanguageConfig) -> None:
        self._config = config
        processor, self.empty_model = outline_chat_model(config)
        self.tokenizer, self.prompts = processor.tokenizer, ChatPrompts(processor, self.empty_model.config, config)
        self._model: Any = None
        self._device, self._halvings = torch.device("cpu"), 0
        self._last: tuple[object, dict[bool, Viewing]] = None, {}

    @property
    def model(self) -> Any:
        """Loaded when it is first needed, for the device that was last used."""
        if self._model is None:
            is_wanted = bfloat16_pays(self.empty_model, self._device)
            in_bfloat16 = is_wanted and not current_guard().has_refused(BFLOAT16_CAPTIONS)
            self._model = self.load(self._device, torch.bfloat16 if in_bfloat16 else torch.float32)
            if self.is_frozen:  # adapters keep the tower that they were trained with
                use_int8_tower(self._model)
        return self._model

    def load(self, device: torch.device, dtype: torch.dtype) -> Any:
        return load_chat_model(self._config, self.empty_model, device, dtype, trains=not self.is_frozen)

    def unload(self) -> None:
        self._model, self._last = None, (None, {})
        gc.collect()
        torch.cuda.empty_cache()

    @property
    def most_tokens(self) -> int:
        most = TOKENS_AT_ONCE[self._device.type]
        if self._device.type == "cpu" and not self.is_frozen:
            most = min(most, _TOKENS_WITH_ADAPTERS_ON_A_CPU)
        return most >> self._halvings

    def tokens_to_read(self, texts: Sequence[str]) -> int:
        """At most about this many, for one clip and these texts about it."""
        return TOKENS_OF_A_PICTURE * self._config.frames + sum(map(len, texts)) // 3

    def halve_batches(self) -> bool:
        """For when memory has run out. False if they can get no smaller."""
        self._halvings, self._last = self._halvings + 1, (None, {})
        return self.most_tokens > 0

    def for_each_batch(
        self,
        clips: Iterable[SeenClip],
        device: torch.device,
        work: Callable[[Viewing, slice], _Result],
        *,
        for_questions: bool = False,
    ) -> list[_Result]:
        """Read the clips, and call `work` with each batch and its place among them. Reading is the slow part.

        If memory runs out, `work` is called again with fewer clips. `for_questions`, the prompts stop short of the
        request for a caption.
        """
        if device != self._device:
            self.unload()
            self._device, self._halvings = device, 0
        results: list[_Result] = []
        waiting: list[Prompt] = []
        unread, done = (self.prompts.of(clip, for_questions=for_questions) for clip in clips), 0
        with guarding(current_guard()):
            while count := self._next_batch(waiting, unread):
                try:
                    viewing = self._checked_viewing(waiting[:count], for_questions=for_questions)
                    results.append(work(viewing, slice(done, done + count)))
                except torch.OutOfMemoryError:
                    if not self.halve_batches():
                        raise
                else:
                    done, waiting = done + count, waiting[count:]
                viewing = None  # type: ignore[assignment]  # frees its memory for the next
        return results

    def read_clip(self, clip: SeenClip, device: torch.device) -> Viewing:
        return self.for_each_batch([clip], device, lambda viewing, _: viewing)[0]

    def _next_batch(self, waiting: list[Prompt], unread: Iterable[Prompt]) -> int:
        """How many of the first `waiting` prompts to read together. This adds to them from the `unread`."""
        count, longest = 0, 0
        while len(waiting) > count or _take_one(unread, waiting):
            longest = max(longest, len(waiting[count]))
            if count and not ((count + 1) * longest <= self.most_tokens and waiting[count].joins(waiting[0])):
                break
            count += 1
        if count:
            self._settle_precision(waiting[0])
        if count > 1 and self._device.type in READ_PIXELS_ALONE and waiting[0].has_pixels:
            waiting[:count] = self._through_tower(waiting[:count])
            count = 1 if waiting[0].has_pixels else count
        return count if count < 2 or self._trusts_batches(waiting[:2]) else 1

    def _through_tower(self, prompts: Sequence[Prompt]) -> Sequence[Prompt]:
        """With tokens in the place of their pixels, where that pays and the model allows it."""
        model, pictures = self.model, [each.single_pictures() for each in prompts]
        is_wanted = self._device.type in READ_PIXELS_ALONE and current_guard().enabled
        if not (is_wanted and all(pictures) and takes_stored_tokens(model)):
            return prompts

        def tokens_of(picture: dict[str, Tensor]) -> Tensor:
            inputs = picture | {"pixel_values": picture["pixel_values"].to(model.dtype)}
            return model.base_model.get_image_features(**inputs).pooler_output[0]

        tokens = iter(side_by_side(tokens_of, [picture for own in pictures for picture in own]))
        return [prompt.with_tokens([next(tokens) for _ in own]) for prompt, own in zip(prompts, pictures, strict=True)]

    def _settle_precision(self, prompt: Prompt) -> None:
        @torch.no_grad()
        def error() -> float:
            clip = prompt.clip._replace(shown=prompt.clip.shown[:1], seconds=())  # each picture costs seconds on a CPU
            short = [self.prompts.of(clip)]
            found = self._read(short).probe(in_trees=False)
            with ComputingInFloat32(), guarding(Guard(enabled=False)):
                return float(np.abs(found - self._read(short).probe(in_trees=False)).max())

        if self.model.dtype == torch.bfloat16 and not current_guard().trusts(BFLOAT16_CAPTIONS, error):
            self.unload()

    def _trusts(self, path: FastPath, measure: Callable[[], float]) -> bool:
        if self.model.dtype == torch.bfloat16:
            path = path._replace(tolerance=BFLOAT16_CAPTIONS.tolerance)
        return current_guard().trusts(path, torch.no_grad()(measure))

    def _trusts_batches(self, pair: Sequence[Prompt]) -> bool:
        def error() -> float:
            together = self._read(pair).probe(1, in_trees=True)
            return float(np.abs(together - self._read(pair[1:]).probe(in_trees=False)).max())

        return sees_everything(self.model) and self._trusts(CLIP_BATCHES, error)

    def _checked_viewing(self, prompts: Sequence[Prompt], *, for_questions: bool) -> Viewing:
        if len(prompts) > 1:
            return self._read(prompts)

        def read() -> Viewing:
            return self._read(self._through_tower(prompts))

        viewing = self._kept(prompts[0].clip, read, for_questions=for_questions) if self.is_frozen else read()
        viewing.in_trees = viewing.can_read_trees and self._trusts(CAPTION_TREES, viewing.error_of_trees)
        return viewing

    def _kept(self, clip: SeenClip, read: Callable[[], Viewing], *, for_questions: bool) -> Viewing:
        frames = [(clip.shown.cpu().numpy(), 0)] if isinstance(clip.shown, Tensor) else clip.shown
        shown = clip[1:], [(values.shape, sha256(values.tobytes()).digest(), time) for values, time in frames]
        if shown != self._last[0]:
            self._last = shown, {}
        if for_questions not in (kept := self._last[1]):
            kept[for_questions] = read()
        return kept[for_questions]

    def _read(self, prompts: Sequence[Prompt]) -> Viewing:
        model = self.model
        inputs = self.prompts.joined(prompts, model.device, model.dtype)
        if hasattr(model.base_model, "rope_deltas"):
            model.base_model.rope_deltas = None  # or a prompt without pictures would keep the last clip's
        try:
            with scoring_only(model, [(0, 0)]):
                output = model(**inputs, use_cache=True)
        except (AttributeError, TypeError):
            if not ("mm_encoder_outputs" in inputs and self.prompts.tokens_as_list):
                raise
            self.prompts.tokens_as_list = False  # only trying tells
            return self._read(prompts)
        # Qwen's models give a picture fewer positions than tokens, and note the difference.
        deltas = getattr(model.base_model, "rope_deltas", None)
        shifts = [0] * len(prompts) if deltas is None else deltas.flatten().tolist()
        return Viewing(
            model,
            self.tokenizer,
            cache=next(value for value in output.values() if hasattr(value, "get_seq_length")),
            is_real_BL=is_within([len(prompt) - 1 for prompt in prompts], model.device),
            last_tokens=[prompt.last_token for prompt in prompts],
            last_positions=[len(prompt) - 1 + int(shift) for prompt, shift in zip(prompts, shifts, strict=True)],
            gap=self.prompts.gap,
            most_tokens=self.most_tokens,
        )


def _take_one(source: Iterable[Prompt], target: list[Prompt]) -> bool:
    if (prompt := next(iter(source), None)) is not None:
        target.append(prompt)
    return prompt is not None
