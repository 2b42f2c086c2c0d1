"""Fills a page's template. Every value is escaped, and the page may load nothing and run only its own script."""

import base64
import hashlib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

_CHARACTERS_FOR_DIRECTION = 500


def render(template: str, scripts: Sequence[str] = (), **values: Any) -> str:
    """``scripts`` names files of this package. They are joined into one script, which the page gets as ``code``."""
    code = "\n".join((files(__package__) / name).read_text("utf-8") for name in scripts)
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    templates.filters["direction"] = _direction
    page = templates.get_template(template).render(code=Markup(code), policy=policy, **values)
    return page.encode(errors="replace").decode()  # a lone surrogate cannot be saved as UTF-8


def _direction(text: str) -> str:
    """The value for ``dir``. ``auto`` goes by the first letter, which is wrong if Arabic opens with a brand name."""
    classes = Counter(map(unicodedata.bidirectional, text[:_CHARACTERS_FOR_DIRECTION]))
    return "rtl" if classes["R"] + classes["AL"] > classes["L"] else "auto"
