"""An image-text model with random weights, small enough for a test."""

import torch
import transformers

TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def write_image_text_model(folder, language_model, kind="Siglip"):
    """It borrows the language model's tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(language_model, model_input_names=["input_ids"])
    text = TOWER | {"vocab_size": len(tokenizer), "max_position_embeddings": 24, "eos_token_id": tokenizer.sep_token_id}
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}Model")(
        getattr(transformers, f"{kind}Config")(vision_config=VISION, text_config=text)
    )
    model.logit_scale.data.fill_(5)
    for part in (model, tokenizer, transformers.ViTImageProcessor(size=SQUARE)):
        part.save_pretrained(folder)
    return folder
