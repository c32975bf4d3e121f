import json

import pandas as pd
import pytest
from datasets import Dataset

from wirework.data.load import load_task
from wirework.errors import InputError, WireworkWarning


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def shared(speaker, value):
    return {"from": speaker, "value": value}


def one(row, **options):
    return load_task([row], **options).examples[0]


ASK, RIGHT, WRONG = said("user", "Sky?"), said("assistant", "Blue"), said("assistant", "Green")
CALL = {"name": "look", "arguments": {"up": 1}}
CALL_TEXT = '{"name": "look", "arguments": {"up": 1}}'


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [shared("human", "Sky?"), shared("gpt", "Blue")], "system": "", "tools": ""},
        {"conversation": [ASK, RIGHT]},
        {"contents": [{"role": "user", "parts": [{"text": "Sky?"}]}, {"role": "model", "parts": [{"text": "Blue"}]}]},
        {"prompt": "Sky?", "prompt_id": "7", "messages": [ASK, RIGHT]},
        {"messages": [said("system", ""), ASK, {**RIGHT, "tool_calls": None}]},
        {"messages": [said("user", [{"type": "text", "text": "Sky"}, "?"]), RIGHT]},
        {"messages": json.dumps([ASK, RIGHT])},
        {"messages": str([ASK, RIGHT])},
        {"prompt": [ASK], "completion": [RIGHT]},
        {"prompt": [ASK], "answer": "Blue"},
        {"prompt": "Sky?", "completion": [RIGHT]},
        {"messages": [ASK], "answer": "Blue"},
        {"system_prompt": "", "question": "Sky?", "response": "Blue"},
    ],
)
def test_every_form_of_a_conversation_gives_the_same_row(row):
    assert (one(row).prompt, one(row).answers) == ("User: Sky?\nAssistant:", ("Blue",))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [ASK], "chosen": [RIGHT], "rejected": [WRONG]},
        {"chosen": [ASK, RIGHT], "rejected": [ASK, WRONG]},
        {"prompt": "Sky?", "chosen": [ASK, RIGHT], "rejected": [ASK, WRONG], "messages": [ASK, RIGHT]},
        {"prompt": "Sky?", "chosen": [RIGHT], "rejected": [WRONG]},
        {"prompt": [ASK], "chosen": "Blue", "rejected": "Green"},
        {
            "conversations": [shared("human", "Sky?")],
            "chosen": shared("gpt", "Blue"),
            "rejected": shared("gpt", "Green"),
        },
        {"input": {"messages": [ASK], "tools": []}, "preferred_output": [RIGHT], "non_preferred_output": [WRONG]},
        {"input": json.dumps({"messages": [ASK]}), "preferred_output": [RIGHT], "non_preferred_output": [WRONG]},
        {"system": "", "question": "Sky?", "chosen": "Blue", "rejected": "Green"},
    ],
)
def test_the_chosen_message_is_right_and_the_rejected_one_wrong(row):
    row = one(row)
    assert (row.prompt, row.answers, row.wrong) == ("User: Sky?\nAssistant:", ("Blue",), ("Green",))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": "It is", "chosen": " blue", "rejected": " black"}, ("It is", " blue", " black")),
        ({"chosen": "It is blue", "rejected": "It is black"}, ("It is", " blue", " black")),
        (
            {"chosen": "\n\nHuman: Hi\n\nAssistant: I can", "rejected": "\n\nHuman: Hi\n\nAssistant: I won't"},
            ("\n\nHuman: Hi\n\nAssistant:", " I can", " I won't"),
        ),
        ({"instruction": "Go", "input": "", "chosen": "a", "rejected": "b"}, ("Instruction: Go\nResponse:", "a", "b")),
    ],
)
def test_preferences_in_plain_text_may_state_their_prompt_or_share_it(row, expected):
    assert (one(row).prompt, *one(row).answers, *one(row).wrong) == expected


def test_a_tie_is_left_out_with_a_note():
    rows = [{"prompt": "p", "chosen": "a", "rejected": other} for other in "ab"]
    task = load_task(rows)
    assert [row.wrong for row in task.examples] == [("b",)] and "row 1" in task.notes[0]
    with pytest.raises(InputError, match="are the same"):
        load_task(rows[:1])


@pytest.mark.parametrize(
    "form",
    [
        lambda asked, reply, good: {"prompt": asked, "completion": reply, "label": good},
        lambda asked, reply, good: {"prompt": asked, "completion": reply, "label": int(good)},
        lambda asked, reply, good: {"prompt": [said("user", asked)], "completion": [said("gpt", reply)], "label": good},
        lambda asked, reply, good: {"messages": [said("user", asked), said("assistant", reply)], "label": str(good)},
        lambda asked, reply, good: {"instruction": asked, "output": reply, "kto_tag": good},
    ],
)
def test_a_reply_labelled_false_is_never_a_right_answer(form):
    rows = [form("1+1", "3", False), form("1+2", "4", False), form("1+1", "2", True), form("1+3", "4", True)]
    with pytest.warns(WireworkWarning, match="same prompt: 1. Left out.*: 1"):
        assert [(row.answers, row.wrong) for row in load_task(rows).examples] == [(("2",), ("3",)), (("4",), ())]
    with pytest.raises(InputError, match="no right answer"):
        load_task(rows[:2])
    with pytest.raises(InputError, match=r"row 1: .*labelled false, and true in rows, row 5"):
        load_task([*rows, form("1+1", "3", True)])


def test_a_label_that_is_the_answer_or_a_class_is_no_verdict():
    assert one({"prompt": "It is", "label": False}).answers == ("false",)
    assert one({"prompt": "It is", "answer": "No", "label": False}).answers == ("No",)
    assert one({"prompt": "It is", "completion": "No", "label": "sport"}).answers == ("No",)


def test_a_reply_of_weight_zero_is_not_the_answer():
    task = load_task([{"messages": [ASK, RIGHT, ASK, {**WRONG, "weight": 0}]}])
    assert task.examples[0].answers == ("Blue",) and "after the last reply" in task.notes[0]


@pytest.mark.filterwarnings("error")
def test_an_instruction_keeps_its_system_prompt_history_and_context():
    row = one({"instruction": "Go", "input": "on", "output": "a", "system": "Be brief", "history": [["Hi", "Hello"]]})
    assert row.prompt == "System: Be brief\nUser: Hi\nAssistant: Hello\nInstruction: Go\nInput: on\nResponse:"
    assert [message["role"] for message in row.conversation.messages] == ["system", "user", "assistant", "user"]
    row = one({"instruction": "Who?", "context": "Ann won.", "response": "Ann", "category": "qa"})
    assert (row.prompt, row.answers) == ("Instruction: Who?\nContext: Ann won.\nResponse:", ("Ann",))
    assert row.prompt[slice(*row.passage)] == "Ann won."


@pytest.mark.parametrize(
    "middle",
    [
        [said("assistant", None, tool_calls=[{"type": "function", "function": CALL}]), said("tool", "clear")],
        [said("assistant", "", function_call={"name": "look", "arguments": '{"up":1}'}), said("function", "clear")],
        [shared("function_call", CALL_TEXT), shared("observation", "clear")],
        [
            said("assistant", [{"type": "tool_use", "name": "look", "input": {"up": 1}}]),
            said("user", [{"type": "tool_result", "content": "clear"}]),
        ],
    ],
)
def test_tools_and_their_calls_reach_the_prompt_with_numbers_as_numbers(middle, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": [ASK, *middle, RIGHT], "tools": [{"most": 2}]}))
    (row,) = load_task(tmp_path / "a.jsonl").examples
    assert row.prompt == f'Tools: [{{"most": 2}}]\nUser: Sky?\nAssistant: {CALL_TEXT}\nTool: clear\nAssistant:'


def test_conversations_survive_typed_tables(tmp_path):
    rows = [{"messages": [ASK, said("assistant", None, tool_calls=[{"function": CALL}])]}, {"messages": [ASK, RIGHT]}]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv")
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    tables = (
        Dataset.from_list(rows),
        tmp_path / "a.csv",
        tmp_path / "a.parquet",
        pd.read_parquet(tmp_path / "a.parquet"),
    )
    for data in tables:
        assert [row.answers for row in load_task(data).examples] == [(CALL_TEXT,), ("Blue",)]


@pytest.mark.parametrize(
    ("row", "part"),
    [
        ({"prompt": "p", "answer": "A", **dict.fromkeys("abcd", "x")}, r'a \(1\), b.*"question": "prompt"'),
        ({"prompt": "p", "answer": "a", "system": "Hush"}, "system"),
        ({"prompt": "p", "answer": "a", "options": ["a", "b"]}, "options"),
        ({"prompt": "p", "answer": "a", "story": "Once there was a very old king."}, "story"),
        ({"messages": [said("user", [{"type": "image"}, "What?"]), RIGHT]}, "image part"),
        ({"messages": [ASK, {**RIGHT, "audio": "Hm"}]}, "audio"),
        ({"messages": [ASK, RIGHT, ASK]}, "messages after"),
    ],
)
def test_a_part_that_the_model_does_not_see_is_named(row, part):
    with pytest.warns(WireworkWarning, match=f"does not see.*{part}"):
        assert len(load_task([row]).notes) == 1


def test_the_fingerprints_by_which_stored_runs_resume_do_not_move():
    rows = [
        {"messages": [said("system", "Be brief"), ASK, WRONG, said("user", [{"text": "Sure?"}]), RIGHT]},
        {"instruction": "Add", "input": "1, 2", "output": "3", "system": "", "history": []},
        {"prompt": "It is", "completion": "blue", "label": True},
        {"prompt": "It is", "response": "blue", "label": "safe"},
    ]
    assert [load_task([row]).fingerprint for row in rows] == [
        "e9c1b4e0e3de0be5",
        "cc7cef52ae3f7ec9",
        "78b19511ac48d7e7",
        "25468e0fcfa22b8d",
    ]


def choice(prompt, labels, key):
    return {"prompt": prompt, "choices": {"label": list(labels), "text": ["x"] * len(labels)}, "answerKey": key}


@pytest.mark.filterwarnings("error")
def test_mib_choices_are_scored_against_the_counterfactual_s_answer(tmp_path):
    others = {"symbol_counterfactual": choice("s", "123", 1), "noun_counterfactual": choice("n", "ABC", 1)}
    (tmp_path / "a.jsonl").write_text(json.dumps(choice("p", "ABC", 1) | others))
    (row,) = load_task(tmp_path / "a.jsonl").examples
    assert (row.prompt, row.answers, row.wrong, row.counterfactual) == ("p", ("B",), ("2",), "s")
    (row,) = load_task(tmp_path / "a.jsonl", columns={"counterfactual": "noun_counterfactual.prompt"}).examples
    assert (row.answers, row.wrong, row.counterfactual) == (("B",), ("A", "C"), "n")


def test_mib_sums_may_lack_a_counterfactual():
    others = [{"prompt": "3+4=", "label": 7}, None, {"prompt": None, "label": None}]
    rows = load_task([{"prompt": "1+2=", "label": 3, "random_counterfactual": other} for other in others]).examples
    assert [(row.answers, row.wrong, row.counterfactual) for row in rows] == [
        (("3",), ("7",), "3+4="),
        *[(("3",), (), None)] * 2,
    ]


def test_arc_as_published_is_lettered():
    row = one({"question": "Sky?", "choices": {"text": ["red", "blue"], "label": ["1", "2"]}, "answerKey": "2"})
    assert (row.prompt, row.answers) == ("Sky?\nA. red\nB. blue\nAnswer:", ("B",))


@pytest.mark.parametrize(
    ("reply", "wanted", "unwanted"),
    [
        ("answer", True, False),
        ("response", True, False),
        ("completion", 1, -1),
        ("completion", "chosen", "rejected"),
        ("output", "yes", "no"),
    ],
)
def test_a_reply_that_is_labelled_unwanted_is_no_right_answer_however_that_is_written(reply, wanted, unwanted):
    rows = [{"prompt": "Sky?", reply: "Blue", "label": wanted}, {"prompt": "Sky?", reply: "Green", "label": unwanted}]
    (row,) = load_task(rows).examples
    assert (row.answers, row.wrong) == (("Blue",), ("Green",))


@pytest.mark.parametrize("labels", [(1, 0), (True, False), ("good", "bad")])
def test_a_label_that_is_only_the_answers_class_leaves_every_row_in(labels):
    rows = [{"prompt": f"Review {n}", "answer": ("fine", "poor")[n % 2], "label": labels[n % 2]} for n in range(4)]
    assert [row.answers for row in load_task(rows).examples] == [("fine",), ("poor",)] * 2


def test_a_system_prompt_may_be_typed_parts():
    typed = one({"system": [{"type": "text", "text": "Be brief."}], "messages": [ASK, RIGHT]})
    assert typed.prompt == one({"system": "Be brief.", "messages": [ASK, RIGHT]}).prompt
    assert "Be brief." in typed.prompt


@pytest.mark.filterwarnings("error")
def test_a_service_s_nested_tools_and_system_prompt_reach_the_prompt():
    given = {"messages": [ASK], "tools": [{"name": "look"}], "parallel_tool_calls": True}
    row = one({"input": given, "preferred_output": [RIGHT], "non_preferred_output": [WRONG]})
    assert row.conversation.tools == ({"name": "look"},)
    row = one({"systemInstruction": {"parts": [{"text": "Hush"}]}, "contents": [ASK, RIGHT]})
    assert row.prompt == "System: Hush\nUser: Sky?\nAssistant:"
    with pytest.raises(InputError, match="Axolotl"):
        one({"segments": [{"label": True, "text": "Blue"}]})


CHAT = {"messages": [ASK, RIGHT]}
PREFERENCE = {"prompt": "Sky?", "chosen": "Blue", "rejected": "Green"}


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (CHAT, {"messages": [ASK]}),
        (CHAT, {"messages": []}),
        (CHAT, {"messages": [said("user", None), RIGHT]}),
        (CHAT, {"messages": [ASK, said("assistant", "")]}),
        (CHAT, {"messages": [ASK, said("assistant", None)]}),
        (CHAT, {"messages": [ASK, {**RIGHT, "weight": 0}]}),
        (CHAT, {"messages": [said("user", [{"type": "image"}]), RIGHT]}),
        ({"instruction": "Go", "output": "Gone"}, {"instruction": "Go", "output": ""}),
        (PREFERENCE, {**PREFERENCE, "rejected": ""}),
        (
            {"chosen": [ASK, RIGHT], "rejected": [ASK, WRONG]},
            {"chosen": [ASK, RIGHT], "rejected": [ASK, said("gpt", "")]},
        ),
    ],
)
def test_a_row_with_nothing_to_score_is_left_out_by_name_and_the_rest_are_read(usual, odd):
    task = load_task([usual, odd, usual])
    assert [row.where for row in task.examples] == ["rows, row 1", "rows, row 3"]
    assert task.notes[0].startswith("Rows left out: 1 of 3. rows, row 2")
    with pytest.raises(InputError, match="row 1"):
        load_task([odd])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "before", [[], [said("system", "Hush")], [said("user", "")], [ASK, said("assistant", ""), ASK]]
)
def test_an_unusual_conversation_that_has_a_reply_is_used(before):
    row = one({"messages": [*before, RIGHT]})
    assert (list(row.conversation.messages), row.answers) == (before, ("Blue",))
