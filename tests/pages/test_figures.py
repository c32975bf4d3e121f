import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.patches import PathPatch
from matplotlib.text import Text

from wirework.circuit.graph import Graph
from wirework.errors import InputError
from wirework.pages.figures import figures
from wirework.pages.page import render
from wirework.similarity.comparison import compare

pytestmark = pytest.mark.filterwarnings("error")
MATH = r"$\nope{$"


def texts(figure):
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


def assert_fits_a_column(figure):
    figure.draw_without_rendering()
    width, height = figure.get_size_inches()
    box = figure.get_tightbbox()
    assert width == 3.3
    assert box.x0 >= 0 and box.x1 <= width and box.y0 >= 0 and box.y1 <= height
    assert min(text.get_fontsize() for text in texts(figure)) >= 6
    assert figure.axes[0].get_xlabel() and figure.axes[0].get_ylabel()


def test_each_kind_of_result_has_its_figures(planted, measured):
    assert list(figures(planted())) == ["circuit", "heads"]
    assert list(figures(measured())) == ["circuit", "heads", "subtasks"]
    assert list(figures(compare(planted(), planted({})))) == ["circuit", "heads", "difference"]


@pytest.mark.parametrize("graph", [Graph(1, 2, 8), Graph(30, 9, 8), Graph(16, 32, 8)])
def test_a_circuit_of_any_shape_fits_a_column_with_its_nodes_apart(planted, graph):
    drawn = figures(planted({}, graph), labels={"long " * 30: ["a0.h0"], "W" * 60: ["a0.h1"]})
    for figure in drawn.values():
        assert_fits_a_column(figure)
    boxes = [text.get_window_extent() for text in drawn["circuit"].axes[0].texts]
    assert not any(box.count_overlaps(boxes[:number]) for number, box in enumerate(boxes))


@pytest.mark.parametrize("count", [2, 40])
def test_few_or_many_subtasks_fit_a_column(measured, count):
    assert_fits_a_column(figures(measured([f"{'subject ' * 9}{n}" for n in range(count)]))["subtasks"])


def test_the_circuit_has_the_strongest_edges_rising_by_layer(planted):
    axes = figures(planted(), edges=3)["circuit"].axes[0]
    assert len(axes.findobj(PathPatch)) == 3
    upward = sorted(axes.texts, key=lambda text: text.get_position()[1])
    assert [text.get_text() for text in upward] == ["a0.h1", "a1.h10", "a2.h1", "logits"]


def test_the_map_has_each_heads_total_and_group_at_its_layer_and_head(planted):
    axes = figures(planted().top(3), labels={"one": [], "two": ["a1.h10"]})["heads"].axes[0]
    expected = np.zeros((3, 13))
    expected[2, 1], expected[0, 1], expected[1, 10] = 8, 4, -3
    assert np.array_equal(axes.collections[0].get_array(), expected)
    assert [(text.get_text(), text.get_position()) for text in axes.texts] == [("2", (10, 1))]


def test_a_layer_that_is_one_node_is_drawn_and_fills_the_place_of_its_heads_on_the_map(planted):
    circuit = planted({"a0->a1.h2<k>": 4, "a1.h2->a2": 3, "a2->logits": -2}, Graph(3, 4, 8, opaque=(0, 2))).top(3)
    drawn = figures(circuit, labels={"mixer": ["a2"]})
    for figure in drawn.values():
        assert_fits_a_column(figure)
    upward = sorted(drawn["circuit"].axes[0].texts, key=lambda text: text.get_position()[1])
    assert [text.get_text() for text in upward] == ["a0", "a1.h2", "a2", "logits"]
    expected = [[4, 4, 4, 4, 0], [0, 0, 3, 0, 0], [-2, -2, -2, -2, 0]]
    assert drawn["heads"].axes[0].collections[0].get_array().tolist() == expected
    with pytest.raises(InputError, match=r"from 'a1\.h0' to 'a1\.h3'"):
        figures(circuit, labels={"mover": ["a0.h0"]})


def test_a_legend_has_only_what_is_drawn(planted):
    drawn = figures(planted(), labels={"none": [], "mover": ["a2.h1"]}, edges=1)
    entries = {name: {text.get_text() for text in texts(figure.legends[0])} for name, figure in drawn.items()}
    assert entries == {"circuit": {"helps", "value, MLP or logits", "mover"}, "heads": {"2  mover"}}


def test_the_matrix_is_in_cluster_order(measured):
    axes = figures(measured())["subtasks"].axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["w", "y", "x", "z"]
    assert axes.collections[0].get_array()[0].tolist() == [None, 0.8, 0.2, 0.2]


def test_the_difference_leads_with_the_edge_that_changed_most(planted):
    first, second = (
        planted({"m0->m1": 1, "m1->m2": 9}, data="W" * 80),
        planted({"m0->m1": -2, "m1->m2": 8}, data="b"),
    )
    figure = figures(compare(first, second))["difference"]
    assert figure.axes[0].get_yticklabels()[0].get_text() == "m0->m1"
    assert [line.get_xdata()[0] for line in figure.axes[0].lines[-2:]] == [1, -2]
    assert_fits_a_column(figure)


def test_dollar_signs_in_names_are_not_mathematics(planted, measured):
    drawn = [*figures(measured([MATH, "_b"]), labels={MATH: ["a2.h1"]}).values()]
    drawn.append(figures(compare(planted(data=MATH), planted({}, data="b")))["difference"])
    for figure in drawn:
        figure.draw_without_rendering()  # as mathematics, the name would raise
        assert any(MATH in text.get_text() for text in texts(figure))


def test_an_empty_circuit_shows_in_a_notebook_and_leaves_settings_alone(planted):
    before = dict(dict.items(matplotlib.rcParams))
    for figure in figures(planted().top(0)).values():
        assert figure._repr_png_().startswith(b"\x89PNG")
    assert dict(dict.items(matplotlib.rcParams)) == before


def test_neither_pyplot_nor_torch_is_imported():
    code = "import sys, wirework.pages.figures; assert not {'matplotlib.pyplot', 'torch'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("draw", [figures, render])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"mover": ["a9.h6"]}, "'a9.h6'.*'a2.h11'"),
        ({"mover": "a0.h0"}, "needs a list"),
        (["a0.h0"], "must map"),
    ],
)
def test_bad_labels_are_refused_with_the_cause(planted, draw, labels, cause):
    with pytest.raises(InputError, match=cause):
        draw(planted(), labels=labels)


def test_no_edges_is_refused(planted):
    with pytest.raises(InputError, match="at least 1"):
        figures(planted(), edges=0)
