import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from wirework.data.example import Example
from wirework.data.load import load_task
from wirework.data.pairing import pair_up
from wirework.data.tokens import Encoder
from wirework.errors import InputError


@pytest.fixture(scope="module", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def tokenizer(request):
    return AutoTokenizer.from_pretrained(request.param)


def encode(tokenizer, prompt, answer, **settings):
    return Encoder(tokenizer, **settings).alone(Example(prompt, (answer,), where="row 1"))


@pytest.mark.parametrize(
    ("prompt", "answer", "running"),
    [
        ("The capital is", "Paris", "The capital is Paris"),
        ("The capital is", " Paris", "The capital is Paris"),
        ("The capital is ", "Paris", "The capital is Paris"),
        ("The capital is", "Ouagadougou, Burkina Faso", "The capital is Ouagadougou, Burkina Faso"),
        ("Answer:\n", "yes", "Answer:\nyes"),
        ("12 + 30 =", "42", "12 + 30 = 42"),
        ("It ended", ".", "It ended."),
    ],
)
def test_an_answer_is_every_token_that_running_text_has_there(tokenizer, prompt, answer, running):
    pair = encode(tokenizer, prompt, answer, bos=False)
    assert list(pair.prompt + pair.answers[0]) == tokenizer(running, add_special_tokens=False)["input_ids"]


def test_a_year_continues_its_century(tokenizer):
    pair = encode(tokenizer, "from 1732 to 17", "45", bos=False)
    assert tokenizer.decode(pair.prompt + pair.answers[0]) == "from 1732 to 1745"


def test_there_is_one_start_token_never_two(tokenizer):
    start = tokenizer.bos_token_id
    for prompt in ("Hello", f"{tokenizer.bos_token}Hello"):
        tokens = encode(tokenizer, prompt, "there").prompt
        assert (tokens[0], tokens.count(start)) == (start, 1)
    assert start not in encode(tokenizer, "Hello", "there", bos=False).prompt


def test_chat_puts_the_prompt_in_the_models_template_or_is_refused(tokenizer):
    if not tokenizer.chat_template:
        with pytest.raises(InputError, match="no chat template"):
            encode(tokenizer, "Hi", "Hello", chat=True)
        return
    pair = encode(tokenizer, "Hi", "Hello", chat=True)
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    whole, ours = tokenizer.apply_chat_template(turns)["input_ids"], list(pair.prompt + pair.answers[0])
    assert whole[: len(ours)] == ours


def test_a_long_prompt_loses_the_start_of_its_passage_and_that_is_reported(tokenizer):
    passage = " ".join(f"w{n}" for n in range(60))
    prompt = f"Passage: {passage}\nQuestion: why?\nAnswer:"
    rows = [Example(prompt, ("yes",), passage=(9, 9 + len(passage))), Example("Short?", ("no",))]
    pairs, notes = Encoder(tokenizer, 32, bos=False).pairs(rows, pair_up(rows, 0))
    longest = max((pair.prompt for pair in pairs), key=len)
    assert len(longest) == 32
    assert tokenizer.decode(longest).startswith("Passage:")
    assert tokenizer.decode(longest).endswith("w59\nQuestion: why?\nAnswer:")
    assert "lost the start" in notes[-1] and notes[-1].endswith(": 1.")
    with pytest.raises(InputError, match="would cut its question"):
        Encoder(tokenizer, 8).alone(rows[0])


@given(st.lists(st.sampled_from("AB"), min_size=20, max_size=60), st.integers(0, 9))
def test_every_row_borrows_another_prompt_from_its_own_chunk_and_subtask(labels, seed):
    labels = [*"AB" * 6, *labels]
    places = pair_up([Example(f"row {n}", ("a",)) for n in range(len(labels))], seed, labels).places
    chunk = {place.row: place.chunk for place in places}
    assert sorted(chunk) == sorted(place.partner for place in places) == list(range(len(labels)))
    for place in places:
        assert place.partner != place.row
        assert (chunk[place.partner], labels[place.partner], labels[place.row]) == (place.chunk, *place.subtask * 2)


def test_small_subtasks_are_pooled_and_that_is_reported():
    labels = [*"A" * 8, *"BBBCCC"]
    pairing = pair_up([Example(f"row {n}", ("a",)) for n in range(14)], 0, labels)
    assert [place.subtask for place in pairing.places] == ["A"] * 8 + ["other"] * 6
    assert "(B, C) are pooled" in pairing.notes[0]
    assert "14 of these pairs share an answer" in pairing.notes[1]


def test_a_conversation_keeps_its_turns_under_chat_and_loses_the_oldest_if_too_long():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    said = [
        ("system", "Be brief."),
        ("user", "Hi " * 30),
        ("assistant", "Hello"),
        ("user", "Peru?"),
        ("assistant", "Lima"),
    ]
    messages = [{"role": role, "content": content} for role, content in said]
    (row,) = load_task([{"messages": messages}]).examples
    for room, kept in ((200, messages[:-1]), (30, [messages[0], messages[3]])):
        expected = tokenizer.apply_chat_template(kept, add_generation_prompt=True)["input_ids"]
        assert list(Encoder(tokenizer, room, chat=True).alone(row).prompt) == expected


def test_an_unused_column_that_looks_like_the_counterfactual_is_pointed_out():
    rows = load_task([{"prompt": p, "answer": "a", "random_counterfactual": {"prompt": "z"}} for p in "xy"]).examples
    assert pair_up(rows, 0).notes[0].endswith('columns={"counterfactual": "random_counterfactual.prompt"}')
