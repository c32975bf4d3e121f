from types import SimpleNamespace

import pytest
import torch
import transformers
from tiny import byte_tokenizer, tiny_module

from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.errors import InputError, WireworkWarning
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows, evaluation_rows, training_answers

TOKENIZER = byte_tokenizer()
LOG = "A crate  left.\n" * 100


def encoded(rows, context=2048, template=None, **options):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = template
    options = Options(tokenizer=tokenizer, chat=bool(template), **options)
    return TaskRows.read(rows, options).encoded(options.encoder(tiny_module(max_position_embeddings=context)))


@pytest.mark.parametrize(
    "row", [{"text": f"{LOG}Why? So"}, f"<s>{LOG}Why? So", {"prompt": f"{LOG}Why?", "answer": "So"}]
)
def test_a_long_row_is_read_whole_and_is_cut_only_with_a_note(row):
    (pair,), notes = encoded([row])
    assert (TOKENIZER.decode(pair.prompt + pair.answers[0]), notes) == (f"<s>{LOG}Why? So", [])
    for limit in ({"context": 512}, {"max_tokens": 512}):
        (pair,), notes = encoded([row], **limit)
        assert len(pair.prompt + pair.answers[0]) in (512, 513)
        assert notes == ["rows: rows that were cut to fit 512 tokens: 1 of 1."]


def test_a_long_rejected_reply_costs_the_prompt_nothing():
    (pair,), notes = encoded([{"prompt": "Why?", "chosen": "So", "rejected": LOG}], context=64)
    assert (TOKENIZER.decode(pair.prompt + pair.answers[0]), notes) == ("<s>Why? So", [])


def talk(*contents):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]}


def test_a_row_that_the_template_refuses_or_that_cannot_fit_is_left_out_by_name():
    template = "{% for m in messages %}{{ raise_exception('No') if m.content == '!' }}{{ m.content }}\n{% endfor %}"
    rows = [talk("a", "b"), talk("!", "b"), talk("c", "d"), talk("e", LOG), talk("f", "g")]
    pairs, (note,) = encoded(rows, 64, template)
    assert [pair.row for pair in pairs] == [0, 2, 4]
    assert "row 2: the model's chat template refuses" in note and "row 4: the last message" in note


def test_a_few_faulty_rows_are_left_out_by_name_and_many_are_refused():
    good, bad = {"prompt": "Why?", "completion": "So"}, {"prompt": "Why?", "completion": None}
    with pytest.warns(WireworkWarning, match="left out: 1 of 3. rows, row 2: the answer is empty"):
        assert TaskRows.read([good, bad, good], Options()).answers == ["So", "So"]
    with pytest.raises(InputError, match="row 2: the answer is empty"):
        TaskRows.read([good, bad, bad], Options())


def test_a_text_file_is_prose_unless_it_is_a_table(tmp_path):
    def read(content):
        (tmp_path / "rows.txt").write_text(content)
        return TaskRows.read(tmp_path / "rows.txt", Options())

    assert sorted(read("A good film, at last\n\n\tIt ends.\n").examples) == ["A good film, at last", "It ends."]
    assert read("prompt,answer\nA good film,yes\n").answers == ["yes"]
    with pytest.raises(InputError, match="should be a header"):
        read("A good film\t1\n")


def test_a_text_beside_an_answer_or_an_instruction_is_not_taken_for_plain_text():
    assert TaskRows.read([{"instruction": "Go", "output": "Gone", "text": "Go. Gone"}], Options()).answers == ["Gone"]
    with pytest.raises(InputError, match="no 'prompt' column"):
        TaskRows.read([{"text": "A good film", "label": "positive"}], Options())


def trainer_of(row, collator=transformers.default_data_collator):
    return SimpleNamespace(eval_dataset=[row], train_dataset=[row], data_collator=collator)


def labelled(*parts):
    """A row whose odd parts are labelled."""
    ids = [TOKENIZER.encode(part) for part in parts]
    return {
        "input_ids": [token for part in ids for token in part],
        "labels": [token if n % 2 else -100 for n, part in enumerate(ids) for token in part],
    }


@pytest.mark.parametrize("needs_anatomy", [True, False])
@pytest.mark.parametrize("parts", [("Q:", "yes", "<s>", "\n"), ("Q:", "no", " Q again:", "yes"), ("", "all of it")])
def test_the_loss_on_a_trainer_s_row_is_the_model_s_own_over_every_labelled_token(parts, needs_anatomy):
    row, module = labelled(*parts), tiny_module()
    options = Options(tokenizer=TOKENIZER, needs_anatomy=needs_anatomy)
    pairs = evaluation_rows(trainer_of(row), options).pairs(options.encoder(module))
    expected = module(**{name: torch.tensor([value]) for name, value in row.items()}).loss
    assert predict(options.language_model(module), pairs, nll).item() == pytest.approx(expected.item(), abs=1e-5)


def test_padding_is_not_read_and_packed_texts_are_read_apart():
    padded = labelled("<s><s>Q:", "no") | {"attention_mask": [0, 0, 1, 1, 1, 1]}
    packed = labelled("Q:", "no", "R:", "so") | {"position_ids": [0, 1, 2, 3, 0, 1, 2, 3]}
    for row, expected in [(padded, [["Q:", "no"]]), (packed, [["Q:", "no"], ["R:", "so"]])]:
        pairs = evaluation_rows(trainer_of(row), Options()).examples
        assert [[TOKENIZER.decode(pair.prompt), TOKENIZER.decode(pair.answers[0])] for pair in pairs] == expected


def test_what_a_training_row_teaches_is_its_last_reply_and_not_the_line_break_after_it():
    assert training_answers(trainer_of(labelled("Q:", "no", " Q:", "yes", "<s>", "\n")), TOKENIZER) == ["yes"]
