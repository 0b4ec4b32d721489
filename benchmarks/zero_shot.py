"""Time `vfib predict --zero-shot` on one blank for each of some clips, beside a plain script with the same models."""

import argparse
import copy
import inspect
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
import huggingface_hub.constants
import numpy as np
import pandas as pd
import torch
import transformers
from torch.nn.functional import normalize

from extractors.stores.views import middles
from manifests.text.words import BLANK_MARK
from pipeline import Predictor, Settings
from pipeline.bundles.untrained import untrained_settings
from pipeline.config.flags import add_flags, read_settings
from pipeline.inference.queries import Query
from vfib_common.bfloat16 import has_bfloat16

_TOKENS_PROPOSED = 200
_CLIPS_TO_WARM_UP = 2
_CLIPS_IN_A_TURN = 16

Answerer = Callable[[list[Query]], list[str]]


class PlainScript:
    """One clip a pass, a cached prefix, padded candidates, and word embeddings that are computed once."""

    def __init__(self, settings: Settings, device: str) -> None:
        self.settings, self.device, self.embeddings = settings, device, dict[str, torch.Tensor]()
        self.dtype = torch.bfloat16 if has_bfloat16(torch.device(device)) else torch.float32
        self.lm, self.lm_tokenizer = self._load("AutoModelForMaskedLM", settings.lm.model)
        self.siglip, self.siglip_processor = self._load("AutoModel", str(settings.spatial.hugging_face_name))
        self.vlm, self.processor = self._load("AutoModelForImageTextToText", settings.vlm.model)
        self.processor.image_processor.do_image_splitting = False

    def _load(self, auto_class: str, name: str) -> tuple[Any, Any]:
        model = getattr(transformers, auto_class).from_pretrained(name, dtype=self.dtype)
        return model.to(self.device).eval(), transformers.AutoProcessor.from_pretrained(name)

    @torch.no_grad()
    def fill(self, query: Query) -> str:
        config, tokenizer = self.settings.vlm, self.processor.tokenizer
        left, right = f"{query.sentence[0].upper()}{query.sentence[1:]}.".split(BLANK_MARK)
        for_siglip, for_vlm = _frames(query.video, self.settings.spatial.max_frames or 4, config.frames)
        content = [*[{"type": "image"}] * len(for_vlm), {"type": "text", "text": config.request}]
        prompt = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = self.processor(text=[f"{prompt} {left}".rstrip()], images=[for_vlm], return_tensors="pt")
        prefix = self.vlm(**inputs.to(self.device, self.dtype), use_cache=True, logits_to_keep=1)
        next_K, tokens_K = prefix.logits[0, -1].float().log_softmax(0).topk(_TOKENS_PROPOSED)
        words = [text.strip() or "_" for text in tokenizer.batch_decode(tokens_K[:, None])]
        fit_K = self._fits(left, right, words)
        few = (fit_K + config.weight * next_K).topk(2 * config.candidates).indices
        prior_K = fit_K[few] + config.weight * next_K[few] + self._evidence(for_siglip, [words[at] for at in few])
        prior_K, best = prior_K.topk(config.candidates)
        after = tokenizer(right, add_special_tokens=False).input_ids
        rows_KL = torch.tensor([[token, *after] for token in tokens_K[few[best]].tolist()], device=self.device)
        cache = copy.deepcopy(next(value for value in prefix.values() if hasattr(value, "get_seq_length")))
        cache.batch_repeat_interleave(len(rows_KL))
        name = "cache" if "cache" in inspect.signature(self.vlm.forward).parameters else "past_key_values"
        logs_KLV = self.vlm(input_ids=rows_KL[:, :-1], **{name: cache}).logits.float().log_softmax(2)
        rest_K = logs_KLV.gather(2, rows_KL[:, 1:, None]).sum((1, 2))
        return words[few[best[(prior_K + config.weight * rest_K).argmax()]]].lower()

    def _fits(self, left: str, right: str, words: list[str]) -> torch.Tensor:
        tokenizer = self.lm_tokenizer
        inputs = tokenizer(f"{self.settings.lm.preamble} {left}{tokenizer.mask_token}{right}", return_tensors="pt")
        logs_V = self.lm(**inputs.to(self.device)).logits[inputs.input_ids == tokenizer.mask_token_id][0].float()
        spelt = tokenizer([f" {word}" for word in words], add_special_tokens=False).input_ids
        return logs_V.log_softmax(0)[[(*tokens, 0)[0] for tokens in spelt]]

    def _evidence(self, frames: list[np.ndarray], words: list[str]) -> torch.Tensor:
        if new := [word for word in words if word not in self.embeddings]:
            length = self.siglip.config.text_config.max_position_embeddings
            texts = self.siglip_processor.tokenizer(
                [f"a video of {word.lower()}" for word in new],
                padding="max_length",
                max_length=length,
                truncation=True,
                return_tensors="pt",
            )
            self.embeddings |= zip(
                new, self.siglip.get_text_features(**texts.to(self.device)).pooler_output, strict=True
            )
        pixels = self.siglip_processor.image_processor(images=frames, return_tensors="pt").to(self.device, self.dtype)
        frames_TD = normalize(self.siglip.get_image_features(**pixels).pooler_output.float())
        words_KD = normalize(torch.stack([self.embeddings[word] for word in words]).float())
        return self.siglip.logit_scale.exp() * (words_KD @ frames_TD.T).amax(1)


def _frames(video: str | Path, *counts: int) -> list[list[np.ndarray]]:
    """For each count, the middle frames of that many equal stretches. Only those are turned into RGB."""
    with av.open(str(video)) as file:
        frames = list(file.decode(video=0))
    return [[frames[at].to_ndarray(format="rgb24") for at in middles(len(frames), count)] for count in counts]


def _race(answerers: dict[str, Answerer], queries: list[Query], right: list[str]) -> list[float]:
    """The seconds of each. They take turns, so that other work on the machine slows them alike."""
    seconds, words = dict.fromkeys(answerers, 0.0), {name: list[str]() for name in answerers}
    for answer in answerers.values():
        answer(queries[:_CLIPS_TO_WARM_UP])
    for first in range(_CLIPS_TO_WARM_UP, len(queries), _CLIPS_IN_A_TURN):
        for name, answer in answerers.items():
            started = time.perf_counter()
            words[name] += answer(queries[first : first + _CLIPS_IN_A_TURN])
            seconds[name] += time.perf_counter() - started
    for name, own in words.items():
        count = sum(map(str.__eq__, own, right[_CLIPS_TO_WARM_UP:]))
        print(f"{name}: {seconds[name]:.1f} s for {len(own)} clips, {count} right")
    return list(seconds.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zero_shot", description=__doc__)
    parser.add_argument("blanks", type=Path, help="a CSV file with the columns video, sentence and answer")
    parser.add_argument("--clips", type=int, default=50)
    add_flags(parser, ())
    options = parser.parse_args()
    settings = untrained_settings(read_settings(options))
    rows = pd.read_csv(options.blanks).drop_duplicates("video")[: options.clips + _CLIPS_TO_WARM_UP]
    folder = settings.data.videos or options.blanks.parent
    queries = [Query(folder / video, sentence) for video, sentence in zip(rows["video"], rows["sentence"], strict=True)]
    torch.set_num_threads(settings.run.cores or torch.get_num_threads())
    predictor, right = Predictor.zero_shot(settings), list(rows["answer"])
    script = PlainScript(settings, predictor.device)

    def by_vfib(some: list[Query]) -> list[str]:
        return [found[0].word if isinstance(found, list) else "" for found in predictor.fill_each(some)]

    plain, own = _race({"A plain script": lambda some: list(map(script.fill, some)), "vfib": by_vfib}, queries, right)
    print(f"{plain / own:.2f} times as fast, on {predictor.device}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as kept:  # or vfib would find word embeddings that the script lacks
        huggingface_hub.constants.HF_ASSETS_CACHE = kept
        main()
