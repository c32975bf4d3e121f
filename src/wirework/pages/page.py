"""Results become one HTML file that needs nothing outside itself."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from wirework.errors import InputError
from wirework.pages.groups import Labels
from wirework.pages.kinds import kind_of
from wirework.text import printable

MARK = b'<meta name="generator" content="wirework">'
SCRIPTS = (
    "elements.js",
    "wiring.js",
    "heads.js",
    "search.js",
    "lists.js",
    "explained.js",
    "viewer.js",
    "readout.js",
    "replies.js",
    "scrolling.js",
)


def render(*results: object, labels: Labels | None = None) -> str:
    """Return one offline page, with a chapter for each result."""
    if not results:
        raise InputError("A page needs at least one result.")
    chapters = [kind_of(result).chapter(result, labels or {}) for result in results]
    script = "\n".join(map(_static, SCRIPTS))
    templates = Environment(
        loader=PackageLoader("wirework.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_spelt_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        chapters=chapters,
        style=Markup(_static("page.css")),
        script=Markup(script),
        # The page's policy lets this one script run, so text that escaped its quoting still could not.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _static(name: str) -> str:
    return (files("wirework.pages") / "static" / name).read_text(encoding="utf-8")


def _spelt_out(value: Any) -> Any:
    """Spell out control characters, which could reverse the text around a name, or fail to encode."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
