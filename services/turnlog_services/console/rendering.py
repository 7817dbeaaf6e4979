"""The templates, and the files that pages link to."""

import functools
import hashlib
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from turnlog.evidence import diff
from turnlog_services.console import markdown, wording

environment = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
environment.globals.update(markdown=markdown.render, words=wording, compared=diff.field)

ASSETS = {each.name: each.read_bytes() for each in files(__package__).joinpath("static").iterdir()}
ASSETS_VERSION = hashlib.sha256(b"".join(map(ASSETS.__getitem__, sorted(ASSETS)))).hexdigest()[:12]


@functools.cache
def components(template: str) -> Any:
    """A template's macros, as functions."""
    return environment.get_template(template).module


def document(template: str, **values: Any) -> Markup:
    return Markup(environment.get_template(template).render(values))
