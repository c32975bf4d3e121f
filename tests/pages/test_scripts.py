from xml.etree import ElementTree

import pytest

from wirework.pages.plots.canvas import column, shorten
from wirework.pages.sections import figure_section


@pytest.mark.filterwarnings("error")
def test_a_page_s_figure_leaves_any_script_for_the_reader_s_fonts_to_draw():
    names = ["地理", "भूगोल", "<script>&"]
    figure, axes = column(2, "x", "y")
    axes.set_xticks(range(3), [shorten(name, 1) for name in names])
    picture = ElementTree.fromstring(figure_section("", "", figure, "").values["picture"])
    assert set(names) <= {text.text for text in picture.findall(".//{*}text")}
