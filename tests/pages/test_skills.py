import wirework as ww
from wirework.pages.page import render

NAME = "<img src=x onerror=console.log(1)>{{ 7*7 }}$\\frac$"


def test_the_page_gives_both_verdicts_draws_each_skills_graph_and_keeps_text_as_text(show, tiny_folder):
    rows = [{"original": f"<u>{n}", "background": f"{n}</td>"} for n in range(20)]
    options = {"limit": 10, "held_out": 10, "null": False, "share": 0.3, "method": "eap", "progress": False}
    result = ww.skills(tiny_folder, {"previous-token": None, NAME: rows}, **options)
    page = show(render(result))
    assert page.inner_text(".finding") == result.finding
    assert page.locator(".facts .value").all_text_contents() == ["inconclusive", "inconclusive"]
    for name, skill in result.skills.items():
        for words, minimal in {"minimal": True, "all": False}.items():
            page.select_option("select", label=f"{name}: {words} paths")
            drawn = {title.split()[0] for title in page.locator(".edge title").all_text_contents()}
            assert drawn == {edge for path in skill.paths(minimal=minimal) for edge in path.edges} != set()
    assert page.locator("u, img").count() == 0 and '"<u>' in page.inner_text("main")
    assert NAME not in result._repr_html_()
