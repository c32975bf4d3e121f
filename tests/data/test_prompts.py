import json
from collections import Counter
from random import Random

import pytest

from wirework.data.conversation import Conversation
from wirework.data.everyday import SKILLS, Prompt, everyday_prompts, pattern_of, skill
from wirework.data.prompts import read_prompts
from wirework.errors import InputError, WireworkWarning

ASKED = ["Hi, how are you?", "Café or tea?"]


def test_the_built_in_prompts_are_distinct_and_a_sample_has_every_kind():
    prompts = everyday_prompts()
    assert len({prompt.text for prompt in prompts}) == 200
    few = everyday_prompts(48, seed=3)
    assert set(few) < set(everyday_prompts(64, seed=3)) and set(few) != set(everyday_prompts(48, seed=4))
    kinds = Counter(prompt.kind for prompt in few)
    assert len(kinds) == 8 and min(kinds.values()) >= 5


def test_no_built_in_prompt_is_answered_by_repeating_it_or_by_its_wrong_answer():
    by_text = {prompt.text: prompt for prompt in everyday_prompts()}
    for row in (row for kind in SKILLS for row in skill(kind, 99, 0).examples):
        prompt, lead = by_text[row.prompt], row.conversation.lead
        assert prompt.is_right(f"{lead} {row.answers[0]}.")
        assert not prompt.is_right(f"{row.prompt} {lead} {row.wrong[0]}."), row.prompt


@pytest.mark.parametrize(
    ("answer", "reply", "right"),
    [
        ("Paris", "I think it's **paris**, of course.", True),
        ("5", "2 + 3 = 5.", True),
        ("5", "It is 15", False),
        ("5", "It is 5.5, or 2.5", False),
        ("ice", "That is nice", False),
        ("東京", "首都は東京です", True),
        ("C++", "Use C++.", True),
    ],
)
def test_an_answer_counts_in_any_wording_but_only_whole(answer, reply, right):
    assert Prompt("?", "", pattern_of([answer])).is_right(reply) == right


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
    turns = [Conversation.of(one.text, one.conversation).messages[0]["content"] for one in found]
    assert turns == ASKED and not any(one.pattern or one.is_opening for one in found)


def test_a_conversation_keeps_its_turns_with_or_without_a_last_reply():
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Capital of Peru?"}]
    found = read_prompts([{"messages": turns}, {"messages": [*turns, {"role": "assistant", "content": "Lima"}]}])
    assert [list(prompt.conversation.messages) for prompt in found] == [turns, turns]
    assert [prompt.is_right("It is Lima.") for prompt in found] == [None, True]


def test_rows_may_name_a_kind_and_only_some_need_an_answer():
    rows = [{"ask": "2 + 2?", "answer": "4", "kind": "sums"}, {"ask": "Hello", "answer": "", "kind": ""}]
    found = read_prompts(rows, {"prompt": "ask"})
    assert [(one.text, one.kind, one.is_right("4")) for one in found] == [
        ("2 + 2?", "sums", True),
        ("Hello", "yours", None),
    ]


def test_plain_text_gives_the_opening_of_each_passage(tmp_path):
    passages = [" ".join(f"{letter}{number}" for number in range(80)) for letter in "ab"]
    (tmp_path / "book.txt").write_text("\n\n".join(passages))
    for data in (tmp_path / "book.txt", [{"text": passage} for passage in passages]):
        found = [(one.text, one.is_opening) for one in read_prompts(data)]
        assert found == [(" ".join(passage.split()[:16]), True) for passage in passages]


@pytest.mark.parametrize(
    ("data", "cause"), [([" "], "no prompt"), ([{"title": "x"}], "'prompt'"), ("gone.txt", "no such")]
)
def test_data_without_prompts_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read_prompts(data)


def test_short_texts_are_prompts():
    assert [(one.text, one.is_opening) for one in read_prompts([{"text": "Why?"}])] == [("Why?", False)]


def test_a_limit_keeps_a_seeded_sample_of_prompts_in_their_order():
    found = read_prompts(iter([f"Why {n}?" for n in range(300)]), limit=9, seed=4)
    assert [one.text for one in found] == [f"Why {n}?" for n in sorted(Random(4).sample(range(300), 9))]


def test_a_part_of_a_prompt_that_the_model_does_not_see_is_named():
    with pytest.warns(WireworkWarning, match="does not see.*system"):
        read_prompts([{"prompt": "Why?", "system": "Hush"}])
