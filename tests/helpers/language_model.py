"""A masked language model with random weights, small enough to train in a test."""

import string

import torch
import transformers

_WORDS = "the a red blue green yellow purple white circle square triangle moves left right up ##wards john"


def write_language_model(folder):
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", *_WORDS.split(), *letters])
    transformers.BertTokenizer(vocab={token: at for at, token in enumerate(tokens)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), initializer_range=0.3, **sizes)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    return folder
