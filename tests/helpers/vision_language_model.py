"""Generative vision-language models with random weights, small enough for a test."""

import tokenizers
import torch
import transformers

from tests.helpers.image_text_model import SQUARE

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_SPECIAL = ["<end>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", "<video>"]
_SPECIAL += ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
_WORDS = "A The the a red blue green circle square moves left right up upwards big Dialogue Describe this video"
_TEMPLATE = """{% for part in messages[0]['content'] %}{{ 'IMAGE' if part['type'] == 'image' else part['text'] }}\
{% endfor %}<end>Assistant:"""


def _tokenizer(**roles):
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([f" {_WORDS}"], min_frequency=1, special_tokens=_SPECIAL, show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=trained._tokenizer,
        eos_token="<end>",
        pad_token="<end>",
        extra_special_tokens=roles or _SPECIAL[1:],
    )


def write_vision_language_model(folder, kind="SmolVLM", window=64, opening=""):
    """Gemma3 has a sliding `window`, and Qwen3_5 a recurrent layer. The model's turn begins with `opening`."""
    tokenizer, family = _tokenizer(), "Qwen3VL" if kind == "Qwen3_5" else kind
    number = tokenizer.convert_tokens_to_ids
    text = SIZES | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "initializer_range": 0.5, "pad_token_id": 0}
    vision, picture = SIZES | {"image_size": 32, "patch_size": 8}, "<image>"
    if kind == "SmolVLM":
        config = transformers.SmolVLMConfig(
            text_config=text, vision_config=vision, image_token_id=number(picture), pad_token_id=0
        )
        sides = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
        parts = {"image_processor": transformers.SmolVLMImageProcessor(**sides), "image_seq_len": 4}
        parts["video_processor"] = transformers.SmolVLMVideoProcessor(**sides)
    elif kind == "Llava":
        config = transformers.LlavaConfig(text_config=text, vision_config=vision, image_token_id=number(picture))
        square = {"size": {"shortest_edge": 32}, "crop_size": 32}
        parts = {"image_processor": transformers.CLIPImageProcessor(**square), "patch_size": 8}
        parts |= {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    elif kind == "LlavaOnevision":
        grid = {"image_grid_pinpoints": [[32, 32], [64, 64]]}
        config = transformers.LlavaOnevisionConfig(
            text_config=text,
            vision_config=vision,
            image_token_index=number(picture),
            video_token_index=number("<video>"),
            **grid,
        )
        parts = {
            "image_processor": transformers.LlavaOnevisionImageProcessor(size=SQUARE, **grid),
            "num_image_tokens": 16,
        }
        parts |= {
            "video_processor": transformers.LlavaOnevisionVideoProcessor(),
            "vision_feature_select_strategy": "full",
        }
    elif kind == "Gemma3":
        picture, roles = "<|vision_start|>", {"boi": "<|vision_start|>", "eoi": "<|vision_end|>", "image": "<image>"}
        tokenizer = _tokenizer(**{f"{role}_token": token for role, token in roles.items()})
        layers = {"sliding_window": window, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 8}
        config = transformers.Gemma3Config(
            text_config=text | layers,
            vision_config=vision,
            mm_tokens_per_image=4,
            **{f"{role}_token_index": number(token) for role, token in roles.items()},
        )
        parts = {"image_processor": transformers.Gemma3ImageProcessor(size=SQUARE), "image_seq_length": 4}
    else:
        picture = "<|vision_start|><|image_pad|><|vision_end|>"
        vision = {"depth": 1, "hidden_size": 16, "num_heads": 2}
        if kind == "Qwen3_5":
            heads = {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
            text |= heads | {"layer_types": ["linear_attention", "full_attention"]}
            text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "head_dim": 32}
            vision |= {"out_hidden_size": 16, "intermediate_size": 32, "patch_size": 14}
        if kind == "Qwen3VL":
            text["head_dim"] = 8
            vision |= {
                "out_hidden_size": 16,
                "intermediate_size": 32,
                "patch_size": 14,
                "deepstack_visual_indexes": [0],
            }
        config = getattr(transformers, f"{kind}Config")(
            text_config=text | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
            vision_config=vision | ({"embed_dim": 16} if kind == "Qwen2VL" else {}),
            image_token_id=number("<|image_pad|>"),
            video_token_id=number("<|video_pad|>"),
            vision_start_token_id=number("<|vision_start|>"),
        )
        parts = {"image_processor": transformers.Qwen2VLImageProcessor(min_pixels=56**2, max_pixels=112**2)}
        parts["video_processor"] = getattr(transformers, f"{family}VideoProcessor")()
    torch.manual_seed(0)
    getattr(transformers, f"{kind}ForConditionalGeneration")(config).save_pretrained(folder)
    template = _TEMPLATE.replace("IMAGE", picture) + opening
    getattr(transformers, f"{family}Processor")(tokenizer=tokenizer, chat_template=template, **parts).save_pretrained(
        folder
    )
    return folder


@torch.no_grad()
def plain_log_probability(folder, pictures, caption, request="Describe this video in one short sentence."):
    """One pass over pictures, prompt and caption."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor.do_image_splitting = False
    content = [{"type": "image"}] * len(pictures) + [{"type": "text", "text": request}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}])
    shown = {"images": [list(pictures)]} if len(pictures) else {}
    inputs = processor(text=[f"{prompt} {caption}"], **shown, return_tensors="pt")
    count = len(processor.tokenizer(f" {caption}").input_ids)
    return float(model(**inputs).logits[0, -count - 1 : -1].log_softmax(1).gather(1, inputs.input_ids.T[-count:]).sum())
