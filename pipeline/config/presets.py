"""Named sets of defaults. A setting that none of them mentions has the default of its class."""

from typing import Any

Values = dict[str, dict[str, Any]]
"""Settings by section and key."""

UNTRAINED = "untrained"
"""The preset of `predict --zero-shot`."""

_RESNET18 = {"backbone": "timm/resnet18.a1_in1k", "size": 224}
_SIGLIP = {"backbone": "hf/google/siglip-base-patch16-224"}
_SIGLIP_2: dict[str, Any] = {"backbone": "hf/google/siglip2-base-patch16-224"}
_SMALL_MODEL = {"embedding_size": 64, "hidden_size": 96, "joint_size": 128, "attention_size": 64}
_FOUR_FRAMES = _SIGLIP_2 | {"max_frames": 4}
"""On a CPU each takes half a second, so the 20 that a method can read would be most of the work."""
_PLAIN_CAPTION = "What is the main action in this video? Answer with one simple sentence."
_BEST: Values = {
    "spatial": _FOUR_FRAMES,
    "temporal": {"backbone": "flow"},
    "model": {"variant": "cascade(grounded,vlm-lora)", "evidence_weight": 0.45},
    "cascade": {"candidates": 6},
    "lm": {"model": "FacebookAI/roberta-large", "dropout": False},
    "vlm": {"frames": 2, "new_words": True},
}

PRESETS: dict[str, Values] = {
    "demo": {
        "decode": {"shard_clips": 32},
        "spatial": {"weights": "random", "size": 96},
        "temporal": {"weights": "random", "size": 32},
        "model": {**_SMALL_MODEL, "dropout": 0.1},
        "train": {"batch_size": 64, "learning_rate": 3e-3},
    },
    "paper": {},
    "authors": {
        "model": {
            "embedding_size": 500,
            "hidden_size": 1500,
            "joint_size": 7000,
            "attention_size": 200,
            "dropout": 0.7,
        },
        "train": {"optimizer": "adagrad", "learning_rate": 0.01, "batch_size": 64, "weight_decay": 1e-4},
    },
    "cpu": {
        "spatial": _RESNET18,
        "temporal": _RESNET18 | {"size": 112},  # as shots are stored; enlarging them gained nothing on validation
        "model": _SMALL_MODEL,
        "train": {"batch_size": 64, "learning_rate": 0.01, "epochs": 15, "visual_budget": 0.1},
    },
    "grounded": {
        "spatial": _SIGLIP,
        "temporal": _SIGLIP,
        "model": {"variant": "grounded"},
        "lm": {"dropout": False},
    },
    "best": _BEST,
    "large": _BEST
    | {
        "spatial": {"backbone": "hf/google/siglip2-large-patch16-256", "max_frames": 8},
        "vlm": _BEST["vlm"] | {"model": "HuggingFaceTB/SmolVLM2-2.2B-Instruct", "frames": 4},
    },
    UNTRAINED: {
        "spatial": _FOUR_FRAMES,
        "temporal": _SIGLIP_2,
        "model": {"variant": "vlm", "evidence_weight": 1.0},
        "lm": {"preamble": "A man is talking to a woman. A person is showing a dish. A girl is singing."},
        "vlm": {"frames": 2, "request": _PLAIN_CAPTION, "candidates": 5, "weight": 1.6, "temperature": 3.3},
    },
    "motion": {
        "spatial": _RESNET18,
        "temporal": {"backbone": "flow"},
        "model": {**_SMALL_MODEL, "variant": "timeline", "dropout": 0.2},
        "train": {"batch_size": 32, "learning_rate": 5e-3, "epochs": 25},
    },
    # SigLIP 2 was trained against captions, so its features are already close to words, and its licence is Apache 2.0.
    "modern": {
        "spatial": {"backbone": "timm/vit_base_patch16_siglip_224.v2_webli", "size": 224},
        "temporal": {"backbone": "timm/vit_base_patch16_siglip_224.v2_webli", "size": 224},
        "model": {"variant": "lm"},
    },
}

LANGUAGE_MODEL_RECIPE: Values = {
    "model": {"dropout": 0.1},
    "train": {
        "optimizer": "adamw",
        "epochs": 3,
        "batch_size": 32,
        "learning_rate": 1e-3,
        "weight_decay": 0.01,
        "visual_budget": None,
    },
}
"""Takes the place of the preset's recipe for the variants with a language model."""

OVER_RECIPES: dict[str, Values] = {name: {"train": {"epochs": 1}} for name in ("best", "large")}
"""By preset, the settings that also take the place of a method's own recipe."""

OPTIONAL_STREAMS = {"best": ("temporal",), "large": ("temporal",)}
"""By preset, the streams that a method reads if it can, as if the user had named their backbones."""
