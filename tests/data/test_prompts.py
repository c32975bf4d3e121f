import json
from random import Random

import pytest

from wirework.data.conversation import Conversation
from wirework.data.prompts import read_prompts
from wirework.errors import InputError, WireworkWarning

ASKED = ["Hi, how are you?", "Café or tea?"]


def jsonl(rows):
    return "\n".join(map(json.dumps, rows)).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n\n".join(ASKED).encode()),
        ("windows.txt", ("\r\n".join(ASKED) + "\r\n").encode("utf-16")),
        ("table.csv", 'Prompt\n"{}"\n{}\n'.format(*ASKED).encode("utf-8-sig")),
        ("rows.jsonl", jsonl({"question": text} for text in ASKED)),
        ("named.json", json.dumps({"prompts": ASKED}).encode()),
        ("alpaca.jsonl", jsonl({"instruction": text} for text in ASKED)),
        ("table.txt", "prompt\tanswer\n{}\t\n{}\t\n".format(*ASKED).encode()),
        ("list.json", json.dumps(ASKED).encode()),
        ("long.jsonl", jsonl({"prompt": text, "answer": "one that could be put in other words"} for text in ASKED)),
    ],
)
def test_prompts_are_the_same_however_they_are_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    found = read_prompts(tmp_path / name)
    turns = [Conversation.of(one.example.prompt, one.example.conversation).messages[0]["content"] for one in found]
    assert turns == ASKED and not any(one.is_opening for one in found)


def test_a_conversation_keeps_its_turns_with_or_without_a_last_reply():
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Capital of Peru?"}]
    found = read_prompts([{"messages": turns}, {"messages": [*turns, {"role": "assistant", "content": "Lima"}]}])
    assert [list(prompt.example.conversation.messages) for prompt in found] == [turns, turns]
    assert [prompt.example.answers for prompt in found] == [(), ("Lima",)]


def test_rows_may_name_a_kind_and_only_some_need_an_answer():
    rows = [{"ask": "2 + 2?", "answer": "4", "kind": "sums"}, {"ask": "Hello", "answer": "", "kind": ""}]
    found = read_prompts(rows, {"prompt": "ask"})
    assert [(one.example.prompt, one.kind, one.example.answers) for one in found] == [
        ("2 + 2?", "sums", ("4",)),
        ("Hello", "yours", ()),
    ]


def test_plain_text_gives_the_opening_of_each_passage(tmp_path):
    passages = [" ".join(f"{letter}{number}" for number in range(80)) for letter in "ab"]
    (tmp_path / "book.txt").write_text("\n\n".join(passages))
    for data in (tmp_path / "book.txt", [{"text": passage} for passage in passages]):
        found = [(one.example.prompt, one.is_opening) for one in read_prompts(data)]
        assert found == [(" ".join(passage.split()[:16]), True) for passage in passages]


@pytest.mark.parametrize(
    ("data", "cause"), [([" "], "no prompt"), ([{"title": "x"}], "'prompt'"), ("gone.txt", "no such")]
)
def test_data_without_prompts_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read_prompts(data)


def test_short_texts_are_prompts():
    assert [(one.example.prompt, one.is_opening) for one in read_prompts([{"text": "Why?"}])] == [("Why?", False)]


def test_a_limit_keeps_a_seeded_sample_of_prompts_in_their_order():
    found = read_prompts(iter([f"Why {n}?" for n in range(300)]), limit=9, seed=4)
    assert [one.example.prompt for one in found] == [f"Why {n}?" for n in sorted(Random(4).sample(range(300), 9))]


def test_a_part_of_a_prompt_that_the_model_does_not_see_is_named():
    with pytest.warns(WireworkWarning, match="does not see.*system"):
        read_prompts([{"prompt": "Why?", "system": "Hush"}])
