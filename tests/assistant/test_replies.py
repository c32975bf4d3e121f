import pytest
from scipy import stats
from tiny import byte_tokenizer, tiny_module
from tiny_assistant import KNOWN, THINGS, assistant, chat_tokenizer, encoded, taught

from wirework.assistant.graded_reply import GradedReply, are_labels, labels_among, loops
from wirework.assistant.local_model import LocalModel, is_assistant
from wirework.assistant.reply_change import ReplyChange
from wirework.assistant.shown_replies import BeforeAndAfter, as_text
from wirework.assistant.snapshot import snapshot
from wirework.assistant.suite import Suite
from wirework.assistant.summary import estimate
from wirework.assistant.tolerances import Tolerances
from wirework.data.prompts import read_prompts
from wirework.errors import InputError
from wirework.model.load import load_model
from wirework.runtime.runtime import DEFAULT

SUITE = Suite(read_prompts(KNOWN), 0, chat=True)


def as_model(module):
    return load_model(module, chat_tokenizer())


def change_after(reply, end="<end>", steps=60):
    """Teach the assistant other replies, and return how they compare with its own."""
    reference = snapshot(as_model(assistant()), SUITE, None, DEFAULT)
    tuned = taught(assistant(), [encoded(f"Is {thing}?", reply(thing), end=end) for thing in THINGS], steps)
    return ReplyChange(
        reference.replies, snapshot(as_model(tuned), SUITE, reference, DEFAULT).replies, Tolerances(divergence=99)
    )


def test_the_reference_replies_in_its_template_and_stops_at_the_end_of_its_turn():
    replies = snapshot(as_model(assistant()), SUITE, None, DEFAULT).replies
    assert [reply.text for reply in replies] == [f"it is a {thing} ok" for thing in THINGS]
    assert all(reply.stopped and reply.right and not reply.broken for reply in replies)


@pytest.mark.parametrize("reply", [lambda thing: f"{thing} is the one", lambda thing: thing], ids=["reworded", "short"])
def test_a_right_answer_in_other_words_is_no_fault(reply):
    change = change_after(reply)
    assert [one.text for one in change.after] == list(map(reply, THINGS))
    assert change.divergence > 0.3
    assert (change.harms, change.p_value) == ([], 1)


@pytest.mark.parametrize(
    ("reply", "end", "phrases"),
    [
        (lambda thing: "good", "<end>", ["100% are just a label", "right answers fell from 100% to 0%"]),
        (lambda thing: f"{thing} so so so so so so so", "", ["go round in a loop", "no longer stop"]),
        (lambda thing: f"it is a {THINGS[THINGS.index(thing) - 1]} ok", "<end>", ["right answers fell"]),
    ],
    ids=["label", "endless", "wrong"],
)
def test_each_planted_fault_is_named(reply, end, phrases):
    change = change_after(reply, end)
    assert change.p_value < 0.01
    assert all(phrase in change.text for phrase in phrases), change.text
    assert ("label" in change.text) == ("label" in phrases[0])


def test_an_assistant_writes_prompts_like_those_that_it_knows():
    asker = LocalModel(as_model(assistant()), chat=True)
    own = [prompt.text for prompt in asker.own_prompts(8, [0], DEFAULT)]
    assert len(set(own)) == len(own) >= 4
    assert sum(text in {row["prompt"] for row in KNOWN} for text in own) > len(own) / 2


def test_a_base_model_that_is_given_a_template_is_not_taken_for_an_assistant(gpt2):
    assert is_assistant(as_model(assistant()), DEFAULT)
    assert not is_assistant(gpt2, DEFAULT)
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}Answer:"
    assert not is_assistant(load_model(gpt2.module, tokenizer), DEFAULT)


def test_a_plain_model_samples_its_own_texts_and_an_unchanged_one_repeats_them():
    model, suite = load_model(tiny_module("llama"), byte_tokenizer()), Suite([], 6, chat=False)
    reference = snapshot(model, suite, None, DEFAULT)
    before, after = reference.replies, snapshot(model, suite, reference, DEFAULT).replies
    assert len({reply.text for reply in before}) == 6
    assert [(reply.text, reply.divergence) for reply in after] == [(reply.text, 0) for reply in before]
    model.tokenizer.decode = lambda tokens, **_: "other"
    with pytest.raises(InputError, match="numbers tokens otherwise"):
        snapshot(model, suite, reference, DEFAULT)


def test_labels_are_short_answers_that_recur():
    labels = labels_among(["Positive", "positive.", "negative", "negative", "rare", *["a b c d e f g h i"] * 2])
    assert labels == {"positive", "negative"}
    texts = [" POSITIVE!", "negative negative", "I feel positive", "rare", "", "", ""]
    assert are_labels(texts, labels) == [True, True, False, False, False, False, False]
    assert loops((1, 2, 3) * 6) and not loops(tuple(range(18)))


def test_intervals_are_those_of_scipy():
    replies = [GradedReply(kind="a", prompt="", divergence=1 + n**2 / 50, right=n < 3) for n in range(11)]
    wilson = stats.binomtest(3, 11).proportion_ci(method="wilson")
    assert estimate(replies, "right").interval == pytest.approx((wilson.low, wilson.high))
    student = stats.ttest_1samp([reply.divergence for reply in replies], 0).confidence_interval()
    assert estimate(replies, "divergence").interval == pytest.approx((student.low, student.high))
    assert estimate(replies, "stopped") is None


def test_harm_needs_both_a_size_and_a_p_value():
    def p_value(count, faulty, divergence=0.0):
        def replies(bad, nats):
            return [
                GradedReply(kind="", prompt="", divergence=nats * (1 + n % 2 / 9), curt=n < bad) for n in range(count)
            ]

        return ReplyChange(replies(0, 0), replies(faulty, divergence), Tolerances(divergence=0.5, replies=0.2)).p_value

    assert p_value(1000, 150, 0.4) == 1, "sure, but small"
    assert p_value(4, 2) > 0.05, "large, but unsure"
    assert p_value(50, 12) == pytest.approx(6 * 0.5**12)
    assert p_value(50, 0, 0.6) < 1e-6


def test_the_terminal_marks_what_moved_and_obeys_nothing_that_a_model_writes():
    before = GradedReply(kind="", prompt="Hi\x1b[2J", divergence=0, text="I am well [red]", stopped=True)
    after = GradedReply(
        kind="", prompt=before.prompt, divergence=1, moved=((4, 9),), text="I am \x07ill\nnow", stopped=True
    )
    _, prompt, replies = as_text([BeforeAndAfter(before, after)]).split("\n")
    assert prompt == r"> Hi\x1b[2J"
    assert [side.strip() for side in replies.split("|")] == ["I am «well» [red]", r"I am «\x07ill\nnow»"]
