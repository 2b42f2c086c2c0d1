"""Rows whose words follow their vectors' classes, with a code each."""

import numpy as np
from xxhash import xxh32_intdigest

from tests.support import clusters

VECTORS, CLASSES, QUERIES, _ = clusters()
SHELVES = np.arange(600) % 50


def word(number):
    """A made-up word that is its own stem."""
    return "".join("bcdfghkmpq"[int(digit)] + "o" for digit in f"{number:03}") + "x"


def made_up_texts(classes, seed=0):
    random = np.random.default_rng(seed)
    return [
        " ".join(word(40 * label + rank % 90) for rank in random.zipf(1.3, random.integers(3, 30)))
        for label in classes
    ]


PLAIN_TEXTS = made_up_texts(CLASSES)
TEXTS = [f"{text} ZX{4000 + row}" for row, text in enumerate(PLAIN_TEXTS)]


def hashing_model(seed=0):
    """A text's vector is the sum of a random vector for each of its words."""

    def vector(each):
        return np.random.default_rng([seed, xxh32_intdigest(each.encode())]).normal(size=16)

    return lambda texts: np.array([sum(map(vector, text.split() or [""])) for text in texts], np.float32)
