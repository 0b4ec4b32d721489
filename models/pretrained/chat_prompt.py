"""The request for a caption, as a vision-language model's inputs: with pictures, their stored tokens, or neither."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.errors import ModelError
from models.learning.feature_bank import Frame
from models.method_settings import VisionLanguageConfig

Shown = Sequence[Frame] | Tensor
"""A clip's key frames, or their rows of the view `picture_tokens`."""

_AXES_OF_PICTURES = {"pixel_values": -4, "pixel_attention_mask": -3}
_KEY_FRAME = (448, 448, 3)
_TICKS_A_SECOND = 10.0
"""A processor learns a frame's time from its number in a video of some rate."""


class SeenClip(NamedTuple):
    shown: Shown = ()
    """Without pictures, the model reads only text."""
    dialogue: str = ""
    seconds: tuple[float, ...] = ()
    """The times of stored tokens. Without them, those are shown as pictures and never as a video."""


@dataclass(frozen=True)
class Prompt:
    """For one clip, on the CPU."""

    clip: SeenClip
    text: str
    by_token: dict[str, Tensor]
    """The model's arguments that have a value for each token, (1, L)."""
    of_pictures: dict[str, Tensor]

    def __len__(self) -> int:
        return self.by_token["input_ids"].shape[1]

    @property
    def last_token(self) -> int:
        return int(self.by_token["input_ids"][0, -1])

    @property
    def has_pixels(self) -> bool:
        return any(name.startswith("pixel_") for name in self.of_pictures)

    def single_pictures(self) -> list[dict[str, Tensor]]:
        """The vision tower's arguments for each picture. Empty if the model needs more than their pixels."""
        if not (self.has_pixels and self.of_pictures.keys() <= _AXES_OF_PICTURES.keys()):
            return []
        parts = [value.split(1, _AXES_OF_PICTURES[name]) for name, value in self.of_pictures.items()]
        return [dict(zip(self.of_pictures, each, strict=True)) for each in zip(*parts, strict=True)]

    def with_tokens(self, tokens: Sequence[Tensor]) -> "Prompt":
        """The vision tower's output for its `single_pictures` takes their place, as if it had been stored."""
        rows = torch.stack(list(tokens)).float().reshape(len(self.clip.shown), -1)
        return replace(self, clip=self.clip._replace(shown=rows), of_pictures={})

    def joins(self, other: "Prompt") -> bool:
        """Whether the two can share a batch."""
        shapes = [{name: value.shape[1:] for name, value in each.of_pictures.items()} for each in (self, other)]
        return shapes[0] == shapes[1] and bool(len(self.clip.shown)) == bool(len(other.clip.shown))


class ChatPrompts:
    def __init__(self, processor: Any, model_config: Any, config: VisionLanguageConfig) -> None:
        self._processor, self._model_config, self._config = processor, model_config, config
        self.tokens_as_list = True
        """Some models take a tensor for each picture, and others one for all."""
        self._without_pixels = lru_cache(256)(self._make_without_pixels)

    def of(self, clip: SeenClip, *, for_questions: bool = False) -> Prompt:
        """`for_questions`, it lacks the tokens of the request and the ending."""
        if len(clip.shown) and not isinstance(clip.shown, Tensor):
            pictures, seconds = zip(*clip.shown, strict=True)
            text, inputs = self._make(np.array(pictures), clip.dialogue, seconds)
        else:
            is_video = len(clip.seconds) > 1 and self._config.as_video and self._video_is_made_of_pictures
            text, inputs = self._without_pixels(len(clip.shown), clip.dialogue, clip.seconds if is_video else ())
        shape = inputs["input_ids"].shape
        end = shape[1] - (self._tokens_of_request if for_questions else 0)
        by_token = {name: value[:, :end] for name, value in inputs.items() if value.shape == shape}
        return Prompt(clip, text, by_token, {name: value for name, value in inputs.items() if name not in by_token})

    def joined(self, prompts: Sequence[Prompt], device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
        """The model's arguments for all but the last token of each. A shorter one is padded with that token."""
        places_L = torch.arange(max(map(len, prompts)) - 1)
        rows = [
            {name: value[:, places_L.clamp(max=len(each) - 1)] for name, value in each.by_token.items()}
            | each.of_pictures
            for each in prompts
        ]
        joined = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        inputs: dict[str, Any] = {
            name: value.to(device, dtype if value.is_floating_point() else None) for name, value in joined.items()
        }
        if stored := [
            each.clip.shown for each in prompts if isinstance(each.clip.shown, Tensor) and len(each.clip.shown)
        ]:
            tokens = torch.cat(stored).to(device, dtype)
            inputs["mm_encoder_outputs"] = {"image": self._as_tower_output(tokens, joined["input_ids"])}
        return inputs

    @cached_property
    def ending(self) -> str:
        """What follows the request: the end of the user's turn, and the start of the model's."""
        return self._without_pixels(0, "")[0].rpartition(self._config.request.strip())[2]

    @property
    def gap(self) -> str:
        """What the model writes before its first word."""
        return "" if self.ending[-1:].isspace() else " "

    @cached_property
    def _tokens_of_request(self) -> int:
        text = self._config.request.strip() + self.ending
        return len(self._processor.tokenizer(text, add_special_tokens=False).input_ids)

    def _make(self, pictures: np.ndarray, dialogue: str, seconds: Sequence[float] = ()) -> tuple[str, Any]:
        tokenizer = self._processor.tokenizer
        for special in tokenizer.all_special_tokens:
            dialogue = dialogue.replace(special, " ".join(special))
        request = f"Dialogue: {dialogue}\n{self._config.request}" if dialogue else self._config.request
        slots, shown = self._places_of(pictures, seconds)
        prompt = self._as_chat([*slots, {"type": "text", "text": request}])
        begun = bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
        return prompt, self._processor(text=[prompt], **shown, add_special_tokens=not begun, return_tensors="pt")

    def _as_chat(self, content: list[dict[str, str]]) -> str:
        """Up to the first word of the model's answer. Thoughts that the template opens are closed again."""
        messages = [{"role": "user", "content": content}]
        prompt = self._processor.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False)
        return f"{prompt}\n</think>\n\n" if prompt.rstrip().endswith("<think>") else prompt

    def _places_of(self, pictures: np.ndarray, seconds: Sequence[float]) -> tuple[list[dict[str, str]], dict[str, Any]]:
        """The pictures' places in the chat, and the processor's arguments for them."""
        images = {"images": [list(pictures)]} if len(pictures) else {}
        if len(seconds) <= 1:
            return [{"type": "image"}] * len(pictures), images
        if not (self._config.as_video and self._takes_videos):
            timed = (({"type": "text", "text": f"At {each:.1f} s:"}, {"type": "image"}) for each in seconds)
            return [part for parts in timed for part in parts], images
        ticks = [round(each * _TICKS_A_SECOND) for each in seconds]
        total = ticks[-1] + max(1, ticks[0])
        metadata = {"total_num_frames": total, "fps": _TICKS_A_SECOND, "duration": total / _TICKS_A_SECOND}
        video = {"videos": [pictures], "video_metadata": [metadata | {"frames_indices": ticks}]}
        return [{"type": "video"}], video | {"do_sample_frames": False}

    @cached_property
    def _takes_videos(self) -> bool:
        """A processor may have another template for videos, so only trying tells."""
        token = getattr(self._processor, "video_processor", None) and getattr(self._processor, "video_token", None)
        return bool(token) and str(token) in self._as_chat([{"type": "video"}])

    @cached_property
    def _video_is_made_of_pictures(self) -> bool:
        """As for SmolVLM, whose frames get the very tokens that they would as pictures."""
        if not self._takes_videos:
            return False
        prompts = (self._without_pixels(2, "", seconds)[1]["input_ids"] for seconds in ((), (0.0, 1.0)))
        return len({int((tokens == self._model_config.image_token_id).sum()) for tokens in prompts}) == 1

    def _make_without_pixels(
        self, count: int, dialogue: str, seconds: tuple[float, ...] = ()
    ) -> tuple[str, dict[str, Tensor]]:
        """All key frames have one size, so black ones leave the same room for their tokens."""
        prompt, inputs = self._make(np.zeros((count, *_KEY_FRAME), np.uint8), dialogue, seconds)
        inputs = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
        return prompt, self._with_room_as_alone(inputs, count) if count > 1 and not seconds else inputs

    def _with_room_as_alone(self, inputs: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        """The tower has read each picture alone. LLaVA-OneVision would give one of several fewer tokens."""
        tokens_L, picture = inputs["input_ids"][0], self._model_config.image_token_id
        alone = int((self._without_pixels(1, "")[1]["input_ids"] == picture).sum())
        places_N = (tokens_L == picture).nonzero()[:, 0]
        repeats_L = torch.ones_like(tokens_L)
        repeats_L[places_N[:: len(places_N) // count]] += alone - len(places_N) // count
        return {
            name: value.repeat_interleave(repeats_L, 1) if value.shape == (1, len(tokens_L)) else value
            for name, value in inputs.items()
        }

    def _as_tower_output(self, stored: Tensor, prompt_tokens: Tensor) -> Any:
        """Undoes what `extractors.backbones.vision_tower` does to store them."""
        from transformers.utils import ModelOutput

        width = self._model_config.get_text_config().hidden_size
        count = int((prompt_tokens == self._model_config.image_token_id).sum()) // len(stored)
        if not count or stored.shape[1] % (count * width):
            raise ModelError(f"the vision features are not those of {self._config.model}; check --vision-features")
        first, *deeper = stored.unflatten(1, (-1, count, width)).unbind(1)
        tokens = list(first) if self.tokens_as_list else first
        return ModelOutput(pooler_output=tokens, deepstack_features=list(map(list, deeper)))
