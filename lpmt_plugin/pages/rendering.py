"""Fills a page's template. Every value is escaped, and the page may load nothing and run only its own script."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup


def render(template: str, script: str | None = None, **values: Any) -> str:
    """``script`` names a file of this package, which the page gets as ``code``."""
    code = "" if script is None else (files(__package__) / script).read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    page = templates.get_template(template).render(code=Markup(code), policy=policy, **values)
    return page.encode(errors="replace").decode()  # a lone surrogate cannot be saved as UTF-8
