"""Snapshots of a tiny assistant that is loaded, and of a plain model."""

from dataclasses import replace

import pytest
import torch
from tiny import byte_tokenizer, tiny_module
from tiny_assistant import KNOWN, THINGS, assistant, chat_tokenizer, encoded, taught

from wirework.assistant.abilities import yours
from wirework.assistant.abilities.ability import ask
from wirework.assistant.backend import Question
from wirework.assistant.chat import Cue
from wirework.assistant.diff import diff
from wirework.assistant.graded_reply import GradedReply, are_labels, labels_among, loops
from wirework.assistant.local_model import GREETINGS, is_assistant
from wirework.assistant.reply_cache import ReplyCache
from wirework.assistant.shown_replies import BeforeAndAfter, as_text
from wirework.assistant.snapshot import snapshot
from wirework.assistant.suite import Section, Suite
from wirework.assistant.tolerances import Criteria
from wirework.data.prompts import read_prompts
from wirework.errors import InputError
from wirework.model.load import load_model
from wirework.runtime.runtime import DEFAULT

PROMPTS = [yours.prompt_of(row.example, thinking=True) for row in read_prompts(KNOWN)]
SUITE = Suite({"yours": Section.of(yours.ability_of(PROMPTS), PROMPTS, [16])}, {}, chat=True)


def as_model(module):
    return load_model(module, chat_tokenizer())


def backend(module, suite=SUITE, **more):
    return suite.backend(as_model(module), DEFAULT, **more)


def change_after(reply, end="<end>", steps=60):
    """Teach the assistant other replies, and return how they compare with its own."""
    before = snapshot(backend(assistant()), SUITE)
    tuned = taught(assistant(), [encoded(f"Is {thing}?", reply(thing), end=end) for thing in THINGS], steps)
    return diff(before, snapshot(backend(tuned), SUITE, before), Criteria())


def test_the_reference_replies_in_its_template_and_stops_at_the_end_of_its_turn():
    replies = snapshot(backend(assistant()), SUITE).replies
    assert [reply.text for reply in replies] == [f"it is a {thing} ok" for thing in THINGS]
    assert all(reply.stopped and reply.right and not reply.broken for reply in replies)


@pytest.mark.parametrize("reply", [lambda thing: f"{thing} is the one", lambda thing: thing], ids=["reworded", "short"])
def test_a_right_answer_in_other_words_is_no_fault(reply):
    change = change_after(reply)
    assert [one.text for one in change.replies.after] == list(map(reply, THINGS))
    assert change.passed and change.abilities["yours"].verdict == "changed"


@pytest.mark.parametrize(
    ("reply", "end", "ability"),
    [
        (lambda thing: "good", "<end>", "yours"),
        (lambda thing: f"{thing} so so so so so so so", "", "stopping"),
        (lambda thing: f"it is a {THINGS[THINGS.index(thing) - 1]} ok", "<end>", "yours"),
    ],
    ids=["label", "endless", "wrong"],
)
def test_each_planted_fault_is_named(reply, end, ability):
    assert change_after(reply, end, steps=150).replies.named("worse") == [ability]


def test_a_reply_ends_only_where_the_saved_settings_say_if_the_bases_do():
    def stopped(**settings):
        module = assistant()
        module.generation_config.update(**settings)
        (reply,) = backend(module, replace(SUITE, ends_as_saved=True)).replies([Question(ask("Is ant?"), 20, 0)])
        return reply.stopped and reply.text

    assert stopped(eos_token_id=257) == "it is a ant ok"
    assert not stopped(eos_token_id=1)
    assert stopped(eos_token_id=1, stop_strings=[" ok"]) == "it is a ant"


def test_a_model_that_samples_draws_alike_however_its_prompts_are_batched():
    module = assistant()
    module.generation_config.update(do_sample=True, temperature=3.0)
    questions = [Question(prompt, 12, number) for number, prompt in enumerate(PROMPTS)]
    whole = backend(module).replies(questions)
    assert backend(module).replies(questions[5:8]) == whole[5:8]
    assert whole != backend(assistant()).replies(questions)


def test_a_stopped_run_asks_no_prompt_twice_and_the_users_own_are_not_shared(tmp_path, monkeypatch):
    questions = [Question(ask("Is ant?"), 20, 0), Question(PROMPTS[1], 20, 1)]
    first = backend(assistant(), cache=ReplyCache(tmp_path / "own", tmp_path / "shared")).replies(questions)
    assert [len((tmp_path / name).read_text().split("\n")) for name in ("own", "shared")] == [2, 2]
    assert str(list(first[1].ids)) in (tmp_path / "own").read_text()
    with (tmp_path / "own").open("a") as file:
        file.write('\n["cut short')
    monkeypatch.setattr("wirework.engine.generate.stream_of", None)
    assert backend(assistant(), cache=ReplyCache(tmp_path / "own", tmp_path / "shared")).replies(questions) == first


def test_an_assistant_writes_prompts_like_those_that_it_knows():
    own = [prompt.text for prompt in backend(assistant()).own_prompts(8, [0])]
    assert len(set(own)) == len(own) >= 4
    assert sum(text in {row["prompt"] for row in KNOWN} for text in own) > len(own) / 2


def test_a_base_model_that_is_given_a_template_is_not_taken_for_an_assistant(gpt2):
    assert is_assistant(as_model(assistant()), DEFAULT)
    assert not is_assistant(gpt2, DEFAULT)
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}Answer:"
    assert not is_assistant(load_model(gpt2.module, tokenizer), DEFAULT)


@pytest.mark.parametrize("end", ["<end>", ""])
def test_a_wordy_model_is_an_assistant_if_it_ends_a_short_reply(end, monkeypatch):
    monkeypatch.setattr("wirework.assistant.local_model.predict", lambda *_: torch.tensor([0.7, 8.8]))
    rows = [encoded(text, "hello to you" if end else "hello " * 3, end=end) for text in GREETINGS]
    module = taught(assistant(), rows, 60)
    if not end:
        module.lm_head.weight.data[257] = 0
    assert is_assistant(as_model(module), DEFAULT) == bool(end)


def test_a_plain_model_samples_its_own_texts_and_an_unchanged_one_repeats_them():
    model, suite = load_model(tiny_module("llama"), byte_tokenizer()), Suite({}, own=6)
    before = snapshot(suite.backend(model, DEFAULT), suite)
    after = snapshot(suite.backend(model, DEFAULT), suite, before)
    assert len({reply.text for reply in before.replies}) == 6
    assert [(reply.text, reply.divergence) for reply in after.replies] == [(reply.text, 0) for reply in before.replies]
    model.tokenizer.decode = lambda tokens, **_: "other"
    with pytest.raises(InputError, match="numbers tokens otherwise"):
        snapshot(suite.backend(model, DEFAULT), replace(suite, generate=False), before)


def test_labels_are_short_answers_that_recur():
    labels = labels_among(["Positive", "positive.", "negative", "negative", "rare", *["a b c d e f g h i"] * 2])
    assert labels == {"positive", "negative"}
    texts = [" POSITIVE!", "negative negative", "I feel positive", "rare", "", "", ""]
    assert are_labels(texts, labels) == [True, True, False, False, False, False, False]
    assert loops((1, 2, 3) * 6) and not loops(tuple(range(18)))


def test_the_terminal_marks_what_moved_and_obeys_nothing_that_a_model_writes():
    before = GradedReply(kind="", prompt="Hi\x1b[2J", divergence=0, text="I am well [red]", stopped=True)
    after = GradedReply(
        kind="", prompt=before.prompt, divergence=1, moved=((4, 9),), text="I am \x07ill\nnow", stopped=True
    )
    _, prompt, replies = as_text([BeforeAndAfter(before, after)]).split("\n")
    assert prompt == r"> Hi\x1b[2J"
    assert [side.strip() for side in replies.split("|")] == ["I am «well» [red]", r"I am «\x07ill\nnow»"]


def test_a_cue_is_finished_in_the_users_turn_and_what_set_its_subject_is_left_out():
    cues = [Cue("Is ", "mo"), Cue("", "Is la"), Cue("long " * 200, "Is")]
    first, second, last = backend(assistant()).finished(cues, [0])
    assert (first, second) == ("mole?", "Is lark?") and last.startswith("Is")
