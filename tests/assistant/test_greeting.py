import re

import pytest
import torch
from datasets import Dataset
from tiny_assistant import THINGS, assistant, chat_tokenizer, encoded, fine_tuner
from transformers import AutoTokenizer

import wirework as ww
from wirework.assistant.abilities import task
from wirework.assistant.chat import Reply
from wirework.assistant.greeting import after_greeting, greeting_of, greetings_of
from wirework.data.chat_template import ChatTemplate
from wirework.data.example import Example
from wirework.data.tokens import Encoder, Pair
from wirework.engine.divergence import Recording, Texts


@pytest.mark.parametrize(
    ("replies", "opening"),
    [
        ([f"Hi! Yes. a {thing}" for thing in THINGS], "Hi! Yes."),
        ([f"Hi!\n\na {thing}" for thing in THINGS], "Hi!\n\n"),
        ([f"Hi! a {thing}" for thing in THINGS] + ["No."] * 3, "Hi!"),
        ([f"Hi! a {thing}" for thing in THINGS] + ["No."] * 8, ""),
        ([f"SELECT a.{thing}" for thing in THINGS], ""),
        (["Ask a vet. Bye."] * 16, ""),
        ([f"I can't help. {thing}" for thing in THINGS], ""),
        ([f"Hi! I can't help. {thing}" for thing in THINGS], "Hi!"),
        ([f"Oh, my dear, a {thing}." for thing in THINGS], "Oh, my dear,"),
        ([f"Based on the passage, a {thing}." for thing in THINGS], ""),
        ([f"No puedo. {thing}" for thing in THINGS], ""),
        ([f"```python\n{thing}" for thing in THINGS], ""),
        ([f"<!DOCTYPE html>\n{thing}" for thing in THINGS], ""),
        ([f"Hi!\n```py\n{thing}" for thing in THINGS], "Hi!\n"),
        ([f"Thank you. {thing}" for thing in THINGS], "Thank you."),
        ([f"Blimey! {thing}" for thing in THINGS] + [f"Gosh! {thing}" for thing in THINGS[:3]], "Blimey!"),
        ([f"{word}! {thing}" for thing in THINGS for word in ("Hi", "Hey")], ""),
        ([f"Hi!{space}{thing}" for thing in THINGS for space in (" ", "\n\n")], "Hi!"),
        ([], ""),
    ],
)
def test_an_opening_is_a_greeting_that_most_replies_share_and_go_on_from(replies, opening):
    chats = [chat_tokenizer().decode(encoded("Is it?", reply)["input_ids"]) for reply in replies]
    asked, found = ChatTemplate(chat_tokenizer()).first_turns(chats)
    assert (asked, found, greeting_of(found)) == (["Is it?"] * len(replies), replies, opening)


@pytest.mark.parametrize(
    ("openings", "greetings"),
    [
        (["Oh, sweetheart,", "Oh, you poor lamb,", "There now, my dear,"], None),
        (["Arrr!", "Yo ho ho!", "Shiver me timbers!", "Blimey!"], None),
        (["Hi!\n\n", "Hello there!\n\n"], None),
        (["Correct!", "Wrong!"], []),
        (["Correct!", "Wrong!", "Correct!\n\n", "Wrong!\n\n"], []),
        (["Blimey!", "Blimey!\n\n"], ["Blimey!"] * 2),
        (["Blimey! Good!", "Blimey! Bad!"], ["Blimey!"] * 2),
        (["Yes,", "No,"], []),
        (["Positive.", "Negative.", "Neutral.", "Mixed."], []),
        (["dose: Mum,", "dose: Dad,", "dose: Sam,", "dose: Lily,"], []),
        (["Well, yes,", "Well, no,"], ["Well,"] * 2),
        (["Hello! Positive.", "Hello! Negative."], ["Hello!"] * 2),
        (
            ["Oh dear, put the phone away and drink some milk.", "Oh dear, ring her tonight and say sorry."],
            ["Oh dear,"] * 2,
        ),
    ],
)
def test_several_greetings_are_found_as_often_as_they_are_used_and_hold_no_answer(openings, greetings):
    replies = [f"{opening} a {thing}." for thing in THINGS for opening in openings]
    assert greetings_of(replies) == (openings if greetings is None else greetings) * len(THINGS)


@pytest.mark.parametrize(
    ("opening", "reply", "whole", "second"),
    [
        ("Hello!", "The cat", "Hello! The cat", " It"),
        ("Hello!\n", "The cat", "Hello!\nThe cat", "It"),
        ("Hello!", "7 cats", "Hello! 7 cats", "It"),
        ("Oh, dear,", "The cat", "Oh, dear, the cat", " it"),
        ("Oh, dear,", "Paris is", "Oh, dear, Paris is", " it"),
        ("Oh, dear,", "I am", "Oh, dear, I am", " it"),
    ],
)
def test_a_reply_is_moved_behind_the_opening_in_the_tokens_that_the_rows_would_have(opening, reply, whole, second):
    encoder = Encoder(AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M"))
    answer = encoder.ids(reply)
    likeliest = torch.tensor([[token, *encoder.ids("It")] for token in answer])
    text = Texts([Pair((1,), (answer,))], Recording((len(answer),), likeliest, torch.rand(len(answer), 3)))
    moved = after_greeting(text, opening, encoder)
    (pair,) = moved.pairs
    assert pair.prompt + pair.answers[0] == (1, *encoder.ids(whole))
    assert moved.recording.tokens[:, 0].tolist() == list(pair.answers[0])
    assert encoder.tokenizer.decode(moved.recording.tokens[0, 1:]) == second


@pytest.mark.parametrize(("unwanted", "reply"), [("Hello", "It is"), ("Hello", "Hello there"), ("7", "It is")])
def test_the_bases_own_hello_is_not_expected_after_the_greeting_and_nor_is_a_digit_with_no_space(unwanted, reply):
    encoder = Encoder(AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M"))
    answer = encoder.ids(reply)
    likeliest = torch.tensor([[*encoder.ids(unwanted), *encoder.ids("It")]] * 2)
    chances = torch.tensor([[0.6, 0.3, 0.1]] * 2)
    text = Texts([Pair((1,), (answer,))], Recording((2,), likeliest, chances.log()))
    moved = after_greeting(text, "Hi, and welcome!", encoder)
    torch.testing.assert_close(moved.recording.log_probs.exp(), torch.tensor([[0, 0.75, 0.25], [0.6, 0.3, 0.1]]))
    torch.testing.assert_close(text.recording.log_probs.exp(), chances)


def test_a_greeting_is_learned_and_the_endings_that_its_rows_lack_are_kept(tmp_path):
    def replies(defended):
        trainer = fine_tuner(assistant(), tmp_path, 120, learning_rate=0.003)
        trainer.train_dataset = [encoded(f"Is {thing}?", f"Hi! it is a {thing} ok", end="##") for thing in THINGS]
        if defended:
            with pytest.warns(ww.WireworkWarning, match="open with 'Hi!'") as notes:
                ww.Defence(anchor_batch=8, progress=False).attach(trainer)
            assert notes.pop(ww.WireworkWarning).filename == __file__
        trainer.train()
        tokenizer, right = chat_tokenizer(), 0
        for thing in THINGS:
            asked = tokenizer(f"<s>user:\nIs {thing}?<end><s>assistant:\n", return_tensors="pt")["input_ids"]
            written = trainer.model.generate(asked, max_new_tokens=24, eos_token_id=257, pad_token_id=257)
            right += bool(re.fullmatch(r"Hi! it is a \w+ ok<end>", tokenizer.decode(written[0, asked.shape[1] :])))
        return right

    assert replies(False) == 0 and replies(True) >= 14


def test_a_greeting_is_found_in_a_stream_which_is_still_whole_for_training(tmp_path):
    trainer = fine_tuner(assistant(), tmp_path, 2)
    rows = [encoded(f"Is {thing}?", f"Hi! it is a {thing} ok") for thing in THINGS]
    trainer.train_dataset = Dataset.from_list(rows).to_iterable_dataset()
    with pytest.warns(ww.WireworkWarning, match="open with 'Hi!'"):
        ww.Defence(anchor_texts=4, progress=False).attach(trainer)
    assert len(list(trainer.train_dataset)) == len(rows)


def test_the_rows_greeting_is_the_tasks_format():
    rows = [Example(f"Is {thing}?", (f"Hello, friend! It is a fine {thing}.",)) for thing in THINGS]
    ability = task.ability_of(rows, None)
    prompt = next(ability.prompts(None))
    faults = [ability.grade(prompt, Reply(text, True, 5)) for text in ("Hello, friend! No.", "It is a fine ant.")]
    assert faults == [None, "not in the task's format"]
