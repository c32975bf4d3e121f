import re
from dataclasses import replace

import pytest
from planted import planted_module, planted_rows
from tiny import byte_tokenizer

import wirework as ww
from wirework.circuit.graph import Graph
from wirework.pages.page import render
from wirework.similarity.comparison import compare

HOSTILE = '</script><!--<script>"><img src=x onerror=console.log(1)><u>{{ 7*7 }}{% raw %}&amp;'


def drawn(page, which=".edge"):
    return {title.split()[0] for title in page.locator(f"{which} title").all_text_contents()}


def lit(page):
    return drawn(page, ".edge:not(.faded)")


def slide_to_five(page):
    page.get_by_role("slider").press("Home")
    for _ in range(3):
        page.get_by_role("slider").press("ArrowRight")


def test_the_slider_draws_that_many_of_the_strongest_edges(show, planted):
    circuit = planted().top(120)
    page = show(render(circuit))
    assert drawn(page) == {edge.name for edge in circuit.edges(50)}
    slide_to_five(page)
    assert drawn(page) == {edge.name for edge in circuit.edges(5)}
    assert page.inner_text(".count") == "5"
    page.get_by_role("slider").press("End")
    assert drawn(page) == {edge.name for edge in circuit.edges()}


def test_sign_and_role_are_told_apart_by_colour_and_dashes(show, planted):
    page = show(render(planted().top(5)))
    styles = page.eval_on_selector_all(
        ".edge",
        "all => all.map(e => [e, getComputedStyle(e)])"
        ".map(([e, style]) => [e.textContent.split(' ')[0], style.stroke, style.strokeDasharray])",
    )
    colour, dashes = ({style[0]: style[n] for style in styles} for n in (1, 2))
    assert colour["a0.h1->a2.h1<k>"] == colour["a2.h1->logits"] != colour["a1.h10->a2.h1<q>"]
    assert len({dashes[name] for name in ("a1.h10->a2.h1<q>", "a0.h1->a2.h1<k>", "input->a0.h1<v>")}) == 3


def test_clicking_a_node_shows_its_edges_and_clicking_again_clears_it(show, planted):
    page = show(render(planted().top(5)))
    page.click('.node[aria-label="a0.h1"]')
    assert lit(page) == {"input->a0.h1<v>", "a0.h1->a2.h1<k>"}
    assert page.locator(".edges tr").all_text_contents() == ["input → a0.h1<v>+2.00", "a0.h1 → a2.h1<k>+4.00"]
    page.click('.node[aria-label="a0.h1"]')
    assert len(lit(page)) == 5


def test_the_keyboard_chooses_a_node_and_keeps_its_place(show, planted):
    page = show(render(planted().top(5)))
    page.get_by_role("searchbox").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert lit(page) == {"input->a0.h1<v>"}
    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    assert page.inner_text(".edges h3") == "a0.h1"
    page.keyboard.press("Escape")
    assert len(lit(page)) == 5


def test_search_finds_a_node_part_of_an_edge_or_a_label(show, planted):
    page = show(render(planted().top(5), labels={"Mover": ["a1.h10"]}))
    for query, edges in {
        "a1.h1": {"a1.h1->m1"},
        "1.1": {"a1.h1->m1"},
        "<K>": {"a0.h1->a2.h1<k>"},
        "mov": {"a1.h10->a2.h1<q>"},
        "(.*": set(),
    }.items():
        page.get_by_role("searchbox").fill(query)
        assert lit(page) == edges
    page.get_by_role("button", name="Mover", exact=True).click()
    assert lit(page) == {"a1.h10->a2.h1<q>"}


def test_a_head_chosen_on_the_map_is_drawn_though_too_weak_for_the_slider(show, planted):
    page = show(render(planted().top(5)))
    page.get_by_role("slider").press("Home")
    cell = page.locator(".cell", has_text="a1.h10")
    assert cell.text_content().split() == ["a1.h10", "\N{MINUS SIGN}3.00"]
    cell.click()
    assert drawn(page) == {"a2.h1->logits", "a1.h10->a2.h1<q>"}
    assert page.inner_text(".count") == "1 and 1 weaker"


def test_a_layer_that_is_one_node_is_drawn_as_one_and_is_not_called_a_head(show, planted):
    edges = {"a0->a1.h2<k>": 4, "a1.h2->a2": 3, "a2->logits": 2}
    page = show(render(planted(edges, Graph(3, 4, 8, opaque=(0, 2))).top(3)))
    assert drawn(page) == edges.keys()
    assert "among heads, a1.h2 sends the most" in page.inner_text(".finding")
    assert page.locator(".node.head text").all_text_contents() == ["a1.h2"]
    totals = dict(title.split() for title in page.locator(".cell title").all_text_contents())
    assert list(totals) == ["a0", "m0", "a1.h0", "a1.h1", "a1.h2", "a1.h3", "m1", "a2", "m2"]
    assert (totals["a0"], totals["a1.h2"], totals["a2"], totals["m0"]) == ("+4.00", "+3.00", "+2.00", "0.00")
    mixer, last_head = (page.locator(".cell", has_text=name).bounding_box() for name in ("a2", "a1.h3"))
    assert mixer["x"] + mixer["width"] == pytest.approx(last_head["x"] + last_head["width"], abs=1)


def test_the_matrix_is_in_cluster_order_and_opens_each_subtasks_circuit(show, measured):
    page = show(render(measured()))
    assert page.locator(".matrix tbody th").all_inner_texts() == ["w", "y", "x", "z"]
    assert page.locator(".matrix tbody tr").first.locator("td").all_inner_texts() == [
        "",
        "0.80",
        "0.20",
        "0.20",
    ]
    page.get_by_role("slider").press("Home")
    page.get_by_role("button", name="y", exact=True).click()
    assert drawn(page) == {"a0.h2->logits"}
    page.get_by_role("combobox").select_option(label="x")
    assert drawn(page) == {"a0.h1->logits"}


def test_a_comparison_draws_the_second_minus_the_first(show, planted):
    first, second = planted({"m0->logits": 3, "m1->logits": 9}), planted({"m0->logits": 1, "m1->logits": 9})
    page = show(render(compare(first, second)))
    assert drawn(page) == drawn(page, ".edge.negative") == {"m0->logits"}
    assert page.inner_text("[data-word=negative]") == "higher in first"
    assert page.locator(".figure svg").get_by_text("m0->logits").is_visible()


def test_results_on_one_page_have_their_own_controls(show, planted):
    page = show(render(planted().top(5), planted().top(0), planted().top(3)))
    page.get_by_role("slider").first.press("Home")
    assert [chapter.locator(".edge").count() for chapter in page.locator("article").all()] == [1, 0, 3]
    assert "No edges to draw" in page.text_content("#result-2 .wiring")


def test_markup_and_template_syntax_in_names_stay_text(show, planted, measured):
    made = {"model": HOSTILE, "data": HOSTILE, "notes": [HOSTILE], "versions": {HOSTILE: HOSTILE}, HOSTILE: 1}
    results = measured([HOSTILE, "b"], **made), compare(planted(**made), planted(data="other"))
    page = show(render(*results, labels={HOSTILE: ["a2.h1"]}))
    page.click('.node[aria-label="a2.h1"]')
    assert page.locator("u, img").count() == 0
    assert page.locator("script").count() == 3
    for place in ("h1", "nav", ".notes", ".matrix", "select", ".groups", ".edges h3", ".numbers", ".made"):
        assert HOSTILE in page.locator(place).first.text_content()
    assert HOSTILE in page.title()


def test_the_policy_stops_any_script_but_the_pages_own(show, planted):
    page = show(render(planted()).replace("</main>", "</main><script>document.title = 'ran'</script>"))
    assert page.title() == "Circuit"
    assert "Content Security Policy" in page.trouble.pop()


@pytest.mark.parametrize("graph", [Graph(2, 1, 8), Graph(30, 9, 8), Graph(16, 32, 8, parallel=True)])
def test_on_a_phone_nothing_spills_sideways_and_no_nodes_overlap(show, planted, measured, graph):
    long = measured([f"{'long' * 20} {n}" for n in range(40)], model="m" * 200)
    page = show(render(planted({}, graph), long), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    boxes = page.eval_on_selector_all("#result-1 .node", "all => all.map(e => e.getBoundingClientRect().toJSON())")
    assert len(boxes) > 5
    for number, a in enumerate(boxes):
        assert 0 <= a["left"] < a["right"] <= 360
        assert all(abs(a["x"] - b["x"]) >= a["width"] or abs(a["y"] - b["y"]) >= a["height"] for b in boxes[:number])


def is_on_screen(locator):
    """Return whether the element's middle is in the window, with nothing over it."""
    return locator.evaluate(
        "e => { const box = e.getBoundingClientRect();"
        " return e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)) }"
    )


def test_back_brings_back_the_subtask_the_number_of_edges_and_the_search(show, measured):
    result = measured()
    page = show(render(result))
    page.get_by_role("combobox").select_option(label="x")
    slide_to_five(page)
    page.get_by_role("searchbox").fill("a0.h1->logits")
    page.goto("about:blank")
    page.go_back()
    assert page.inner_text("option:checked") == "x"
    assert page.get_by_role("searchbox").input_value() == "a0.h1->logits"
    assert drawn(page) == {edge.name for edge in result.circuits["x"].edges(5)}
    assert lit(page) == {"a0.h1->logits"}


def test_a_chosen_node_has_its_strongest_edges_drawn_both_ways_and_lists_that_expand(show, planted):
    circuit = planted()
    page = show(render(circuit))
    page.get_by_role("slider").press("Home")
    page.click('.node[aria-label="a2.h1"]')
    names = [edge.name for edge in circuit.edges()]
    into = [name for name in names if "->a2.h1<" in name]
    assert lit(page) == {*into[:6], "a2.h1->logits", "a2.h1->m2"}
    assert page.locator(".edges tr").count() == 6 + 2
    page.get_by_role("button", name=f"Show all {len(into)}").click()
    assert page.locator(".edges tr").count() == len(into) + 2
    page.keyboard.press("Enter")
    assert page.locator(".edges tr").count() == 6 + 2
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Show all").click()
    assert page.locator(".edges tr").count() == len(names)
    page.keyboard.press("Escape")
    assert page.locator(".edges tr").count() == 12


@pytest.mark.parametrize("width", [1280, 390])
def test_a_chosen_node_and_its_lists_are_on_screen_together(show, planted, width):
    page = show(render(planted({}, Graph(30, 3, 8))), width=width)
    for place in (0, -1):
        name = page.locator(".node").nth(place).get_attribute("aria-label")
        node = page.locator(f'.node[aria-label="{name}"]')
        node.click()
        assert page.inner_text(".edges h3") == name
        assert all(map(is_on_screen, [node, page.locator(".edges h3"), *page.locator(".edges h4").all()]))


def test_escape_clears_wherever_the_keyboard_is_and_so_does_a_button(show, planted):
    page = show(render(planted().top(5)))
    clear = page.get_by_role("button", name="Clear")
    page.locator(".cell", has_text="a1.h10").click()
    page.click("h1")
    assert len(lit(page)) == 1
    page.keyboard.press("Escape")
    assert len(lit(page)) == 5 and clear.count() == 0
    page.locator(".cell", has_text="a1.h10").click()
    clear.click()
    assert len(lit(page)) == 5
    page.get_by_role("searchbox").fill("<k>")
    clear.click()
    assert len(lit(page)) == 5 and page.get_by_role("searchbox").input_value() == ""


def test_search_takes_an_edge_as_it_is_listed_and_a_head_as_papers_write_it(show, planted):
    edges = {"a2.h1->logits": 8, "a0.h1->a2.h1<k>": 4, "a1.h10->a2.h1<q>": -3, "a0.h1->a2.h10<k>": 2, "m0->m1": 1}
    page = show(render(planted(edges).top(5)))
    box = page.get_by_role("searchbox")
    rows = page.locator(".edges tr").all_inner_texts()
    for row, name in zip(rows, edges, strict=True):
        for query in (row, row.split("\t")[0]):  # with its score, and without
            box.fill(query)
            assert lit(page) == {name}
    for query in ("L0H1 -> L2H1", "0.1->2.1<k>"):
        box.fill(query)
        assert lit(page) == {"a0.h1->a2.h1<k>"}
    box.fill("L1H10")
    assert lit(page) == {"a1.h10->a2.h1<q>"}
    box.press("Enter")
    assert page.inner_text(".edges h3") == page.text_content(".node[aria-pressed=true] text") == "a1.h10"


def test_search_says_why_it_finds_nothing(show, planted):
    circuit = planted({}, Graph(6, 12, 8))
    graph, idle = circuit.graph, circuit.graph.head_node(3, 3)
    circuit.scores[(graph.edge_senders == idle) | (graph.edge_targets == idle)] = 0
    page = show(render(circuit, circuit.top(5)))
    for chapter, query, reason in [
        (1, "L3H3", "a3.h3 is outside what this page holds: it has no edge among the 3,000 strongest"),
        (1, "a3.h3 → logits", "No edge matches among the 3,000 strongest"),
        (1, "L9H6", "This model has no a9.h6."),
        (2, "L3H3", "a3.h3 has no edge in this circuit."),
    ]:
        page.fill(f"#result-{chapter} [type=search]", query)
        assert reason in page.inner_text(f"#result-{chapter} .edges")
        page.keyboard.press("Enter")
        assert reason in page.inner_text(f"#result-{chapter} .edges")
    page.fill("#result-1 [type=search]", "m3")
    page.keyboard.press("Enter")
    assert "Only among the 3,000 strongest" in page.inner_text("#result-1 .edges")


def test_on_a_phone_row_names_stay_whole_and_a_table_shows_that_it_scrolls(show, measured):
    names = ["electrical-engineering and macroeconomics", "pneumonoultramicroscopicsilicovolcanoconiosis"]
    page = show(render(measured(names, counterfactual="swap")), width=390)
    broken = page.eval_on_selector_all(
        ".rows tbody tr > :first-child",
        """cells => cells.flatMap(cell => [...cell.childNodes].map(child => child.firstChild ?? child))
            .flatMap(text => [...text.data.matchAll(/\\S+/g)].filter(word => {
                const range = new Range();
                range.setStart(text, word.index);
                range.setEnd(text, word.index + word[0].length);
                return range.getClientRects().length > 1;
            }))""",
    )
    assert broken == []
    section = page.locator("section", has=page.locator(".numbers"))
    frame, hint = section.locator(".scroll"), section.get_by_text("Scroll sideways")
    assert frame.evaluate("e => e.scrollWidth > e.clientWidth && getComputedStyle(e).maskImage !== 'none'")
    assert hint.is_visible()
    page.set_viewport_size({"width": 1280, "height": 900})
    hint.wait_for(state="hidden")


def test_the_view_of_a_change_explains_its_own_colours(show, planted):
    page = show(render(compare(planted({"m0->logits": -3}), planted({"m0->logits": -1}))))
    assert drawn(page, ".edge.positive") == {"m0->logits"}  # though it hurts in both
    assert "blue means a higher score in the second" in page.inner_text(".viewer")
    assert "positive score means that the edge helps" not in page.inner_text(".viewer")
    page.get_by_role("combobox").select_option(label="first")
    assert "positive score means that the edge helps" in page.inner_text(".viewer")
    assert "blue means" not in page.inner_text(".viewer")


def test_a_figure_that_rounds_to_zero_has_no_minus_sign(show, measured):
    result = replace(measured(["x", "y"]), stability=-0.001, interval=(-0.004, 0.1), matrix=[[1, -1e-3], [-1e-3, 1]])
    page = show(render(result))
    assert page.locator(".facts .value").first.inner_text() == page.inner_text(".matrix td[title]") == "0.00"
    assert "-0.00" not in page.inner_text("main")


def test_the_legend_has_only_what_is_drawn(show, planted):
    page = show(render(planted().top(5), labels={"mover": ["a2.h1"], "query head": ["a1.h10"], "idle": ["a0.h7"]}))
    entries = page.locator(".legend li:visible")
    page.get_by_role("slider").press("Home")
    assert entries.all_inner_texts() == ["helps", "value, MLP or logits", "Wider is stronger.", "mover"]
    page.get_by_role("slider").press("End")
    assert {"hurts", "query", "key", "query head"} < set(entries.all_inner_texts())
    assert "idle" not in entries.all_inner_texts()


def test_choosing_an_explained_node_draws_it_on_real_rows_and_their_text_stays_text(show, tiny_folder):
    rows = [{"prompt": f"<b>{n}</b>", "answer": "ab"[n % 2], "counterfactual": f"<i>{n}</i>"} for n in range(4)]
    result = ww.explain(["0.1"], rows, model=tiny_folder, nodes=["a0.h1"], progress=False)
    page = show(render(result))
    assert page.locator(".explained").count() == 0
    page.locator(".node", has_text="a0.h1").click()
    strip, own = page.locator(".explained-row .tokens").nth(1).locator("bdi"), result.nodes[0]["rows"][0]
    assert strip.all_text_contents() == result.examples[0]["tokens"]
    shown = [float(token.get_attribute("title")) for token in strip.all()]
    assert shown == pytest.approx(own["attention"], rel=0.01)
    assert f"{result.nodes[0]['logit']:+.2f}" in page.inner_text(".explained")
    assert page.locator(".explained b").count() == 0


def test_an_edges_error_is_listed_beside_its_score(show, tiny_folder):
    circuit = ww.find(tiny_folder, "addition", limit=32, progress=False)
    listed = show(render(circuit)).locator(".edges small").first.inner_text()
    assert float(listed.strip()[1:]) == pytest.approx(circuit.to_json()["strongest"][0]["error"], rel=0.06)


def test_search_takes_a_line_with_its_error_and_the_short_names_that_people_type(show, planted):
    circuit = planted().top(5)
    page = show(render(replace(circuit, extras={"errors": abs(circuit.scores) / 20})))
    box = page.get_by_role("searchbox")
    for row, edge in zip(page.locator(".edges tr").all_inner_texts(), circuit.edges(), strict=True):
        assert "±" in row
        for query in (row, f"{edge.name}   {edge.score:+.4g}   0.028"):  # as the page lists it, and as `find` does
            box.fill(query)
            assert lit(page) == {edge.name}
    for query, name in [("a1h10", "a1.h10->a2.h1<q>"), ("mlp1", "a1.h1->m1"), ("a1h1 -> MLP 1", "a1.h1->m1")]:
        box.fill(query)
        assert lit(page) == {name}


@pytest.mark.parametrize("top", [0, 500, 700])
def test_on_a_phone_the_search_box_and_its_first_results_are_both_in_view(show, measured, top):
    page = show(render(measured()), width=390)
    page.evaluate("top => scrollBy(0, document.querySelector('.viewer').getBoundingClientRect().top - top)", top)
    box = page.get_by_role("searchbox")
    box.fill("a0.h1")
    assert all(map(is_on_screen, [box, page.locator(".edges h3"), *page.locator(".edges tr").all()[:3]]))


def test_on_a_phone_a_negative_figure_stays_on_one_line_in_a_wide_font(show, measured):
    page = show(render(replace(measured(["x", "y"]), matrix=[[1, -0.44], [-0.44, 1]])), width=390)
    page.add_style_tag(content="body { font-family: 'DejaVu Sans'; letter-spacing: 0.1em }")
    lines = (
        "cell => { const range = new Range(); range.selectNodeContents(cell); return range.getClientRects().length }"
    )
    assert page.locator(".matrix td", has_text="0.44").first.evaluate(lines) == 1


@pytest.mark.parametrize("key", ["Enter", "Escape"])
def test_clearing_a_search_or_a_node_that_is_then_not_drawn_keeps_the_keyboard_in_the_viewer(show, planted, key):
    page = show(render(planted().top(5)))
    page.get_by_role("slider").press("Home")
    for is_chosen in (False, True):
        page.get_by_role("searchbox").fill("a1.h10")
        if is_chosen:
            page.keyboard.press("Enter")
        page.get_by_role("button", name="Clear").press(key)
        assert drawn(page) == {"a2.h1->logits"}
        assert page.locator(".viewer :focus").count() == 1


@pytest.fixture(scope="module")
def pruned():
    """The planted circuit's explanation with its MLP's way out cut, so that it fails on rows."""
    module, common = planted_module(), {"tokenizer": byte_tokenizer(), "progress": False}
    circuit = ww.find(module, planted_rows(8), edges=4, **common).remove("m0->a1.h2<v>")
    return ww.explain(circuit, planted_rows(6, 1), model=module, nodes=2, **common)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_pruned_circuit_lists_the_rows_that_it_fails_on(show, pruned, width):
    page = show(render(pruned), width=width)
    assert "3 edges fail on 6 of those" in page.inner_text(".finding")
    assert drawn(page) == {"input->a0.h1<v>", "a0.h1->m0", "a1.h2->logits"}
    rows = page.locator("section", has_text="Where the circuit fails").locator("tbody tr").all()
    listed = {row.locator("td").first.inner_text(): row.locator("td").all_inner_texts()[1:5] for row in rows}
    expected = {row["prompt"]: [repr(row[key]) for key in ("answer", "wrong")] * 2 for row in planted_rows(6, 1)}
    assert listed == expected
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [1280, 390])
def test_a_name_in_the_table_opens_its_panel_which_agrees_with_it_and_more_rows_stays_open(show, pruned, width):
    page = show(render(pruned), width=width)
    for row in page.locator("section", has_text="What the main nodes do").locator("tbody tr").all():
        name, _, _, looks_at, *_ = row.locator("td").all_inner_texts()
        row.get_by_role("button").click()
        assert page.inner_text(".edges h3").startswith(name) and is_on_screen(page.locator(".edges h3"))
        first_row = page.locator(".explained-row").first
        assert looks_at in first_row.inner_text()
        shares = [float(one.get_attribute("title")) for one in first_row.locator(".tokens").nth(1).locator("bdi").all()]
        assert int(re.search(r"(\d+)%", looks_at)[1]) == pytest.approx(100 * max(shares), abs=1)
    page.get_by_text("More rows").click()
    page.get_by_role("slider").press("Home")
    page.set_viewport_size({"width": width + 10, "height": 800})
    page.locator(".cell", has_text="a0.h1").click()
    page.locator(".cell", has_text="a1.h2").click()
    assert page.locator(".explained-row:visible").count() == 3


def test_a_node_with_no_explanation_says_why_and_a_page_that_explains_none_is_silent(show, pruned):
    page = show(render(pruned, pruned.circuit))
    for chapter in page.locator("article").all():
        chapter.locator(".cell", has_text="a1.h3").click()
    assert "run explain with --node a1.h3" in page.inner_text("#result-1 .edges")
    assert "explain" not in page.inner_text("#result-2 .edges")
