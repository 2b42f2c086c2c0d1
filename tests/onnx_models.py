"""Model folders that run in fastembed and need no download. The ONNX files are written field by field."""

import json

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers


def message(*fields):
    """Protobuf's wire form of (number, value) pairs, whose values are integers, texts or bytes."""

    def varint(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    parts = []
    for number, value in fields:
        value = value.encode() if isinstance(value, str) else value
        is_number = isinstance(value, int)
        parts += [varint(number << 3 | 2 * (not is_number))]
        parts += [varint(value)] if is_number else [varint(len(value)), value]
    return b"".join(parts)


def write_model(folder, word_vectors, sums=False):
    """A model that gives each word its vector, and any other token zeros. With ``sums`` it adds them up."""
    words = {word: number for number, word in enumerate(["[PAD]", *word_vectors])}
    table = np.array([0 * np.array(next(iter(word_vectors.values()))), *word_vectors.values()], np.float32)
    nodes = [message((1, "table"), (1, "input_ids"), (2, "tokens"), (4, "Gather"))]
    if sums:
        axes = message((1, "axes"), (8, 1), (20, 7))
        keepdims = message((1, "keepdims"), (3, 0), (20, 2))
        nodes += [message((1, "tokens"), (2, "sums"), (4, "ReduceSum"), (5, axes), (5, keepdims))]

    def tensor(name, element_type):
        return message((1, name), (2, message((1, message((1, element_type))))))

    graph = message(
        *((1, node) for node in nodes),
        (5, message((1, len(table)), (1, table.shape[1]), (2, 1), (8, "table"), (9, table.tobytes()))),
        (11, tensor("input_ids", 7)),
        (11, tensor("attention_mask", 7)),
        (12, tensor("sums" if sums else "tokens", 1)),
    )
    folder.mkdir()
    (folder / "model.onnx").write_bytes(message((1, 8), (7, graph), (8, message((2, 11)))))
    tokenizer = Tokenizer(models.WordLevel(words, "[PAD]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 512, "pad_token": "[PAD]"}))
    return str(folder)
