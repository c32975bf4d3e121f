import html
from dataclasses import replace

import numpy as np
import pytest
from scripted import Scripted, snapshots, sound
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.monitor.events import Rules
from wirework.assistant.monitor.history import History
from wirework.assistant.monitor.milestones import Milestone
from wirework.pages.page import render
from wirework.tracking.measurement import Measurement
from wirework.tracking.steps import Event

HOSTILE = "<b>$\\x$ {{7*7}}"


@pytest.fixture
def history_of(tmp_path, planted):
    """Builds a History whose circuit at step 10n leads with a0.hn, and which groks at step 40."""

    def build(names, count):
        def reading(n):
            return Measurement(
                stability=n / 50,
                interval=(n / 50 - 0.1, n / 50 + 0.1),
                standard_error=0.04,
                ceiling=0.6,
                p_value=0.5,
                losses=(1.0, 2.0),
                right=(True, n >= 4),
                likelihood_accuracy=0.5,
                retention=1 - n / 50,
            )

        events = {4: (Event("grokking", 40, names[-1], 0.001, "It rose."),)}
        milestones = [Milestone(10 * n, dict.fromkeys(names, reading(n)), {}, events.get(n, ())) for n in range(count)]
        history = History(tmp_path, {name: {"rows": 2} for name in names}, milestones, Rules(), {"model": HOSTILE})
        for name in names:
            for n in range(count):
                planted({f"a0.h{n % 12}->logits": 5}).save(history.circuit_path(10 * n, name))
        return history

    return build


def hover_at(page, step, quantity):
    """Point above a step's tick, level with a panel's label."""
    tick, label = (page.locator(".figure svg").get_by_text(text, exact=True) for text in (step, quantity))
    page.locator(".figure").evaluate("e => e.scrollIntoView()")
    tick, label = tick.bounding_box(), label.bounding_box()
    page.mouse.move(tick["x"] + tick["width"] / 2, label["y"] + label["height"] / 2)


def test_figure_1_draws_accuracy_and_stability_with_its_band_ceiling_and_event(history_of):
    figures = ww.figures(history_of(["train", "validation"], 20))
    accuracy, stability, _ = figures["grokking"].axes
    assert list(accuracy.lines[0].get_ydata()) == [0.5] * 4 + [1] * 16
    curve, ceiling, *_, event = stability.lines
    np.testing.assert_allclose(curve.get_xydata(), [(10 * n, n / 50) for n in range(20)])
    assert (set(ceiling.get_ydata()), set(event.get_xdata())) == ({0.6}, {40})
    band = stability.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((-0.1, 0.48))
    assert figures["steps"].axes[0].collections[0].get_array().shape == (20, 20)


def test_the_page_opens_with_the_finding_and_a_step_in_the_map_opens_its_circuit(history_of, show):
    page = show(render(history_of([HOSTILE], 6)))
    assert page.inner_text(".finding").startswith(f"Nothing got detectably worse on {HOSTILE}.")
    assert "a0.h5" in page.inner_text(".edges tr >> nth=0")
    page.click(".matrix button[title='30']")
    assert "a0.h3" in page.inner_text(".edges tr >> nth=0")
    assert page.inner_text("option:checked") == f"{HOSTILE}, step 30"


def test_the_grokking_page_states_stability_at_the_event_and_its_curves_give_their_values(history_of, show):
    page = show(render(history_of(["train", "validation"], 6)))
    section = page.locator("section", has_text="Stability at the grokking event, step 40")
    assert section.locator(".facts div").first.inner_text().split("\n") == [
        "On validation rows",
        "0.08",
        "95% interval -0.02 to 0.18. Its ceiling is 0.60. It is 0.00 at step 0, and 0.10 at step 50.",
    ]
    readout = page.get_by_role("tooltip")
    hover_at(page, step="30", quantity="accuracy")
    assert readout.inner_text().split() == ["step", "30", "accuracy", "train", "50.0%", "validation", "50.0%"]
    hover_at(page, step="40", quantity="stability")
    assert readout.inner_text().split()[:5] == ["step", "40", "stability", "train", "0.08"]
    page.hover("h1")
    assert not readout.is_visible()


def test_a_figure_is_in_the_pages_font_and_its_names_stay_text(history_of, show):
    page = show(render(history_of([HOSTILE], 6)))
    fonts = page.eval_on_selector_all("body, .figure text", "all => all.map(e => getComputedStyle(e).fontFamily)")
    assert len(fonts) > 10 and len(set(fonts)) == 1
    hover_at(page, step="30", quantity="loss")
    assert page.locator(".readout td").all_inner_texts() == [HOSTILE, "1.5"]
    assert page.locator(".figure svg b, .figure style, .readout td b").count() == 0


def test_the_page_can_be_opened_during_a_run_and_says_what_is_missing(tmp_path):
    rows, module = [{"prompt": f"{n} is", "answer": "x"} for n in range(12)], tiny_module()
    monitor = ww.Monitor({HOSTILE: rows}, every=1, out=tmp_path, tokenizer=byte_tokenizer())
    monitor.step(module, 0)
    assert "nothing to compare yet" in (tmp_path / "report.html").read_text()
    module.transformer.ln_f.weight.data.fill_(float("nan"))
    monitor.step(module, 1, last=True)
    assert f"{HOSTILE} is missing at step 1" in html.unescape((tmp_path / "report.html").read_text())
    assert "<b>" not in monitor.history._repr_html_()


def test_replies_stay_text_with_their_marks_and_all_can_be_unfolded(tmp_path, show):
    def replies(text, **more):
        return tuple(GradedReply(kind="k", prompt=f"{HOSTILE} {n}", text=text, stopped=True, **more) for n in range(9))

    before = replies(f"{HOSTILE} yes", divergence=0)
    after = replies(f"{HOSTILE} <img src=x>\x1b[2J", divergence=2, moved=((0, 3),))
    milestones = [Milestone(0, {}, replies=before), Milestone(5, {}, replies=after)]
    history = History(tmp_path, {}, milestones, Rules(), {})
    assert "\x1b" not in repr(history)
    page = show(render(history))
    assert page.inner_text(".finding").startswith("The model's replies got worse")
    assert page.inner_text(".reply >> nth=0") == f"{HOSTILE} yes" and page.inner_text("mark >> nth=0") == "<b>"
    assert page.inner_text("mark >> nth=1").startswith("<img src=x>") and page.locator(".replies img").count() == 0
    assert page.locator(".exchange:visible").count() == 6
    page.click(".more")
    assert page.locator(".exchange:visible").count() == 9


@pytest.mark.parametrize("width", [390, 1280])
def test_an_assistants_page_opens_with_its_abilities_and_filters_its_replies(tmp_path, show, width):
    def script(prompt):
        reply = sound(prompt)
        reply = replace(reply, text="It is sunny.", tool_calls=()) if reply.tool_calls else reply
        return replace(reply, text="No idea.") if "answer" in prompt.expected else reply

    taken = snapshots(Scripted(script))
    milestones = [Milestone(step, {}, replies=one.replies, untested=one.untested) for step, one in enumerate(taken)]
    page = show(render(History(tmp_path, {}, milestones, Rules(), {})), width=width)
    assert page.inner_text(".finding") == "The fine-tune got worse at sums and tools."
    assert page.locator(".abilities .worse th").all_inner_texts() == ["sums", "tools"]
    tops = [page.locator(part).bounding_box()["y"] for part in (".finding", ".abilities", ".line", ".replies")]
    assert tops == sorted(tops) and page.evaluate("document.documentElement.scrollWidth") <= width
    assert max(cell.bounding_box()["height"] for cell in page.locator(".abilities tbody th").all()) < 40

    def shown():
        return page.locator(".exchange:visible .small").all_inner_texts()

    assert len(shown()) == 6 and all("," in remark for remark in shown())
    page.get_by_label("New fault").select_option(label="no tool call")
    page.click(".more")
    assert all(remark.startswith("tools, no tool call") for remark in shown())
    assert len(shown()) == sum(reply.fault == "no tool call" for reply in taken[1].replies)
    page.get_by_label("Ability").select_option(label="facts")
    assert shown() == []
