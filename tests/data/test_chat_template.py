import pytest
import tokenizers
from transformers import PreTrainedTokenizerFast

from wirework.data.load import load_task
from wirework.data.pairing import pair_up
from wirework.data.tokens import Encoder

TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</end>{% endfor %}"
ASKING = "{% if add_generation_prompt %}<assistant>THEN{% endif %}"
SWITCH = "{% if not enable_thinking %}<think></think>{% endif %}"
TOOLS = (
    "{% for t in tools or [] %}<has {{ t.name }}>{% endfor %}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{% for c in m.tool_calls %}<call>{{ c.function.name }}({{ c.function.arguments.x }})</call>{% endfor %}</end>"
    "{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)
CALLING = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": '{"x": 1}'}}]}


def byte_tokenizer(template=None):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template)


def shown(template, *later, max_tokens=1024, **columns):
    """The prompt and the answer of a conversation that begins with "Q", and the notes on it."""
    later = [{"role": "assistant", "content": one} if isinstance(one, str) else one for one in later]
    row = {"messages": [{"role": "user", "content": "Q"}, *later], "counterfactual": "Z", **columns}
    rows, tokenizer = load_task([row]).examples, byte_tokenizer(template)
    (pair,), notes = Encoder(tokenizer, max_tokens, chat=bool(template)).pairs(rows, pair_up(rows, 0))
    return tokenizer.decode(pair.prompt), tokenizer.decode(pair.answers[0]), " ".join(notes)


@pytest.mark.parametrize(
    ("then", "reply", "ending", "answer"),
    [
        ("<think>\n", "Yes", "<think>\n\n</think>\n\n", "Yes"),
        ("[THINK]", "Yes", "[THINK]\n[/THINK]\n\n", "Yes"),
        ("<think>\n", "<think>Hm</think>Yes", "", "<think>Hm</think>Yes"),
        ("<think>\n", "Hm</think>Yes", "", "<think>\nHm</think>Yes"),
        (SWITCH, "Yes", "<think></think>", "Yes"),
        (SWITCH, "<think>Hm</think>Yes", "", "<think>Hm</think>Yes"),
        ("<think></think>", "<think>Hm</think>Yes", "", "<think>Hm</think>Yes"),
    ],
)
def test_an_answer_comes_after_one_closed_block_of_reasoning(then, reply, ending, answer):
    assert shown(TURNS + ASKING.replace("THEN", then), reply)[:2] == (f"<user>Q</end><assistant>{ending}", answer)


def test_a_template_gets_the_fixed_date_however_it_asks():
    dates = "{{ strftime_now('%Y-%m-%d') }} {{ date_string }}{% macro y() %}{{ strftime_now(' %y') }}{% endmacro %}"
    assert shown(dates + "{{ y() }}" + TURNS, "Yes")[0].startswith("2024-07-26 26 Jul 2024 24<user>")


@pytest.mark.parametrize("gap", ["", " "])
def test_a_reply_has_a_space_before_it_only_if_the_template_writes_one(gap):
    template = "{% for m in messages %}{{ '[I]' + m.content + '[/I]' if m.role == 'user' else 'GAP' + m.content }}"
    assert shown(template.replace("GAP", gap) + "{% endfor %}", "Yes")[1] == gap + "Yes"


def test_tools_and_calls_are_written_by_the_template():
    prompt, answer, notes = shown(TOOLS, CALLING, {"role": "tool", "content": "2"}, CALLING, tools=[{"name": "f"}])
    assert prompt == "<has f><user>Q</end><assistant><call>f(1)</call></end><tool>2</end><assistant>"
    assert (answer, notes) == ("<call>f(1)</call>", "")


def test_a_template_may_take_arguments_only_as_text():
    template = TOOLS.replace("{{ c.function.arguments.x }}", "{{ '' + c.function.arguments }}")
    assert shown(template, CALLING)[1] == '<call>f({"x": 1})</call>'


def test_the_prompt_ends_with_whatever_the_template_writes_before_every_reply():
    template = TURNS.replace("{{ m.content }}", "{{ '<final>' if m.role == 'assistant' }}{{ m.content }}")
    assert shown(template + ASKING.replace("THEN", ""), "Yes")[:2] == ("<user>Q</end><assistant><final>", "Yes")


def test_an_unknown_role_is_kept_with_a_note():
    prompt, _, notes = shown(None, {"role": "usr", "content": "Well?"}, "Yes")
    assert "Usr: Well?" in prompt and "unknown role 'usr'" in notes


def test_a_note_says_where_tools_cannot_be_written_the_model_s_way():
    messages = (CALLING, {"role": "tool", "content": "2"}, CALLING)
    _, answer, notes = shown(TURNS, *messages, tools=[{"name": "f"}])
    assert answer == '{"name": "f", "arguments": {"x": 1}}'
    assert all(part in notes for part in ("scored as JSON", "leaves out the tools", "leaves out tool calls"))
    assert "written out as JSON" in shown(None, *messages)[2]
    assert "leaves out system" in shown("{{ messages[-1].content }}", "Yes", system="Hush")[2]


def test_a_long_conversation_loses_a_call_together_with_its_result():
    later = (CALLING, {"role": "tool", "content": "2"}, "Two", {"role": "user", "content": "Sure?"}, "Yes")
    assert shown(TOOLS, *later, max_tokens=80)[0] == "<user>Sure?</end><assistant>"


def test_a_token_is_shown_with_its_leading_space_and_a_character_whole():
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({"▁a": 0, "▁x": 1, "x": 2}, "x"))
    core.pre_tokenizer, core.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    assert Encoder(PreTrainedTokenizerFast(tokenizer_object=core)).pieces((1, 2)) == [" x", "x"]
    encoder = Encoder(byte_tokenizer())
    assert encoder.pieces(encoder.ids("a字")) == ["a", "", "", "字"]


def templated(row, max_tokens=1024):
    tokenizer = byte_tokenizer(TURNS + ASKING.replace("THEN", ""))
    pair = Encoder(tokenizer, max_tokens, chat=True).alone(load_task([row]).examples[0])
    return tokenizer.decode(pair.prompt).removesuffix("<assistant>")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"instruction": "Add", "input": "1, 2", "output": "3"}, "<user>Add\n1, 2</end>"),
        ({"instruction": "Add", "instances": [{"input": "1, 2", "output": "3"}]}, "<user>Add\n1, 2</end>"),
        ({"instruction": "Go", "input": "", "output": "a", "system": "Hush"}, "<system>Hush</end><user>Go</end>"),
        ({"instruction": "Who?", "context": "Ann won.", "response": "Ann"}, "<user>Who?\nAnn won.</end>"),
        ({"instruction": "Go", "chosen": "a", "rejected": "b"}, "<user>Go</end>"),
        ({"question": "How far?", "answer": "So:\n#### 2"}, "<user>How far?</end>"),
        ({"system": "Hush", "prompt": "Go", "completion": "a"}, "<system>Hush</end><user>Go</end>"),
        ({"input": "hot", "output": "cold"}, "<user>hot</end>"),
        (
            {
                side: f"\n\nHuman: Hi\n\nAssistant: Yes?\n\nHuman: Go\n\nAssistant: {side}"
                for side in ("chosen", "rejected")
            },
            "<user>Hi</end><assistant>Yes?</end><user>Go</end>",
        ),
        ({"messages": [{"role": "assistant", "content": "Good morning"}]}, ""),
    ],
)
def test_a_template_gets_a_row_s_own_words_and_none_of_our_labels(row, expected):
    assert templated(row) == expected


def test_a_long_instruction_loses_the_start_of_its_context():
    row = {"instruction": "Who?", "context": "x" * 90 + "Ann won.", "response": "Ann"}
    assert templated(row, 38) == "<user>Who?\nAnn won.</end>"


def test_a_long_conversation_keeps_all_that_fits_and_is_written_out_only_a_few_times(monkeypatch):
    messages = [{"role": ("user", "assistant")[n % 2], "content": f"{n:04}"} for n in range(1200)]
    written = []
    render = PreTrainedTokenizerFast.apply_chat_template
    monkeypatch.setattr(
        PreTrainedTokenizerFast,
        "apply_chat_template",
        lambda self, turns, **more: written.append(len(turns)) or render(self, turns, **more),
    )
    kept = "".join(f"<{one['role']}>{one['content']}</end>" for one in messages[-8:-1])
    exactly = len(kept + "<assistant>1199") - 1
    assert templated({"messages": messages}, exactly) == kept
    assert sum(written) < 4 * len(messages)
    assert templated({"messages": messages}, exactly - 1).startswith("<user>1194")


def test_a_field_of_reasoning_is_scored_as_the_template_writes_it_or_else_a_note_says_that_it_is_not():
    reply = {"role": "assistant", "content": "Yes", "reasoning_content": "Hm"}
    block = "{% if m.reasoning_content %}<think> {{ m.reasoning_content }} </think> {% endif %}{{ m.content }}"
    asking = ASKING.replace("THEN", SWITCH)
    prompt, answer, notes = shown(TURNS.replace("{{ m.content }}", block) + asking, reply)
    assert (prompt, answer) == ("<user>Q</end><assistant>", "<think> Hm </think> Yes") and "without" not in notes
    for template in (TURNS + asking, None):
        _, answer, notes = shown(template, reply)
        assert answer.strip() == "Yes" and "without its field of reasoning" in notes
