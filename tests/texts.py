"""Texts whose vectors are looked up, so that tests of text queries need no model."""

import re

from tests.support import clusters

_DATA = clusters()
TEXTS = [f"passage n{row}" for row in range(600)]
LATER = [f"passage n{600 + row}" for row in range(24)]
QUERY = "question n605"


def embedded(text):
    """The number in a text names one of the clusters' rows, and from 600 on one of their queries."""
    row = int(re.search(r"\bn(\d+)", text)[1])
    return (_DATA.vectors[row] if row < 600 else _DATA.queries[row - 600]).tolist()
