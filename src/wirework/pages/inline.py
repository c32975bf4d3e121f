"""A figure as part of the page's own markup, so that its text is in the reader's fonts and can be searched."""

import re
from xml.etree import ElementTree

from markupsafe import Markup

from wirework.pages.plots.canvas import Canvas

NOT_XML = re.compile("[\ufffe\uffff]")
"""The characters that `printable` lets through, and XML does not allow."""


def inline_svg(figure: Canvas, description: str) -> Markup:
    """Return the figure as an `svg` element. It is written out from a tree, so users' text is always escaped."""
    root = ElementTree.fromstring(NOT_XML.sub("\ufffd", figure.svg().decode()))
    for element in root.iter():
        element.tag = _without_namespace(element.tag)
        element.attrib = {_without_namespace(name): value for name, value in element.attrib.items()}
        if style := element.get("style"):
            element.set("style", re.sub(r"font-family:[^;]*;? ?", "", style))
        if element.tag == "g":
            element.attrib.pop("id", None)  # every figure has a `figure_1`, and nothing refers to it
    # matplotlib's style sheet would apply to the whole page. `page.css` has its rule, for figures alone.
    for parent in root.findall(".//style/..") + root.findall("metadata/.."):
        parent[:] = [child for child in parent if child.tag not in ("style", "metadata")]
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": description}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _without_namespace(name: str) -> str:
    return name.rpartition("}")[2]
